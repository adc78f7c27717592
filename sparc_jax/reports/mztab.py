"""Render a ranking as mzTab-M 2.0 (https://github.com/HUPO-PSI/mzTab).

Each feature is one small molecule (SML) and one feature (SMF), and each ranked candidate of the full table is one
evidence row (SME). Nothing is quantified, so every abundance is null.
"""

import collections
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import sparc_jax
from sparc_jax.chem.adducts import parse_adduct
from sparc_jax.chem.formulas import MASSES, parse_formula
from sparc_jax.identification.ranking import Ranking
from sparc_jax.identification.results import RankedFeature
from sparc_jax.identification.table import Row, describe_match
from sparc_jax.io.spectrum_ids import SpectrumIds
from sparc_jax.io.write import open_text
from sparc_jax.runtime.files import PathLike

_DATABASE_PREFIX = "db"
_SOFTWARE = f"[MS, MS:1001456, analysis software, sparc-jax {sparc_jax.__version__}]"
_ABUNDANCE_UNIT = "[MS, MS:1000131, number of detector counts, ]"
_RELIABILITY_SCALE = "[MS, MS:1002955, hr-ms compound identification confidence level, ]"
_POLARITIES = {1: "[MS, MS:1000130, positive scan, ]", -1: "[MS, MS:1000129, negative scan, ]"}
_ID_FORMATS = {
    "scan": "[MS, MS:1000776, scan number only nativeID format, ]",
    "mzml": "[MS, MS:1001530, mzML unique identifier, ]",
    "index": "[MS, MS:1000774, multiple peak list nativeID format, ]",
}
_MZML_FORMAT = "[MS, MS:1000584, mzML format, ]"
_FILE_FORMATS = {"scan": _MZML_FORMAT, "mzml": _MZML_FORMAT, "index": "[MS, MS:1001062, Mascot MGF format, ]"}
_CONFIDENCE_MEASURES = {  # by the column of the ranking's table
    "probability": "[MS, MS:1002888, small molecule confidence measure, sparc-jax probability]",
    "score": "[MS, MS:1002890, fragmentation score, ]",
    "formula_probability": "[MS, MS:1002888, small molecule confidence measure, sparc-jax formula probability]",
}
_STRUCTURE_COLUMNS = ("database_identifier", "chemical_formula", "smiles", "inchi", "chemical_name", "uri")
_MEASURE_COLUMNS = tuple(f"id_confidence_measure[{number}]" for number in range(1, len(_CONFIDENCE_MEASURES) + 1))
_MOLECULE_COLUMNS = (
    *("SML_ID", "SMF_ID_REFS", *_STRUCTURE_COLUMNS, "theoretical_neutral_mass", "adduct_ions", "reliability"),
    *("best_id_confidence_measure", "best_id_confidence_value", "abundance_assay[1]", "abundance_study_variable[1]"),
    *("abundance_variation_study_variable[1]", "opt_global_feature_id", "opt_global_q_value"),
)
_FEATURE_COLUMNS = (
    *("SMF_ID", "SME_ID_REFS", "SME_ID_REF_ambiguity_code", "adduct_ion", "isotopomer", "exp_mass_to_charge", "charge"),
    *("retention_time_in_seconds", "retention_time_in_seconds_start", "retention_time_in_seconds_end"),
    *("abundance_assay[1]", "opt_global_feature_id"),
)
_EVIDENCE_COLUMNS = (
    *("SME_ID", "evidence_input_id", *_STRUCTURE_COLUMNS, "derivatized_form", "adduct_ion", "exp_mass_to_charge"),
    *("charge", "theoretical_mass_to_charge", "spectra_ref", "identification_method", "ms_level", *_MEASURE_COLUMNS),
    *("rank", "opt_global_inchikey", "opt_global_evidence"),
)


def write_mztab_document(
    path: PathLike, ranking: Ranking, runs: Mapping[str, SpectrumIds], database: Path | None
) -> None:
    """Write the file. `runs` has the spectrum ids of each input file, and `database` is the candidates' file."""
    candidate_rows = collections.defaultdict(list)
    for row in ranking.rows():
        if row.get("rank"):
            candidate_rows[row["query"]].append(row)
    run_names = {file: f"ms_run[{number}]" for number, file in enumerate(runs, 1)}
    molecules: list[Row] = []
    features: list[Row] = []
    evidence: list[Row] = []
    for number, (ranked, best_row) in enumerate(zip(ranking.spectra, ranking.rows(best=True), strict=True), 1):
        spectra = [f"{run_names[scan.file]}:{runs[scan.file].id_by_line[scan.line]}" for scan in ranked.feature.scans]
        rows = dict(enumerate(candidate_rows[ranked.feature.id], len(evidence) + 1))
        evidence += [_build_evidence_row(evidence_id, row, spectra) for evidence_id, row in rows.items()]
        features.append(_build_feature_row(number, ranked, best_row, list(rows)))
        molecules.append(_build_molecule_row(number, ranked, best_row, is_accepted=ranking.is_accepted(ranked)))
    tables = (
        ("SMH", "SML", _MOLECULE_COLUMNS, molecules),
        ("SFH", "SMF", _FEATURE_COLUMNS, features),
        ("SEH", "SME", _EVIDENCE_COLUMNS, evidence),
    )
    with open_text(path) as file:
        for key, value in _build_metadata(Path(path).stem, ranking, runs, run_names, database):
            file.write(_format_line("MTD", [key, value]))
        for header_prefix, row_prefix, columns, table_rows in tables:
            file.write("\n" + _format_line(header_prefix, columns))
            file.writelines(_format_line(row_prefix, [row.get(column) for column in columns]) for row in table_rows)


def _build_metadata(
    document_id: str,
    ranking: Ranking,
    runs: Mapping[str, SpectrumIds],
    run_names: Mapping[str, str],
    database: Path | None,
) -> Iterator[tuple[str, Any]]:
    """Yield the metadata, in the order that the specification requires."""
    yield from {"mzTab-version": "2.0.0-M", "mzTab-ID": document_id, "software[1]": _SOFTWARE}.items()
    settings = {"model": ranking.model, "fdr": ranking.fdr, "prior column": ranking.prior_column}
    for number, setting in enumerate((f"{name} = {value}" for name, value in settings.items() if value), 1):
        yield f"software[1]-setting[{number}]", setting
    yield "quantification_method", "[MS, MS:1001834, LC-MS label-free quantitation analysis, ]"
    for file, run in runs.items():
        yield f"{run_names[file]}-location", run.uri
        if run.id_format in _ID_FORMATS:
            yield f"{run_names[file]}-format", _FILE_FORMATS[run.id_format]
            yield f"{run_names[file]}-id_format", _ID_FORMATS[run.id_format]
        for number, polarity in enumerate(_find_polarities(ranking.spectra, file), 1):
            yield f"{run_names[file]}-scan_polarity[{number}]", _POLARITIES[polarity]
    database_name = re.sub(r'[\[\],"]', "_", database.name) if database else "candidates"
    yield from {
        "assay[1]": "features",
        "assay[1]-ms_run_ref": list(run_names.values()),
        "study_variable[1]": "undefined",
        "study_variable[1]-assay_refs": "assay[1]",
        "study_variable[1]-description": "No study design; the features are annotated and not quantified",
        "cv[1]-label": "MS",
        "cv[1]-full_name": "PSI-MS controlled vocabulary",
        "cv[1]-version": "4.1.258",
        "cv[1]-uri": "https://raw.githubusercontent.com/HUPO-PSI/psi-ms-CV/master/psi-ms.obo",
        "database[1]": f"[MS, MS:1001013, database name, {database_name}]",
        "database[1]-prefix": _DATABASE_PREFIX,
        "database[1]-version": "Unknown",
        "database[1]-uri": database.resolve().as_uri() if database else None,
        "small_molecule-quantification_unit": _ABUNDANCE_UNIT,
        "small_molecule_feature-quantification_unit": _ABUNDANCE_UNIT,
        "small_molecule-identification_reliability": _RELIABILITY_SCALE,
    }.items()
    yield from zip(_MEASURE_COLUMNS, _CONFIDENCE_MEASURES.values(), strict=True)


def _find_polarities(features: Sequence[RankedFeature], file: str) -> list[int]:
    """Return the polarities of a file's features and their best candidates, or both if none is known."""
    polarities = {
        ranked.feature.acquisition.polarity or (ranked.best_match.candidate.adduct.charge if ranked.best_match else 0)
        for ranked in features
        if any(scan.file == file for scan in ranked.feature.scans)
    }
    return [polarity for polarity in _POLARITIES if polarity in polarities] or list(_POLARITIES)


def _build_molecule_row(number: int, ranked: RankedFeature, best_row: Row, *, is_accepted: bool) -> Row:
    """Return a summary row, which lists every tied candidate of an accepted feature."""
    level = best_row.get("annotation_level") or ranked.annotation_level
    row = {
        "SML_ID": number,
        "SMF_ID_REFS": number,
        "chemical_formula": best_row.get("formula"),
        "adduct_ions": _format_adduct(best_row.get("adduct")),
        "reliability": "2a" if level == 2 else level,
        "opt_global_feature_id": ranked.feature.id,
        "opt_global_q_value": ranked.q_value,
    }
    if not is_accepted:
        return row
    candidates = [describe_match(match) for match in ranked.tied_matches] or [best_row]
    structures = list(map(_describe_structure, candidates))
    return (
        row
        | {column: [structure.get(column) for structure in structures] for column in _STRUCTURE_COLUMNS}
        | {
            "theoretical_neutral_mass": [float(parse_formula(each["formula"]) @ MASSES) for each in candidates],
            "best_id_confidence_measure": _CONFIDENCE_MEASURES["probability"],
            "best_id_confidence_value": best_row["probability"],
        }
    )


def _build_feature_row(number: int, ranked: RankedFeature, best_row: Row, evidence_ids: list[int]) -> Row:
    feature = ranked.feature
    adduct_name = best_row.get("adduct") or (feature.adduct.name if feature.adduct else None)
    minutes = feature.retention_time_minutes
    return {
        "SMF_ID": number,
        "SME_ID_REFS": evidence_ids,
        "SME_ID_REF_ambiguity_code": 1 if len(evidence_ids) > 1 else None,  # 1: ambiguous identification
        "adduct_ion": _format_adduct(adduct_name),
        "isotopomer": "[MS, MS:1002957, isotopomer MS peak, 13C peak]" if feature.isotope_of else None,
        "exp_mass_to_charge": feature.precursor_mz,
        "charge": abs(parse_adduct(adduct_name).charge) if adduct_name else 1,
        "retention_time_in_seconds": None if minutes is None else 60 * minutes,
        "opt_global_feature_id": feature.id,
    }


def _build_evidence_row(evidence_id: int, row: Row, spectrum_references: list[str]) -> Row:
    adduct = parse_adduct(row["adduct"])
    return {
        "SME_ID": evidence_id,
        "evidence_input_id": row["query"],
        **_describe_structure(row),
        "adduct_ion": _format_adduct(row["adduct"]),
        "exp_mass_to_charge": row["precursor_mz"],
        "charge": abs(adduct.charge),
        "theoretical_mass_to_charge": adduct.compute_mz(parse_formula(row["formula"])),
        "spectra_ref": spectrum_references,
        "identification_method": _SOFTWARE,
        "ms_level": "[MS, MS:1000511, ms level, 2]",
        **{column: row[name] for column, name in zip(_MEASURE_COLUMNS, _CONFIDENCE_MEASURES, strict=True)},
        "rank": row["rank"],
        "opt_global_inchikey": row["inchikey"],
        "opt_global_evidence": row["evidence"],
    }


def _describe_structure(row: Row) -> Row:
    return {
        "database_identifier": f"{_DATABASE_PREFIX}:{row['candidate']}",
        "chemical_formula": row["formula"],
        "smiles": row["smiles"],
        "chemical_name": row.get("candidate_name"),
    }


def _format_adduct(name: str | None) -> str | None:
    """Return an adduct with its charge count, as in `[M+H]1+`."""
    return name and re.sub(r"\]([+-])$", r"]1\1", name)


def _format_line(prefix: str, values: Sequence[Any]) -> str:
    return "\t".join([prefix, *map(_format_value, values)]) + "\n"


def _format_value(value: Any) -> str:
    """Return a cell. A list is joined by bars; the format has no escapes, so a bar in a text becomes a slash.

    Example:
        >>> _format_value(["a|b", None, 0.25])
        'a/b|null|0.25'
    """
    if isinstance(value, list):
        return "|".join(map(_format_value, value)) or "null"
    if isinstance(value, float):
        return f"{value:.10g}"
    text = "" if value is None else str(value)
    return re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", text).replace("|", "/").strip() or "null"
