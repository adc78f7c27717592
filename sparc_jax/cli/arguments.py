"""Groups of options that several commands take. Options left out keep the workflow's own default."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from sparc_jax.runtime.errors import SparcError

OutputPath = Annotated[Path, Parameter(name=["--output", "-o"])]
Energies = Annotated[list[str] | None, Parameter(allow_leading_hyphen=True)]


@Parameter(name="*", group="Model and input")
@dataclass(kw_only=True)
class BasicArguments:
    """
    Parameters
    ----------
    model
        onepass, iceberg or a model directory. By default onepass, but iceberg for the paper's presets.
    column
        Read a field from another column, as FIELD=HEADER, in each table that has it. Repeat it for several.
    instrument
        The instrument of rows that name none, such as QTOF or Orbitrap.
    energy_unit
        How to read an energy without a unit: eV or NCE. By default eV, but on an Orbitrap as the library tells.
    precision
        Of the networks' matrix products. By default float32; the others are faster on hardware that has them.
    strict
        Stop if any row is rejected.
    cache_dir
        Where to keep fragments, indexes and compiled code. By default, sparc-jax in your cache directory.
    """

    model: Path | None = None
    column: list[str] | None = None
    instrument: str | None = None
    energy_unit: str | None = None
    precision: Literal["float32", "tensorfloat32", "bfloat16"] | None = None
    strict: bool = False
    cache_dir: Path | None = None


@Parameter(name="*", group="Queries and peaks")
@dataclass(kw_only=True)
class QueryArguments:
    """
    Parameters
    ----------
    adduct
        The adduct of rows that have none. Repeat it to predict each.
    energy
        The collision energy of rows that have none, such as 30eV or 'NCE 35'. Repeat it to predict each.
    merge_energies
        Write one spectrum for all energies, and predict each step of a stepped energy.
    all_peaks
        Keep every ion, also weak ones and those that the precursor cannot contain.
    min_intensity
        Drop peaks under this percentage of the base peak. By default 0.1 for MSP and 0 otherwise.
    allow_heavy
        Accept precursors over m/z 1500, and predict only their fragments below it.
    """

    adduct: list[str] | None = None
    energy: Energies = None
    merge_energies: bool = False
    all_peaks: bool = False
    min_intensity: float | None = None
    allow_heavy: bool = False


@Parameter(name="*", group="Adaptation")
@dataclass(kw_only=True)
class AdaptationArguments:
    """
    Parameters
    ----------
    library
        Measured reference spectra to adapt to. Repeat it for several files.
    validation
        Measured spectra that choose the first stage's checkpoint, in place of held-out references.
    preset
        default, paper, or one of the baselines tent, cotta, finetune and retrieval.
    set
        Change a setting, as NAME=VALUE: k=16, learning_rate=3e-4, episodic=true and so on.
    seed
        The seed of splits, batches and restoration.
    exclude
        Leave out references that share this with a query or a validation spectrum.
    library_energy
        The collision energy of references that state none.
    """

    library: list[Path] | None = None
    validation: Path | None = None
    preset: str | None = None
    set: list[str] | None = None
    seed: int | None = None
    exclude: Literal["none", "molecule", "scaffold"] | None = None
    library_energy: str | None = None


@Parameter(name="*", group="Several hosts")
@dataclass(kw_only=True)
class HostArguments:
    """
    Parameters
    ----------
    coordinator
        ADDRESS:PORT of host 0. Run the same command on every host; host 0 writes the results.
    hosts
        The number of hosts.
    host_id
        This host's number, from 0.
    """

    coordinator: str | None = None
    hosts: int | None = None
    host_id: int | None = None

    def connect(self) -> None:
        """Join the job. The coordinator listens only on the address that was named."""
        import jax

        if not self.coordinator or self.host_id is None or not 0 <= self.host_id < (self.hosts or 0):
            raise SparcError("Several hosts need --coordinator, --hosts, and a --host-id below that number.")
        jax.distributed.initialize(
            self.coordinator,
            self.hosts,
            self.host_id,
            coordinator_bind_address=self.coordinator,
            cluster_detection_method="deactivate",  # under SLURM, detection would give each host only one GPU
        )


def collect_keywords(*groups: Any) -> dict[str, Any]:
    """Return the options that were given, as the API takes them."""
    given = {
        name: value
        for group in groups
        if group
        for name, value in dataclasses.asdict(group).items()
        if value is not None
    }
    if "set" in given:
        given["set"] = _parse_assignments(given["set"], "--set takes NAME=VALUE")
    if "column" in given:
        given["column"] = parse_column_options(given["column"])
    return given


def parse_column_options(texts: list[str] | None) -> dict[str, str]:
    """Return the values of `--column`, as the API takes them."""
    columns = _parse_assignments(texts or [], "--column takes FIELD=HEADER")
    if len(columns) < len(set(texts or [])):
        raise SparcError("--column names two headers for one field; choose one.")
    return columns


def _parse_assignments(texts: list[str], usage: str) -> dict[str, str]:
    if malformed := [text for text in texts if "=" not in text]:
        raise SparcError(f"{usage}, not {malformed[0]!r}.")
    return dict(text.split("=", 1) for text in texts)
