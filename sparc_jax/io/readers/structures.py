"""Lists of structures: SMILES files, and SD files with or without peaks."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from sparc_jax.io.keys import NAME, ColumnChoice, get_key_meaning, normalize_key, rename_headers
from sparc_jax.io.raw import RawRecord
from sparc_jax.io.readers.text import Lines

_MAX_ENTRY_LINES = 200_000
_HEADER_LINE_COUNT = 3  # of a molfile, before its counts line
# An InChI may contain commas and semicolons, and a SMILES only in ChemAxon's extension between bars.
_STRUCTURE_AND_NAME = re.compile(r"(InChI=\S+|[^\s,;]+)(\s+\|[^|]*\|)?[\s,;]*(.*)")
_COUNTS_LINE = re.compile(r"[ \d]{6,}[vV][23]000\s*")
_DATA_ITEM = re.compile(r"^>[^<\n]*<([^>\n]*)>.*\n((?:.+\n?)*)", re.MULTILINE)


class _SdfEntry(NamedTuple):
    line: int
    molfile: str
    data_items: list[tuple[str, str]]
    is_complete: bool


def read_smiles(lines: Lines) -> Iterator[RawRecord]:
    """Yield a record for each line, which has a SMILES and optionally a name."""
    for line_number, line in lines:
        match = _STRUCTURE_AND_NAME.search(line.strip())
        if match and not match[1].startswith("#") and get_key_meaning(match[1]) != "structure":
            yield RawRecord(line_number, [("smiles", match[1] + (match[2] or "")), ("name", match[3])])


def read_sdf(lines: Lines, path: Path, choice: ColumnChoice) -> Iterator[RawRecord]:
    """Yield a record for each molfile, with its data items."""
    entries = [_parse_entry(line_number, block) for line_number, block in _split_entries(lines)]
    columns = choice.apply_to(dict.fromkeys(key for entry in entries for key, _ in entry.data_items), str(path))
    for entry in entries:
        yield _build_record(entry, rename_headers([key for key, _ in entry.data_items], columns))


def _split_entries(lines: Lines) -> Iterator[tuple[int, list[str]]]:
    """Yield the first line number and the lines of each entry, up to `$$$$`."""
    first_line_number = 1
    block: list[str] = []
    for line_number, line in lines:
        if line.startswith("$$$$"):
            yield first_line_number, block
            first_line_number, block = line_number + 1, []
        elif len(block) < _MAX_ENTRY_LINES:
            block.append(line)
    if "".join(block).strip():
        yield first_line_number, block


def _parse_entry(line_number: int, block: list[str]) -> _SdfEntry:
    # A molfile's title may be blank, so only the counts line shows how many blank lines were added or removed.
    counts_index = next((index for index, line in enumerate(block) if _COUNTS_LINE.fullmatch(line)), _HEADER_LINE_COUNT)
    extra_line_count = counts_index - _HEADER_LINE_COUNT
    if extra_line_count < 0:
        block = ["\n"] * -extra_line_count + block
    elif not "".join(block[:extra_line_count]).strip():
        block, line_number = block[extra_line_count:], line_number + extra_line_count
    text = "".join(block)
    molfile, end_marker, data = text.partition("M  END")
    first_item = None if end_marker else _DATA_ITEM.search(text)
    if first_item:  # MoNA omits the molfile's last line
        molfile, data = text[: first_item.start()].rstrip("\n") + "\n", text[first_item.start() :]
    return _SdfEntry(line_number, molfile, _DATA_ITEM.findall(data), bool(end_marker or first_item))


def _build_record(entry: _SdfEntry, keys: list[str]) -> RawRecord:
    error = "" if entry.is_complete else "its molfile has no M  END"
    raw = RawRecord(entry.line, [("molfile", entry.molfile + "M  END")], error=error)
    meanings = set(map(get_key_meaning, keys))
    for key, (_, value) in zip(keys, entry.data_items, strict=True):
        if normalize_key(key) in ("massspectralpeaks", "peaks"):
            for line in value.splitlines():
                raw.add_peak_line(line)
        elif normalize_key(key) == "charge" and "precursor" not in meanings:
            raw.fields.append(("formal charge", value))  # as in ChEBI: the structure's, not an ion's
        else:
            raw.fields.append((key, value))
    if NAME not in meanings:
        raw.fields.append((NAME, entry.molfile.partition("\n")[0]))
    return raw
