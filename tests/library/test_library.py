import concurrent.futures

import numpy as np
import pytest

import sparc_jax as sparc
from sparc_jax.backbones.iceberg import fragments
from sparc_jax.data.query import Reference
from sparc_jax.data.structures import attach_molecules
from sparc_jax.io import loader
from sparc_jax.library.retrieval import LibraryIndex
from sparc_jax.library.splits import exclude_references, split_by_scaffold
from sparc_jax.validation.references import deduplicate_references
from tests.support import assert_same_spectra


def read_rows(*rows):
    keys = ("smiles", "adduct", "instrument", "precursor_mz")
    return attach_molecules(
        sparc.read([dict(zip(keys, row, strict=False), peaks=[(41.0, 1)]) for row in rows]), "2.1"
    ).records


def build_references(*rows):
    return [
        Reference(row.id, row.file, row.line, *row.ion, row.acquisition, {}, row.mz, row.intensity, row.accuracy)
        for row in read_rows(*rows)
    ]


def test_retrieval_keeps_the_adduct_and_ranks_by_instrument_then_similarity():
    library = LibraryIndex(
        build_references(
            ("CCCCO", "M+H", "Orbitrap"),
            ("c1ccccc1N", "M+H", "timsTOF"),
            ("CCCCO", "M+Na", "timsTOF"),
            ("CCCCCO", "M+H", "timsTOF"),
            ("CCCCO", "M+H", "QTOF"),
        )
    )
    query, sodium, other = build_references(
        ("CCCCO", "M+H", "timsTOF"), ("CCO", "M+Na", "QTOF"), ("CCCCO", "M-H", "QTOF")
    )
    assert library.retrieve(query, 64).indices.tolist() == [3, 1, 4, 0]
    assert library.retrieve(query, 64).similarity[2:] == pytest.approx(1)
    assert library.retrieve(query, 2).indices.tolist() == [3, 1]
    assert library.retrieve(query, 64, exclusion="molecule").indices.tolist() == [3, 1]
    assert sorted(library.sample(query, 64, np.random.default_rng(0), exclusion="molecule").indices) == [1, 3]
    assert library.retrieve(sodium, 64).indices.tolist() == [2]
    assert len(library.retrieve(other, 64).indices) == 5


def test_a_second_library_adds_supports_but_displaces_none():
    first = build_references(("c1ccccc1N", "M+H"), ("CCCN", "M+H"))
    second = [reference.replace(library_index=1) for reference in build_references(("CCCCCO", "M+H"), ("CCCCO", "M+H"))]
    index = LibraryIndex([*first, *second])
    assert index.retrieve(second[1], 2).indices.tolist() == [3, 2]
    assert index.retrieve_by_library(second[1], 2).indices.tolist() == [1, 0, 3]


def test_exclusion_is_by_molecule_whatever_its_id_or_spelling():
    library = [
        {"id": name, "smiles": smiles, "adduct": "M+H", "peaks": [(mz, 1)]}
        for name, smiles, mz in (("other name", "N[C@@H](C)C(=O)O", 44.0495), ("glycine", "NCC(=O)O", 30.0338))
    ]
    log = sparc.predict([{"id": "glycine", "smiles": "OC(=O)C(C)N"}], library=library, exclude="molecule").log
    assert log[0]["support"] == ["glycine"]


def test_a_custom_retrieval_is_not_offered_the_querys_molecule_in_a_first_stage_and_is_checked():
    found = build_references(("CCCO", "M+H"), ("CCCN", "M+H"))
    library = LibraryIndex(found)
    assert library.retrieve_with(lambda *_: ([0], [1.0]), found[0], 4, exclusion="molecule").indices.tolist() == [1]
    for answer in ([2], [1.0]), ([0], [np.nan]), ([0, 1], [1.0]):
        with pytest.raises(sparc.SparcError, match="retrieval must"):
            library.retrieve_with(lambda *_, answer=answer: answer, found[0], 4)


def test_rows_without_an_adduct_exclude_their_molecule():
    with pytest.raises(sparc.SparcError, match="No reference is left"):
        library = [{"smiles": "CCCO", "adduct": "M+H", "peaks": [(41.0386, 1)]}]
        sparc.predict(["CCCO"], library=library, exclude="molecule")


def test_exclusion_splits_and_duplicates():
    found = build_references(
        *((smiles, "M+H") for smiles in ("Cc1ccccc1", "Nc1ccccc1", "CCCO", "CCCCO", "C1CCNCC1", "OCCC"))
    )
    assert [r.id for r in exclude_references(found, [found[0].molecule], "molecule")] == ["2", "3", "4", "5", "6"]
    assert [r.id for r in exclude_references(found, [found[0].molecule, found[2].molecule], "scaffold")] == ["4", "5"]
    assert [r.id for r in deduplicate_references(found)] == ["1", "2", "3", "4", "5"]
    assert sorted(sorted(r.id for r in part) for part in split_by_scaffold(found, 4, 0)) == [
        ["1", "2"],
        ["3", "6"],
        ["4"],
        ["5"],
    ]


def test_a_missing_adduct_is_inferred_only_if_exactly_one_fits():
    # Formic acid lost from [M+H]+ weighs the same as CO2 lost from [M-H]-.
    found = read_rows(*(("OC(=O)c1ccccc1", "", "", mz) for mz in (145.026, 121.029, 77.039, 150.0)))
    assert [r.adduct and r.adduct.name for r in found] == ["[M+Na]+", "[M-H]-", None, None]


def test_references_that_cannot_be_right_are_marked():
    found = read_rows(("CCCO", "M+H", "", 62.06), ("CCCN", "[M+H-H2O]+"), ("C[N+](C)(C)C", "M+H"), ("CO", "M+H"))
    for record, reason in zip(found, ("disagrees", "too little O", "charge of +1", "no usable peak"), strict=True):
        assert reason in record.reference_error


def test_fragments_are_cached_and_a_corrupt_entry_is_recomputed(tmp_path, monkeypatch):
    calls, generate = [], fragments.generate_fragments
    monkeypatch.setattr(
        fragments, "generate_fragments", lambda *given: calls.append(len(given[-1])) or generate(*given)
    )
    first = sparc.predict(["CCCCO", "OCCCC", "CCCN"], model="iceberg", cache_dir=tmp_path)
    entries = sorted(tmp_path.glob("fragments*/*/*"))
    entries[0].write_bytes(entries[0].read_bytes()[:-2])
    assert_same_spectra(sparc.predict(["CCCCO", "OCCCC", "CCCN"], model="iceberg", cache_dir=tmp_path), first, atol=0)
    sparc.predict(["CCCN"], model="iceberg", cache_dir=tmp_path)
    sparc.predict(["CCCN"], model="iceberg", cache_dir=tmp_path, energy="45 eV")
    assert calls == [2, 1, 1]


def test_only_retrieved_references_are_generated(lab, small, tmp_path):
    sparc.episodes(
        ["Cn1cnc2c1c(=O)n(C)c(=O)n2C"], library=lab / "library.mgf", model=small, set={"k": 3}, cache_dir=tmp_path
    )
    assert len(list(tmp_path.glob("fragments*/*/*"))) == 4


def test_runs_can_share_a_cache_and_a_corrupt_index_is_rebuilt(lab, tmp_path, monkeypatch):
    monkeypatch.setattr(loader, "_MIN_CACHED_BYTES", 0)
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: sparc.predict(lab / "library.mgf", cache_dir=tmp_path), range(2))
    assert_same_spectra(first, second, atol=0)
    (index,) = tmp_path.glob("libraries*/*/*")
    index.write_bytes(index.read_bytes()[:5000])
    assert_same_spectra(sparc.predict(lab / "library.mgf", cache_dir=tmp_path), first, atol=0)
    with pytest.raises(sparc.SparcError, match="truncated"):
        (tmp_path / "cut").write_bytes(index.read_bytes()[:5000])
        sparc.predict(tmp_path / "cut")
