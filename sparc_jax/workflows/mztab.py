"""Export a ranking as mzTab-M, with references to the spectra in their files."""

import collections

from sparc_jax.identification.ranking import Ranking
from sparc_jax.io.read import Source
from sparc_jax.io.spectrum_ids import find_spectrum_ids
from sparc_jax.reports.mztab import write_mztab_document
from sparc_jax.runtime.errors import SparcError
from sparc_jax.runtime.files import PathLike, get_format_suffix, get_regular_file_path


def check_mztab_name(path: PathLike) -> None:
    """Raise unless `path` is named as an mzTab file."""
    if get_format_suffix(path) != "mztab":
        raise SparcError(f"Cannot write mzTab-M as {path}; end its name in .mztab.")


def write_mztab(path: PathLike, ranking: Ranking, database: Source) -> None:
    """Write `ranking` as mzTab-M 2.0. `database` is the source of its candidates."""
    check_mztab_name(path)
    scans_by_file = collections.defaultdict(list)
    for ranked in ranking.spectra:
        for scan in ranked.feature.scans:
            scans_by_file[scan.file].append(scan)
    runs = {file: find_spectrum_ids(scans) for file, scans in scans_by_file.items()}
    write_mztab_document(path, ranking, runs, get_regular_file_path(database))
