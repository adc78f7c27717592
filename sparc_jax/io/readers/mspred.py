"""The `.ms` files of ms-pred, SIRIUS and MS-DIAL: compounds, each with a block of peaks for each collision energy."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from sparc_jax.io.keys import get_key_meaning
from sparc_jax.io.raw import Dialect, RawRecord
from sparc_jax.io.readers.text import Lines

_DIALECT = Dialect(energy_unit="eV", keys_in_seconds=("rt",), has_one_peak_per_line=True)
_MS2_KEYS = ("collision", "ms2", "ms2peaks", "ms2merged")


class CompoundEntry(NamedTuple):
    """A compound's fields and MS1 peaks, and its MS2 blocks."""

    header: RawRecord
    blocks: list[RawRecord]


def read_ms(lines: Lines, path: Path) -> Iterator[RawRecord]:
    """Yield the MS2 blocks. A file's only compound is named after the file, as in ms-pred's labels."""
    compounds = read_compounds(lines)
    name_counts: Counter[str] = Counter()
    for compound in compounds:
        if not compound.header.fields and not compound.blocks:
            continue  # an empty file
        stated_name = dict(compound.header.fields).get("compound") if len(compounds) > 1 else None
        name = stated_name or path.name.partition(".")[0]
        name_counts[name] += 1
        yield from split_blocks(compound, name if name_counts[name] == 1 else f"{name}_{name_counts[name]}")


def read_compounds(lines: Lines) -> list[CompoundEntry]:
    """Return the compounds of a file; one empty compound if it has none."""
    compounds = [CompoundEntry(RawRecord(1), [])]
    block = None
    for line_number, text in lines:
        line = text.strip()
        if not line or line.startswith("##"):
            continue
        if line[0] not in ">#":
            if block and ":" in line and get_key_meaning(line.partition(":")[0]) == "peak_count":  # MS-DIAL 5
                block.add_field(*line.split(":", 1))
            elif block:
                block.add_peak_line(line)
            continue
        key, value, *_ = *line[1:].split(maxsplit=1), "", ""
        if key == "compound" and line[0] == ">" and "compound" in dict(compounds[-1].header.fields):
            compounds.append(CompoundEntry(RawRecord(line_number), []))
            block = None
        header, blocks = compounds[-1]
        if key.lower() in _MS2_KEYS:
            block = RawRecord(line_number, [("collision_energy", "" if value.startswith("nan") else value)])
            blocks.append(block)
        elif key.lower().startswith("ms1"):
            block = RawRecord(line_number)
            header.ms1_peaks = header.ms1_peaks or block.peaks
        elif key == "charge" and value.isdecimal():
            header.add_field(key, f"+{value}")  # SIRIUS writes the sign only if it is negative
        else:
            header.add_field("precursor_mz" if key == "parentmass" else key, value)
    return compounds


def split_blocks(compound: CompoundEntry, name: str) -> Iterator[RawRecord]:
    """Yield a record for each MS2 block. Its id is `name`, with the block's energy if there are several."""
    header, blocks = compound
    for block_number, block in enumerate(blocks or [RawRecord(1, peak_error=header.peak_error)], 1):
        row_id = f"{name} {block.fields[0][1] or block_number}" if len(blocks) > 1 else name
        yield RawRecord(
            header.line,
            [("id", row_id), *header.fields, *block.fields],
            block.peaks,
            error=header.error,
            peak_error=block.peak_error,
            dialect=_DIALECT,
            ms1_peaks=header.ms1_peaks,
            feature_id=name,
        )
