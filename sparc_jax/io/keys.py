"""The meanings of the keys and columns of all formats."""

import functools
import re
from collections.abc import Collection, Mapping, Sequence

from sparc_jax.runtime.errors import SparcError

NAME = "name"
Columns = Mapping[str, str]  # for each field, the header of the column that the user chose for it

# The normalised keys of each meaning, in order of priority.
_KEYS_BY_MEANING = {
    "id": "title id identifier accession db spectrumid spec compoundid featureid scans",
    "database_id": "databaseid hmdbid chebiid coconutid lotusid structurewikidata dtxsid pubchemcompoundcid",
    NAME: "name compoundname genericname preferredname chebiname structurenametraditional traditionalname cmpdname "
    "compound recordtitle",
    "structure": "isomericsmiles smilesisomeric smiles canonicalsmiles structuresmiles smi smilesinchi computedsmiles "
    "inchi standardinchi structureinchi computedinchi structure molfile",
    "adduct": "adduct precursortype adducttype iontype ionization ion",
    "energy": "collisionenergy collisionenergies energy ce collisionenergyev energyev ceev "
    "nce normalizedcollisionenergy collisionenergynce energynce",
    "instrument": "instrumenttype msmassanalyzer sourceinstrument instrument instrumentation",
    "fragmentation": "fragmentationmode fragmentationmethod fragmentationtype fragmentation fragmode "
    "msdissociationmethod dissociationmethod activation activationtype activationmethod collisiontype",
    "isolation_width": "isolationwindow isolationwidth",
    "precursor": "precursormz pepmass selectedionmz precursor precursormass",
    "polarity": "ionmode polarity ionpolarity ionizationmode ionisationmode",
    "charge": "charge precursorcharge",
    "level": "mslevel mstype spectrumtype",
    "merge_type": "spectype",
    "comment": "comment comments",
    # Other programs would apply these to the structure that is written, which may have lost a counter-ion.
    "property": "formula molecularformula inchikey inchiaux exactmass mw parentmass nominalmass",
    # The others describe the input's peaks, and would be false in a prediction.
    "peak_count": "numpeaks numpeak numberofpeaks",
    "peak_error": "peakerror",
    "peak_hash": "splash",
    "predicted": "predicted",
}
# Fields with these meanings are copied to the output under their input keys.
PASSTHROUGH_MEANINGS = (None, "database_id", "fragmentation", "isolation_width", "merge_type", "comment", "rt")
FIELDS = (
    *("id", "name", "smiles", "inchi", "adduct", "energy", "instrument", "fragmentation", "precursor_mz"),
    *("polarity", "charge", "rt", "query", "file", "mzs", "intensities"),
)
_MEANING_BY_KEY = {key: meaning for meaning, keys in _KEYS_BY_MEANING.items() for key in keys.split()}
_PRIORITY_BY_KEY = {key: priority for priority, key in enumerate(_MEANING_BY_KEY)}
_TIME_KEY = re.compile(r"(?:row|average)?(?:rt|retentiontime|rettime)(?:in)?(min(?:ute)?s?|s|sec(?:ond)?s?)?")
_HEADER_UNITS = {"energy": r"ev|nce", "rt": r"min(?:ute)?s?|s|sec(?:ond)?s?"}


@functools.lru_cache(maxsize=4096)
def normalize_key(key: str) -> str:
    """Return the letters and digits of `key`, in lower case."""
    return re.sub(r"[^a-z\d]", "", key.lower())


@functools.lru_cache(maxsize=4096)
def get_key_meaning(key: str) -> str | None:
    """Return what a key or a column header stands for, or None if it is not interpreted.

    Example:
        >>> get_key_meaning("PEPMASS"), get_key_meaning("RT (min)"), get_key_meaning("logP")
        ('precursor', 'rt', None)
    """
    normalized_key = normalize_key(key)
    return "rt" if _TIME_KEY.fullmatch(normalized_key) else _MEANING_BY_KEY.get(normalized_key)


@functools.lru_cache(maxsize=4096)
def get_key_priority(key: str) -> int:
    """Return the sort key of `key`. Of two keys with one meaning, the one that sorts first is read."""
    return _PRIORITY_BY_KEY.get(normalize_key(key), -1)


def get_time_unit(key: str) -> str:
    """Return the unit that a retention time's key names, or an empty string."""
    match = _TIME_KEY.fullmatch(normalize_key(key))
    return (match and match[1]) or ""


def rename_headers(headers: Sequence[str], columns: Columns) -> list[str]:
    """Return `headers` with the chosen columns renamed to their fields, and the prefix `input` on displaced ones."""
    if not columns:
        return list(headers)
    key_by_header = {_fold_case(header): _build_field_key(field, header) for field, header in columns.items()}
    chosen_roles = set(map(_get_role, columns))
    return [
        key_by_header.get(_fold_case(header), f"input {header}" if _get_role(header) in chosen_roles else header)
        for header in headers
    ]


class ColumnChoice:
    """The columns that the user chose, and which of them the readers have found.

    Attributes:
        columns: The header for each field.
        optional: Whether a table may lack some of them, because they could be meant for another table.
        found_fields: The fields whose header a table has had.
    """

    def __init__(self, columns: Columns | None = None, *, optional: bool = False) -> None:
        self.columns, self.optional = dict(columns or {}), optional
        self.found_fields: set[str] = set()
        for field in self.columns:
            if _get_role(field) not in map(_get_role, FIELDS):
                raise SparcError(f"No column can be chosen for {field!r}; the fields are {', '.join(FIELDS)}.")
        if len(set(map(_fold_case, self.columns.values()))) < len(self.columns):
            raise SparcError("One column is chosen for two fields; choose a column for each.")

    def select_present(self, headers: Collection[str]) -> Columns:
        """Return the chosen columns that are among `headers`."""
        folded_headers = set(map(_fold_case, headers))
        return {field: header for field, header in self.columns.items() if _fold_case(header) in folded_headers}

    def apply_to(self, headers: Collection[str], source_name: str) -> Columns:
        """Return the chosen columns of a table, and add them to `found_fields`. Raise if a required one is absent."""
        present = self.select_present(headers)
        for field, header in self.columns.items():
            if field not in present and not self.optional:
                raise SparcError(
                    f"{source_name} has no column {header!r} to read as {field}; it has {', '.join(headers)}."
                )
        self.found_fields.update(present)
        return present


def _get_role(key: str) -> str:
    return get_key_meaning(key) or normalize_key(key)


def _fold_case(header: str) -> str:
    return header.strip().casefold()


def _build_field_key(field: str, header: str) -> str:
    """Return `field`, with the unit that ends a header such as `Time (s)`."""
    units = _HEADER_UNITS.get(field)
    unit = re.search(rf"(?<![a-z])({units})\W*$", header.lower()) if units else None
    return f"{field}_{unit[1]}" if unit else field
