"""A first run that needs no data: adapting to an instrument that is simulated with the model itself."""

from typing import Any

import numpy as np

from sparc_jax.backbones.loading import load_bundled_model
from sparc_jax.data.energy import Energy
from sparc_jax.data.record import Record
from sparc_jax.io.outputs import claim_directory_files
from sparc_jax.io.write import write_library
from sparc_jax.methods.presets import get_preset
from sparc_jax.runtime.files import PathLike
from sparc_jax.runtime.reporter import Reporter
from sparc_jax.workflows.evaluate import evaluate
from sparc_jax.workflows.predict import predict

STATED_EV, TRUE_EV = 20.0, 40.0
REFERENCES = {
    "theobromine": "Cn1cnc2c1c(=O)[nH]c(=O)n2C",
    "theophylline": "Cn1c(=O)c2[nH]cnc2n(C)c1=O",
    "pentoxifylline": "CC(=O)CCCCn1c(=O)c2c(ncn2C)n(C)c1=O",
    "simazine": "CCNc1nc(Cl)nc(NCC)n1",
    "terbuthylazine": "CCNc1nc(Cl)nc(NC(C)(C)C)n1",
    "ametryn": "CCNc1nc(NC(C)C)nc(SC)n1",
    "sulfadiazine": "Nc1ccc(cc1)S(=O)(=O)Nc1ncccn1",
    "sulfathiazole": "Nc1ccc(cc1)S(=O)(=O)Nc1nccs1",
    "sulfapyridine": "Nc1ccc(cc1)S(=O)(=O)Nc1ccccn1",
    "atenolol": "CC(C)NCC(O)COc1ccc(CC(N)=O)cc1",
    "propranolol": "CC(C)NCC(O)COc1cccc2ccccc12",
    "pindolol": "CC(C)NCC(O)COc1cccc2[nH]ccc12",
    "nordazepam": "O=C1CN=C(c2ccccc2)c2cc(Cl)ccc2N1",
    "temazepam": "CN1C(=O)C(O)N=C(c2ccccc2)c2cc(Cl)ccc12",
    "lidocaine": "CCN(CC)CC(=O)Nc1c(C)cccc1C",
    "phenacetin": "CCOc1ccc(NC(C)=O)cc1",
}
QUERIES = {
    "caffeine": "Cn1cnc2c1c(=O)n(C)c(=O)n2C",
    "atrazine": "CCNc1nc(Cl)nc(NC(C)C)n1",
    "sulfamethoxazole": "Cc1cc(NS(=O)(=O)c2ccc(N)cc2)no1",
    "metoprolol": "COCCc1ccc(OCC(O)CNC(C)C)cc1",
    "diazepam": "CN1C(=O)CN=C(c2ccccc2)c2cc(Cl)ccc12",
}


def simulate_spectra(molecules: dict[str, str], *, model: Any, reporter: Reporter | None = None) -> list[Record]:
    """Return spectra from an instrument that collides at twice its stated energy and transmits heavy ions poorly."""
    rows = [{"id": name, "smiles": smiles} for name, smiles in molecules.items()]
    spectra = []
    for spectrum in predict(
        rows, adduct="[M+H]+", instrument="QTOF", energy=f"{TRUE_EV} eV", model=model, reporter=reporter
    ):
        record = spectrum.record
        intensities = record.intensity * np.exp(-record.mz / 80)
        record = record._replace(
            intensity=100 * intensities / intensities.max(), fields={"comment": "simulated, not measured"}
        )
        spectra.append(record.with_acquisition(energy=Energy((STATED_EV,), "eV"), is_predicted=False))
    return spectra


def run_demo(directory: PathLike, *, reporter: Reporter | None = None) -> dict[str, tuple[float, float]]:
    """Write a simulated library and queries and both predictions. Returns each query's frozen and adapted cosine."""
    model = load_bundled_model(get_preset("default").model)
    with claim_directory_files(directory, ["library.mgf", "queries.mgf", "frozen.mgf", "adapted.mgf"]) as paths:
        library, queries, frozen, adapted = paths
        write_library(library, simulate_spectra(REFERENCES, model=model, reporter=reporter))
        write_library(queries, simulate_spectra(QUERIES, model=model, reporter=reporter))
        predict(queries, reporter=reporter).write(frozen)
        predict(queries, library=library, reporter=reporter).write(adapted)
    cosines = [[pair.metrics.cosine for pair in evaluate(path, queries).pairs] for path in (frozen, adapted)]
    return dict(zip(QUERIES, zip(*cosines, strict=True), strict=True))
