"""How much the default preset loses with an uninformative library, or with a second one."""

import re
from pathlib import Path

import cyclopts
import numpy as np

import sparc_jax as sparc
from benchmarks.quality import build_gain_row, load_dataset, score_method
from benchmarks.statistics import format_markdown_table
from sparc_jax.cli.compiled import enable_compilation_cache
from sparc_jax.data.record import ReadResult

app = cyclopts.App()


@app.command
def unrelated(libraries: Path, *, fold: str = "test", only: str = "") -> None:
    """Print the gain over the frozen model with libraries that say little about the queries, on the adapted queries.

    Parameters
    ----------
    libraries
        The directory with source.tsv.gz and the target libraries.
    fold
        The source set's fold that serves as queries: test or val.
    only
        A regular expression that selects libraries.
    """
    _, test, val = load_dataset(libraries / "source.tsv.gz", None)
    source_queries = test if fold == "test" else val
    references, queries, _ = load_dataset(libraries / "ipb_halle", None)
    rounded = [row._replace(mz=np.rint(row.mz), precursor_mz=round(row.precursor_mz)) for row in references]
    donors = [references[index] for index in np.random.default_rng(0).permutation(len(references))]
    shuffled = [
        row._replace(mz=donor.mz, intensity=donor.intensity) for row, donor in zip(references, donors, strict=True)
    ]
    cases = {
        ("Five spectra of `ipb_halle`", "`ipb_halle`"): (references[:: len(references) // 5][:5], queries),
        ("`ipb_halle`, peaks shuffled between structures", "`ipb_halle`"): (shuffled, queries),
        ("`ipb_halle`, m/z rounded to integers", "`ipb_halle`"): (rounded, queries),
    }
    for name in ("ipb_halle", "aafc_mycotoxins", "riken_plants"):
        cases[f"`{name}`", f"The source `{fold}` fold"] = load_dataset(libraries / name, None)[0], source_queries
    rows, frozen_by_queries = [], {}
    for (library_name, queries_name), data in cases.items():
        if not re.search(only, library_name):
            continue
        if queries_name not in frozen_by_queries:
            frozen_by_queries[queries_name] = score_method(*data, None, "frozen")
        scores, frozen = score_method(*data, None, "default"), frozen_by_queries[queries_name]
        adapted = [name for name in frozen["queries"] if scores["queries"][name]["adapted"]]
        cells = build_gain_row([scores], frozen, "peaks", adapted)[0]
        rows.append([library_name, queries_name, f"{len(adapted):,} of {len(frozen['queries']):,}", cells[1], cells[3]])
    print(
        format_markdown_table(
            ["Library", "Queries", "Adapted", "Change in cosine", "Change in entropy similarity"], rows
        )
    )


@app.command
def second(*directories: Path) -> None:
    """Print the change in each library's mean cosine when another one is given after it.

    Parameters
    ----------
    directories
        Directories with library.mgf and queries.mgf.
    """
    libraries = {directory.name: sparc.read(directory / "library.mgf") for directory in directories}

    def compute_cosine(sources: list[ReadResult], queries: list) -> float:
        scores = score_method(sources, queries, None, "default")
        return float(np.mean([row["peaks"][0] for row in scores["queries"].values()]))

    rows = []
    for directory in directories:
        first, queries = libraries[directory.name], sparc.read(directory / "queries.mgf").records
        alone = compute_cosine([first], queries)
        changes = [
            "" if other is first else f"{compute_cosine([first, other], queries) - alone:+.3f}"
            for other in libraries.values()
        ]
        rows.append([directory.name, f"{alone:.3f}", *changes])
    print(format_markdown_table(["First library", "Alone", *libraries], rows))


if __name__ == "__main__":
    enable_compilation_cache()
    app()
