"""The objects that the stages of a command share, and the stages that several commands have."""

import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from sparc_jax.backbones.loading import load_bundled_model, load_model
from sparc_jax.backbones.model import Model
from sparc_jax.chem.molecule import Molecule
from sparc_jax.data.query import Reference
from sparc_jax.data.record import ReadResult, Record
from sparc_jax.io.loader import InputLoader
from sparc_jax.io.outputs import lock_output
from sparc_jax.io.read import Source, describe_source
from sparc_jax.library.reference_set import ReferenceSet
from sparc_jax.library.splits import exclude_references
from sparc_jax.methods.adapted_model import AdaptedModel
from sparc_jax.methods.energy_units import infer_energy_units
from sparc_jax.methods.method import Method
from sparc_jax.methods.predictor import Predictor
from sparc_jax.methods.presets import get_preset
from sparc_jax.methods.selection import select_method
from sparc_jax.options import Options
from sparc_jax.runtime.cache import Cache
from sparc_jax.runtime.context import RunContext
from sparc_jax.runtime.errors import SparcError
from sparc_jax.runtime.files import PathLike
from sparc_jax.runtime.kernels import set_kernel_cache
from sparc_jax.runtime.reporter import Reporter
from sparc_jax.validation.assumptions import count_assumptions
from sparc_jax.validation.conditions import ConditionDefaults
from sparc_jax.validation.diagnostics import DiagnosticsLog, Validated
from sparc_jax.validation.queries import QuerySet, reject_unlearned_adducts, validate_queries
from sparc_jax.validation.references import validate_references


@dataclass(frozen=True)
class Run:
    """One call of a command. Only workflows hold it; a stage gets the attributes that it needs.

    Attributes:
        options: The user's options.
        source: The model before any adaptation.
        loader: Reads the sources.
        diagnostics: Reports what each stage rejected and assumed.
    """

    options: Options
    source: Predictor
    loader: InputLoader
    diagnostics: DiagnosticsLog

    @property
    def reporter(self) -> Reporter:
        """Receives warnings and progress."""
        return self.diagnostics.reporter

    def lock_output(
        self, output: PathLike | None, inputs: Iterable[object], other_outputs: Sequence[PathLike | None] = ()
    ) -> contextlib.AbstractContextManager[None]:
        """Hold `output`, if there is one, for a block, and list the run's rejected rows beside it afterwards."""
        if output is None:
            return contextlib.nullcontext()
        all_inputs = [*inputs, *self.options.inputs]
        return lock_output(output, all_inputs, self.diagnostics.rejected, self.reporter, other_outputs)


def start_run(options: Options, reporter: Reporter | None = None, *, model: Model | None = None) -> Run:
    """Open the cache and the model: `model`, or else the option's, or else the preset's."""
    reporter = reporter or Reporter()
    context = RunContext(Cache(options.cache_dir, reporter), reporter)
    set_kernel_cache(context.cache)
    model = model or load_option_model(options) or load_bundled_model(get_preset(options.preset).model)
    source = Predictor(
        model,
        ConditionDefaults(model),
        context,
        all_peaks=options.all_peaks,
        min_intensity=options.min_intensity or 0.0,
        precision=options.precision,
        energy_unit="NCE" if str(options.energy_unit).lower() == "nce" else "eV",
    )
    loader = InputLoader(context, options.column, model.tautomers)
    return Run(options, source, loader, DiagnosticsLog(reporter, strict=options.strict))


def load_option_model(options: Options) -> Model | None:
    """Return the model that the option `model` names, if any."""
    return options.model if isinstance(options.model, Model | None) else load_model(options.model)


def build_method(run: Run, **keywords: bool) -> Method:
    """Return the method of the options `preset` and `set`. The keywords are those of `select_method`."""
    return run.diagnostics.report(select_method(run.options, run.source.model.backbone_name, **keywords))


def load_references(run: Run, sources: Iterable[Source], description: str) -> list[Reference]:
    """Read and validate measured spectra, which messages call `description`."""
    libraries = [run.loader.load_structures(source) for source in sources]
    return run.diagnostics.accept(
        validate_references(libraries, run.source.defaults, run.options, description), description
    )


def load_library(run: Run, method: Method, query_rows: Iterable[Record] = ()) -> ReferenceSet:
    """Read the options' libraries and validation spectra, apply `exclude` for `query_rows`, and check them."""
    options, diagnostics = run.options, run.diagnostics
    if not options.libraries:
        return ReferenceSet()
    references: Sequence[Reference] = load_references(run, options.libraries, "references")
    validation = [] if options.validation is None else load_references(run, [options.validation], "validation spectra")
    validation_molecules = [reference.molecule for reference in validation]
    query_molecules = [] if options.exclude == "none" else [row.molecule for row in query_rows if row.molecule]
    references = _exclude(run, references, [*query_molecules, *validation_molecules], options.exclude, "the queries")
    # Otherwise validation would score the model on what it has just been trained on.
    references = _exclude(run, references, validation_molecules, "molecule", "the validation spectra")
    library = ReferenceSet(references, validation, [describe_source(source) for source in options.libraries])
    library = diagnostics.accept(infer_energy_units(run.source, library), "references")
    counts = count_assumptions([*library.references, *library.validation], run.source.defaults, "references")
    diagnostics.report(Validated(None, counts=counts))
    return diagnostics.accept(method.validate_library(run.source, library), "references")


def load_queries(run: Run, rows: ReadResult, library: ReferenceSet) -> QuerySet:
    """Validate rows with molecules as queries. All of the run's sources must have been read."""
    run.loader.require_columns()
    defaults = run.source.defaults
    return run.diagnostics.accept(
        validate_queries(rows, defaults, run.options, library.get_conditions(defaults)), "queries"
    )


def fit_model(run: Run, method: Method, library: ReferenceSet) -> AdaptedModel:
    """Fit the method to the library. Without references, the result predicts as the source model does."""
    return method.fit(run.source, library) if library else AdaptedModel.from_source(run.source, method.config)


def select_predictable(run: Run, model: AdaptedModel, queries: QuerySet) -> QuerySet:
    """Reject the queries of an untrained adduct that the library had references for, if the fit did not learn it."""
    return run.diagnostics.accept(
        reject_unlearned_adducts(queries, run.source.defaults, model.learned_adducts), "queries"
    )


def _exclude(
    run: Run, references: Sequence[Reference], molecules: Sequence[Molecule], level: str, description: str
) -> Sequence[Reference]:
    remaining = exclude_references(references, molecules, level)
    if not remaining:
        raise SparcError(f"No reference is left once those that share a {level} with {description} are excluded.")
    run.reporter.log_count(len(references) - len(remaining), f"References excluded for sharing a {level}")
    return remaining
