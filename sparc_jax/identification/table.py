"""The columns and rows of a ranking's tables."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from sparc_jax.chem.formulas import format_formula
from sparc_jax.identification.results import MIN_FORMULA_PROBABILITY, Match, RankedFeature
from sparc_jax.io.keys import NAME

COLUMNS = (
    *("query", "candidate", "smiles", "score", "rank", "adduct", "ppm_error", "matched_peaks", "margin", "correct"),
    *("probability", "explained_intensity", "evidence", "precursor_mz", "rt_min"),
    *("candidate_name", "formula", "inchikey"),
    *("formula_probability", "q_value", "annotation_level", "tied_candidates", "isotope_of"),
)
MODEL_COLUMN = "model"
_CYTOSCAPE_COLUMNS = ("name", "shared name", "selected", "suid")  # an imported column would overwrite these
_FORMULA_COLUMNS = ("formula", "adduct", "ppm_error", "formula_probability")
_ID_SEPARATOR = " | "
Row = dict[str, Any]  # an unknown value is absent or None


def build_passthrough_columns(fields: Iterable[str]) -> dict[str, str]:
    """Return the column for each of the candidates' other fields: its own name, with a prefix if that is taken.

    Example:
        >>> build_passthrough_columns(["CASRN", "adduct"])
        {'CASRN': 'CASRN', 'adduct': 'input_adduct'}
    """
    used_names, columns = {*COLUMNS, MODEL_COLUMN, *_CYTOSCAPE_COLUMNS}, {}
    for field in fields:
        column = field
        while column.casefold() in used_names:
            column = f"input_{column}"
        used_names.add(column.casefold())
        columns[field] = column
    return columns


def build_rows(ranked: RankedFeature, matches: Sequence[Match], passthrough_columns: dict[str, str]) -> Iterator[Row]:
    """Yield a row for each of `matches`, or one for the feature alone if there is none."""
    if not matches:
        yield _describe_feature(ranked) | {"annotation_level": 5}
    best_molecules = ranked.get_molecule_matches()[:2]
    for match in matches:
        key, fields = match.connectivity_key, match.candidate.fields
        other_score = next((other.score for other in best_molecules if other.connectivity_key != key), None)
        row = _describe_feature(ranked) | describe_match(match)
        row["margin"] = None if other_score is None else round(match.score - other_score, 6)
        row["correct"] = key == ranked.true_key if ranked.true_key else None
        if match.rank == 1:
            row |= {"q_value": ranked.q_value, "annotation_level": ranked.annotation_level}
        if any(tied is match for tied in ranked.tied_matches):
            tied_ids = [tied.candidate.id for tied in ranked.tied_matches if tied is not match]
            row["tied_candidates"] = _ID_SEPARATOR.join(dict.fromkeys(tied_ids)) or None
        yield row | {column: fields.get(field) for field, column in passthrough_columns.items()}


def build_unaccepted_row(ranked: RankedFeature) -> Row:
    """Return the row of a feature whose best structure is not accepted. It keeps the formula, if that is probable."""
    row = _describe_feature(ranked) | {"q_value": ranked.q_value, "annotation_level": 5}
    best = ranked.best_match
    if best and best.formula_probability >= MIN_FORMULA_PROBABILITY and not ranked.feature.isotope_of:
        values = describe_match(best)
        row |= {column: values[column] for column in _FORMULA_COLUMNS} | {"annotation_level": 4}
    return row


def describe_match(match: Match) -> Row:
    """Return the columns that depend on the match alone."""
    molecule, adduct = match.candidate.ion
    return {
        "candidate": match.candidate.id,
        "smiles": molecule.smiles,
        "score": match.score,
        "rank": match.rank,
        "adduct": adduct.name,
        "ppm_error": round(match.ppm_error, 2),
        "matched_peaks": match.matched_peaks,
        "probability": round(match.probability, 6),
        "explained_intensity": round(match.explained_intensity, 4),
        "evidence": match.evidence,
        "candidate_name": match.candidate.fields.get(NAME),
        "formula": format_formula(molecule.formula.tolist()),
        "inchikey": molecule.inchikey,
        "formula_probability": match.formula_probability,
    }


def format_cells(row: Row, columns: Sequence[str]) -> list[Any]:
    """Return a row as it is written. The m/z is text, because other numbers keep only six digits."""
    cells = row | {"precursor_mz": str(round(row["precursor_mz"], 6))}
    if row.get("correct") is not None:
        cells["correct"] = str(row["correct"]).lower()
    return [cells.get(column) for column in columns]


def _describe_feature(ranked: RankedFeature) -> Row:
    feature = ranked.feature
    return {
        "query": feature.id,
        "precursor_mz": feature.precursor_mz,
        "rt_min": feature.retention_time_minutes,
        "isotope_of": feature.isotope_of or None,
    }
