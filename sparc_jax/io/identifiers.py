"""The id of a row, and that of the feature that it belongs to."""

import re

from sparc_jax.io.keys import NAME
from sparc_jax.io.raw import RawRecord
from sparc_jax.io.values import RowValues

_MSDIAL_ID = re.compile(r"(?:\|(?:PEAK)?ID|^PEAKID)=(\d+)")  # in its title, name or comment
_OPENMS_FEATURE_ID = re.compile(r"e_\d+")  # an internal number; its feature table has the value of SCANS
_DISPLAY_KEYS = ("title", "")  # the empty key stands for the name


def find_identifiers(raw: RawRecord, values: RowValues) -> tuple[str, str]:
    """Return the row's id and its feature's id. Each is empty if the row states none.

    Example:
        >>> raw = RawRecord(1, [("TITLE", "Unknown|ID=12|MZ=166.0863")])
        >>> find_identifiers(raw, RowValues(raw.fields))
        ('12', '12')
    """
    ids = dict(values.get_all("id"))
    if "scans" in ids and _OPENMS_FEATURE_ID.fullmatch(ids.get("featureid", "")):
        ids["featureid"] = ids["scans"]
    if ids.get("scans") == "-1":  # mzmine's value for a merged spectrum
        del ids["scans"]
    if raw.dialect.id_keys:
        key, row_id = next(((key, ids[key]) for key in raw.dialect.id_keys if key in ids), ("", ""))
    else:
        key, row_id = next(iter((ids or values.get_all("database_id")).items()), ("", values.get_first(NAME)))
    msdial_id = _MSDIAL_ID.search(row_id) or (not key and _MSDIAL_ID.search(values.get_first("comment")))
    if msdial_id:
        return msdial_id[1], msdial_id[1]
    default_feature_id = "" if key in _DISPLAY_KEYS else row_id
    return row_id, ids.get("featureid") or (default_feature_id if raw.feature_id is None else raw.feature_id)
