"""Predicting a file without a library. No query affects another, so blocks of rows go to worker processes."""

import contextlib
import dataclasses
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import jax

from sparc_jax.data.record import ReadResult, Rejection
from sparc_jax.data.structures import attach_molecules
from sparc_jax.io.predictions import SpectrumFormatter, write_formatted
from sparc_jax.io.read import Source
from sparc_jax.methods.adapted_model import AdaptedModel
from sparc_jax.methods.config import MethodConfig
from sparc_jax.methods.predictor import Predictor
from sparc_jax.options import Options
from sparc_jax.runtime.accelerator import is_accelerator_backend
from sparc_jax.runtime.cache import Cache
from sparc_jax.runtime.context import RunContext
from sparc_jax.runtime.files import PathLike
from sparc_jax.runtime.kernels import set_kernel_cache
from sparc_jax.runtime.workers import choose_worker_count, map_in_workers
from sparc_jax.validation.diagnostics import Validated
from sparc_jax.validation.queries import merge_block_results, validate_queries
from sparc_jax.validation.spectra import reject_empty_spectra
from sparc_jax.workflows.run import Run

_BLOCK_SIZE = 512
_MAX_WORKERS = 32  # more would wait for the process that reads and writes, and take memory
_INHERITED_JAX_OPTIONS = (
    "jax_compilation_cache_dir",
    "jax_persistent_cache_min_compile_time_secs",
    "jax_default_matmul_precision",
    "jax_enable_x64",
    "jax_disable_most_optimizations",
)


class _BlockResult(NamedTuple):
    """A block's output text, and its diagnostics. Their values are ranges, since only the lengths are needed."""

    row_count: int
    queries: Validated[range]
    spectra: Validated[range] = Validated(range(0))
    text: str = ""


@dataclass(frozen=True)
class _BlockPredictor:
    """All of the work on a block of rows, from standardising to formatting."""

    source: Predictor
    config: MethodConfig
    options: Options
    formatter: SpectrumFormatter

    def __call__(self, block: ReadResult) -> _BlockResult:
        set_kernel_cache(self.source.context.cache)
        row_count = len(block.records)
        if row_count and block.records[0].molecule is None:
            block = attach_molecules(block, self.source.model.tautomers)
        query_set = validate_queries(block, self.source.defaults, self.options)
        queries = Validated(range(len(query_set.value)), query_set.rejected, query_set.counts, query_set.warnings)
        if not queries.value or (queries.rejected and self.options.strict):
            return _BlockResult(row_count, queries)
        rejected: list[Rejection] = []
        predictions = AdaptedModel.from_source(self.source, self.config).predict_spectra(query_set.value.groups)
        texts = list(map(self.formatter.format_spectrum, reject_empty_spectra(predictions, rejected)))
        return _BlockResult(row_count, queries, Validated(range(len(texts)), rejected), "".join(texts))


def write_frozen(run: Run, config: MethodConfig, source: Source, output: PathLike) -> int:
    """Write the source model's spectra, and return their number. The output does not depend on the workers."""
    rows = run.loader.load_for_blocks(source)
    run.loader.require_columns()
    formatter = SpectrumFormatter.for_queries(output, run.options, rows.records, has_library=False)
    spectrum_count = 0

    def generate_texts(results: Iterable[_BlockResult]) -> Iterator[str]:
        """Yield each block's text, and report the diagnostics of all blocks once, at the end."""
        nonlocal spectrum_count
        queries, rejected = None, list[Rejection]()
        with run.reporter.track_progress("Rows", len(rows.records)) as advance:
            for result in results:
                queries = merge_block_results(queries, result.queries)
                if result.queries.rejected and run.options.strict:
                    break
                spectrum_count += len(result.spectra.value)
                rejected += result.spectra.rejected
                yield result.text
                advance(result.row_count)
        assert queries is not None
        run.diagnostics.accept(queries, "queries")
        run.diagnostics.accept(Validated(range(spectrum_count), rejected), "predictions")

    predict_block = _BlockPredictor(run.source, config, run.options, formatter)
    with contextlib.closing(_map_blocks(predict_block, rows)) as results:
        write_formatted(output, formatter, generate_texts(results))
    return spectrum_count


def _map_blocks(predict_block: _BlockPredictor, rows: ReadResult) -> Generator[_BlockResult, None, None]:
    """On a CPU the workers run the network too. An accelerator stays with this process, which runs it for them."""
    source = predict_block.source
    device_function = source.build_device_function() if jax.process_count() == 1 else None
    worker_count = choose_worker_count(len(rows.records), _MAX_WORKERS) if device_function else 0
    if worker_count:  # the run's reporter and its prepared fragments stay here
        source = dataclasses.replace(source, context=RunContext(Cache(source.context.cache.directory)))
    jax_options = {name.upper(): jax.config.values[name] for name in _INHERITED_JAX_OPTIONS} | {"JAX_PLATFORMS": "cpu"}
    return map_in_workers(
        dataclasses.replace(predict_block, source=source),
        _split_into_blocks(rows),
        worker_count,
        environment={name: str(value) for name, value in jax_options.items() if value is not None},
        device_function=device_function if is_accelerator_backend() else None,
    )


def _split_into_blocks(rows: ReadResult) -> Iterator[ReadResult]:
    """The first block has the rejected rows."""
    for start in range(0, len(rows.records) or 1, _BLOCK_SIZE):
        yield ReadResult(rows.records[start : start + _BLOCK_SIZE], [] if start else rows.rejected)
