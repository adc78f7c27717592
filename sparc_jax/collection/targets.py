"""The ions to search for, from a table of standards."""

import functools
from pathlib import PureWindowsPath
from typing import NamedTuple

import numpy as np

from sparc_jax.chem.adducts import COMMON_ADDUCTS, Adduct, parse_adduct
from sparc_jax.chem.formulas import CARBON, HYDROGEN, format_formula, parse_formula
from sparc_jax.data.ion import find_ion_error
from sparc_jax.data.record import Record
from sparc_jax.io.keys import normalize_key
from sparc_jax.io.retention import check_retention_time
from sparc_jax.runtime.errors import SparcError

_MAIN_ADDUCTS = tuple(map(parse_adduct, ("[M+H]+", "[M-H]-", "[M]+")))
_FILE_KEYS = ("file", "filename", "run", "datafile", "rawfile", "mzml")
_FORMULA_KEYS = ("formula", "molecularformula")
_RUN_SUFFIXES = (".gz", ".mzml", ".mgf", ".raw", ".d", ".wiff")


class TargetIon(NamedTuple):
    """An ion of a standard, and where the table expects it.

    Attributes:
        standard_index: The index of the standard.
        adduct: The ion's adduct.
        mz: Its exact m/z.
        run_name: The run to search, or empty for all runs.
        minutes: The stated retention time, if any.
        is_main: Whether the adduct is the stated one, or else one that is usually the strongest.
    """

    standard_index: int
    adduct: Adduct
    mz: float
    run_name: str
    minutes: float | None
    is_main: bool

    def describe_absent_main_ion(self) -> str:
        """Return the message for a minor adduct whose standard has no scan of the main ion."""
        return f"its {'[M+H]+' if self.adduct.charge > 0 else '[M-H]-'} is absent"


def check_standard(standard: Record) -> Record:
    """Return the standard, or raise if its retention time is unparsable, or its adduct or formula does not fit."""
    assert standard.molecule
    if standard.adduct and (error := find_ion_error(*standard.ion)):
        raise SparcError(error)
    formula = _parse_stated_formula(standard)
    # The formula of a salt or a hydrate has the carbons of its parent, unless the counter-ion is organic.
    if formula is not None and formula[CARBON] != standard.molecule.formula[CARBON] and not standard.molecule.desalted:
        raise SparcError(describe_formula_mismatch(standard))
    return check_retention_time(standard)


def describe_formula_mismatch(standard: Record) -> str:
    """Return how the heavy atoms of the formula column differ from those of the structure, or an empty string."""
    assert standard.molecule
    formula = _parse_stated_formula(standard)
    if formula is None or not np.delete(formula - standard.molecule.formula, HYDROGEN).any():
        return ""
    key = _find_key(standard, _FORMULA_KEYS)
    return f"its SMILES is {format_formula(standard.molecule.formula)}, but its column {key} is {standard.fields[key]}"


def build_targets(standard_index: int, standard: Record) -> list[TargetIon]:
    """Return the standard's stated ion, or else its possible common ions."""
    molecule = standard.molecule
    assert molecule, "standards must have been standardised"
    if standard.adduct:
        adducts = [standard.adduct]
    elif molecule.charge:
        adducts = [parse_adduct("[M]+")]
    else:
        adducts = [adduct for adduct in COMMON_ADDUCTS if adduct.charge * standard.polarity >= 0]
    main_adducts = adducts if standard.adduct else _MAIN_ADDUCTS
    run_name, minutes = get_stated_run_name(standard), standard.acquisition.retention_time_minutes
    return [
        TargetIon(
            standard_index, adduct, adduct.compute_mz(molecule.formula), run_name, minutes, adduct in main_adducts
        )
        for adduct in adducts
        if not find_ion_error(molecule, adduct)
    ]


def get_stated_run_name(standard: Record) -> str:
    """Return the name of the run in the standard's `file` column, or an empty string."""
    return normalize_run_name(standard.fields.get(_find_key(standard, _FILE_KEYS), ""))


@functools.lru_cache(maxsize=1024)
def normalize_run_name(file: str) -> str:
    r"""Remove directories and suffixes, because a table may name the vendor's file on another computer.

    Example:
        >>> normalize_run_name(r"D:\data\Mix1.raw")
        'mix1'
    """
    name = PureWindowsPath(file).name.lower()
    for suffix in _RUN_SUFFIXES:
        name = name.removesuffix(suffix)
    return name


def _find_key(standard: Record, normalized_keys: tuple[str, ...]) -> str:
    return next((key for key in standard.fields if normalize_key(key) in normalized_keys), "")


def _parse_stated_formula(standard: Record) -> np.ndarray | None:
    try:
        return parse_formula(standard.fields.get(_find_key(standard, _FORMULA_KEYS), ""))
    except SparcError:
        return None  # absent, or in another notation such as C8H11NO2.HCl
