"""The mzML reader, on runs that are written here. `tests/collection/test_mzml_cases.py` has further cases."""

import base64
import socket
import struct
import tracemalloc
import zlib

import numpy as np
import pytest
from compression import zstd

from sparc_jax import SparcError, read
from sparc_jax.data.acquisition import resolve_energy_unit
from sparc_jax.io.numbers import MAX_PEAKS
from sparc_jax.io.readers.mzml import numpress
from tests.support import get_shared_path

MZ = np.array([110.07, 138.07])
ANALYZERS = {"FT": "orbitrap", "IT": "radial ejection linear ion trap"}


def format_term(name, value="", unit=""):
    unit = unit and f'unitCvRef="UO" unitName="{unit}"'
    return f'<cvParam cvRef="MS" accession="MS:{name}" name="{name}" value="{value}" {unit}/>'


def format_array(name, data, *compressions):
    terms = "".join(map(format_term, ["64-bit float", *(compressions or ["no compression"]), name]))
    return f"<binaryDataArray>{terms}<binary>{base64.b64encode(data).decode()}</binary></binaryDataArray>"


def format_scan(
    number,
    *,
    level=2,
    polarity="positive",
    representation="centroid",
    configuration="FT",
    filter_string="Full ms2 195.09@hcd30.00",
    charge=1,
    window=(195.0877, 0.5),
    selected_mz=195.0877,
    activation=None,
    mz=MZ,
    mz_array=None,
):
    target, half_width = window
    offsets = "".join(format_term(f"isolation window {end} offset", half_width) for end in ("lower", "upper"))
    arrays = mz_array or format_array("m/z array", np.array(mz, "<f8").tobytes())
    arrays += format_array("intensity array", np.full(len(mz), 5, "<f8").tobytes())
    return f"""<spectrum index="{number}" id="controllerType=0 controllerNumber=1 scan={number}">
    {format_term("ms level", level)}{format_term(f"{polarity} scan")}{format_term(f"{representation} spectrum")}
    <scanList><scan {configuration and f'instrumentConfigurationRef="{configuration}"'}>
    {format_term("scan start time", 90, "second")}{format_term("filter string", filter_string)}</scan></scanList>
    <precursorList><precursor>
    <isolationWindow>{format_term("isolation window target m/z", target)}{offsets}</isolationWindow>
    <selectedIonList><selectedIon>
    {format_term("selected ion m/z", selected_mz)}{format_term("charge state", charge)}</selectedIon></selectedIonList>
    <activation>{activation or format_term("collision energy", 30, "electronvolt")}</activation>
    </precursor></precursorList><binaryDataArrayList>{arrays}</binaryDataArrayList></spectrum>"""


def write_run(directory, *scans, model="Orbitrap Fusion", analyzers=ANALYZERS):
    configurations = "".join(
        f"""<instrumentConfiguration id="{key}"><referenceableParamGroupRef ref="common"/><componentList>
        <analyzer order="2">{format_term(analyzer)}</analyzer></componentList></instrumentConfiguration>"""
        for key, analyzer in analyzers.items()
    )
    (directory / "mix.mzML").write_text(
        f"""<?xml version="1.0"?><mzML xmlns="http://psi.hupo.org/ms/mzml" version="1.1.0">
        <referenceableParamGroupList><referenceableParamGroup id="common">{format_term(model)}
        </referenceableParamGroup></referenceableParamGroupList>
        <instrumentConfigurationList>{configurations}</instrumentConfigurationList>
        <run id="r" defaultInstrumentConfigurationRef="IT"><spectrumList>{"".join(scans)}</spectrumList></run></mzML>"""
    )
    return directory / "mix.mzML"


def shuffle_bytes(values):
    return values.view(np.uint8).reshape(len(values), -1).T.tobytes()


@pytest.fixture(autouse=True)
def forbid_network(monkeypatch):
    """Attempts are recorded, because a library may catch the failure."""
    attempts = []

    def refuse_connection(*arguments, **options):
        attempts.append(arguments)
        raise OSError("no network")

    monkeypatch.setattr(socket, "getaddrinfo", refuse_connection)
    monkeypatch.setattr(socket.socket, "connect", refuse_connection)
    yield
    assert not attempts


def test_each_ms2_scan_of_a_hybrid_has_the_instrument_of_its_analyzer(tmp_path):
    scans = [format_scan(1, level=1), format_scan(2), format_scan(3, filter_string="Full ms2 195.09@cid30.00")]
    scans += [format_scan(4, configuration="IT"), format_scan(5, mz=()), format_scan(6, configuration="")]
    result = read(write_run(tmp_path, *scans))
    assert (result.format, result.rejected) == ("mzml", [])
    assert [(r.id, r.instrument, r.acquisition.activation, r.mz.tolist()) for r in result.records] == [
        ("mix:scan=2", "Orbitrap", "HCD", [110.07, 138.07]),
        ("mix:scan=3", "IT-FT", "CID", [110.07, 138.07]),
        ("mix:scan=4", "Ion trap", "HCD", [110.07, 138.07]),
        ("mix:scan=5", "Orbitrap", "HCD", []),
        ("mix:scan=6", "Ion trap", "HCD", [110.07, 138.07]),
    ]
    first = result.records[0]
    assert (first.precursor_mz, first.polarity, first.acquisition.retention_time_minutes) == (195.0877, 1, 1.5)
    assert (first.acquisition.isolation_window, first.feature_id) == (pytest.approx((194.5877, 195.5877)), "")


def test_the_setting_of_a_thermo_method_has_no_unit(tmp_path):
    steps = "".join(format_term("collision energy", value, "electronvolt") for value in (20, 30, 40))
    scans = [format_scan(1), format_scan(2, filter_string="Full ms2 195.09@hcd75.00"), format_scan(3, activation=steps)]
    scans.append(format_scan(4, activation=format_term("collision energy steps", "20,30,40", "percent")))
    energies = [str(record.energy) for record in read(write_run(tmp_path, *scans)).records]
    assert energies == ["30", "75", "20; 30; 40", "NCE 20; 30; 40"]


@pytest.mark.parametrize(
    ("model", "analyzer", "activation", "unit"),
    [
        ("LTQ XL", "linear ion trap", "collision-induced dissociation", ""),
        ("LTQ FT Ultra", "fourier transform ion cyclotron resonance", "collision-induced dissociation", ""),
        ("Orbitrap Astral", "asymmetric track lossless time-of-flight analyzer", "beam-type CID", ""),
        ("Thermo Electron instrument model", "mass analyzer type", "beam-type CID", ""),
        ("TSQ Altis", "quadrupole", "collision-induced dissociation", "eV"),
    ],
)
def test_only_a_thermo_triple_quadrupole_is_read_in_ev(tmp_path, model, analyzer, activation, unit):
    terms = format_term(activation) + format_term("collision energy", 35, "electronvolt")
    path = write_run(
        tmp_path, format_scan(1, filter_string="", activation=terms), model=model, analyzers={"FT": analyzer}
    )
    assert resolve_energy_unit(read(path).records[0].acquisition, None).energy == ((35,), unit)


def test_profile_and_multiply_charged_scans_are_rejected(tmp_path):
    path = write_run(tmp_path, format_scan(1, representation="profile"), format_scan(2, charge=2))
    profile, doubly_charged = read(path).rejected
    assert "centroiding" in profile.reason
    assert "its charge is 2" in doubly_charged.reason


def test_narrow_windows_are_data_independent_only_if_they_tile_a_range(tmp_path):
    for step, scan_type in ((4, "data-independent"), (7, "")):
        scans = [format_scan(n, window=(200 + step * n, 2), selected_mz=200 + step * n) for n in range(10)]
        records = read(write_run(tmp_path, *scans)).records
        assert {(r.acquisition.scan_type, bool(r.peak_error)) for r in records} == {(scan_type, bool(scan_type))}


@pytest.mark.parametrize(("half_width", "is_usable"), [(1.5, True), (0.5, False), (0, False)])
def test_a_window_on_the_carbon_13_ion_must_include_the_monoisotopic_one(tmp_path, half_width, is_usable):
    (record,) = read(write_run(tmp_path, format_scan(1, window=(196.0911, half_width)))).records
    assert (record.precursor_mz, "13C" not in record.peak_error) == (195.0877, is_usable)


def test_a_scan_has_the_ms1_peaks_around_its_precursor_in_its_polarity(tmp_path):
    scans = [format_scan(1), format_scan(2, level=1, mz=(150, 195.0877, 196.0911, 210))]
    scans += [format_scan(3, level=1, polarity="negative", mz=(195.5,)), format_scan(4)]
    scans += [format_scan(5, level=1, representation="profile"), format_scan(6)]
    before_ms1, after_ms1, after_profile = (record.ms1_peaks for record in read(write_run(tmp_path, *scans)).records)
    assert (before_ms1, after_ms1.tolist(), after_profile) == (None, [[195.0877, 5], [196.0911, 5]], None)


@pytest.mark.parametrize(
    ("data", "compressions"),
    [
        (zlib.compress(MZ.tobytes()), ["zlib compression"]),
        (zstd.compress(shuffle_bytes(MZ)), ["byte-shuffled zstd compression"]),
        (
            zstd.compress(struct.pack("<QQ", 32, 2) + shuffle_bytes(MZ[::-1].copy()) + bytes([1, 0])),
            ["dictionary-encoded zstd compression"],
        ),
        (
            zlib.compress(struct.pack(">d", 100) + struct.pack("<II", 11007, 13807)),
            ["MS-Numpress linear prediction compression", "zlib compression"],
        ),
        (
            zstd.compress(struct.pack(">d", 100) + struct.pack("<II", 11007, 13807)),
            ["MS-Numpress linear prediction compression followed by zstd compression"],
        ),
    ],
    ids=["zlib", "shuffled", "dictionary", "numpress-zlib", "numpress-zstd"],
)
def test_compressions(tmp_path, data, compressions):
    path = write_run(tmp_path, format_scan(1, mz_array=format_array("m/z array", data, *compressions)))
    assert read(path).records[0].mz.tolist() == MZ.tolist()


def test_numpress_decodes_the_examples_of_its_specification():
    nibbles = bytes([0x8F, 0xF6, 0x71])  # 0, -1 and 23
    first_values = struct.pack(">d", 10) + struct.pack("<II", 100, 110)
    assert numpress.decode_linear(first_values + nibbles).tolist() == [10, 11, 12, 12.9, 16.1]
    assert numpress.decode_positive_integers(bytes([0x67, 0x10])).tolist() == [23]  # and a nibble of padding
    with pytest.raises(ValueError, match="end within a value"):
        numpress.decode_positive_integers(bytes([0x67]))


@pytest.mark.parametrize(
    ("data", "compression", "cause"),
    [
        (b"not zstd", "zstd compression", "cannot be decoded"),
        (zlib.compress(MZ.tobytes())[:-6], "zlib compression", "truncated"),
        (zlib.compress(MZ.tobytes()), "truncation, delta prediction and zlib compression", "is not supported"),
        (MZ[:1].tobytes(), "no compression", "1 m/z values and 2 intensities"),
    ],
    ids=["invalid", "truncated", "unsupported", "unequal"],
)
def test_an_undecodable_scan_is_reported_and_the_next_is_read(tmp_path, data, compression, cause):
    path = write_run(tmp_path, format_scan(1, mz_array=format_array("m/z array", data, compression)), format_scan(2))
    undecodable, intact = read(path).records
    assert (cause in undecodable.peak_error, intact.peak_error) == (True, "")


@pytest.mark.parametrize("codec", [zlib, zstd], ids=["zlib", "zstd"])
def test_a_huge_scan_is_refused_before_it_is_expanded(tmp_path, codec):
    array_bytes = 200 * MAX_PEAKS
    name = codec.__name__.removeprefix("compression.")
    array = format_array("m/z array", codec.compress(bytes(array_bytes)), f"{name} compression")
    path = write_run(tmp_path, format_scan(1, mz_array=array))
    tracemalloc.start()
    try:
        (record,) = read(path).records
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert "limit of 100,000 peaks" in record.peak_error
    assert peak_bytes < array_bytes / 4


def test_a_truncated_run_is_refused(tmp_path):
    path = write_run(tmp_path, format_scan(1), format_scan(2))
    path.write_text(path.read_text()[:-200])
    with pytest.raises(SparcError, match=r"Cannot read .*mix\.mzML"):
        read(path)


@pytest.mark.parametrize(
    ("name", "scan_count", "polarity", "precursor_mz"),
    [("naringenin_pos_32", 7, 1, 273.076), ("catechin_neg_35", 6, -1, 289.072)],
)
def test_real_runs(name, scan_count, polarity, precursor_mz):
    records, rejected = read(get_shared_path("formats", "mzml", f"{name}.mzML.gz"))
    assert (len({record.id for record in records}), rejected) == (scan_count, [])
    assert {(r.polarity, str(r.energy), r.instrument, r.peak_error) for r in records} == {
        (polarity, "20 eV", "QTOF", "")
    }
    assert [record.precursor_mz for record in records] == pytest.approx([precursor_mz] * scan_count, abs=0.005)
