"""The paper's method and its baselines: an optional first stage, then a step on every query."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sparc_jax.data.query import Query
from sparc_jax.library.reference_set import ReferenceSet
from sparc_jax.methods.adapted_model import AdaptedModel
from sparc_jax.methods.first_stage import FirstStage
from sparc_jax.methods.folds import build_folds
from sparc_jax.methods.method import Method
from sparc_jax.methods.postprocessing import SpectrumPostprocessor
from sparc_jax.methods.predictor import Predictor
from sparc_jax.runtime.errors import SparcError
from sparc_jax.validation.coverage import find_library_adducts
from sparc_jax.validation.diagnostics import Validated


@dataclass(frozen=True, kw_only=True)
class TestTimeModel(AdaptedModel):
    """Adapts to every query, whatever the library covers."""

    def select_adapted_queries(self, queries: Sequence[Query]) -> Validated[list[bool]]:
        counts: Counter[str] = Counter()
        if self.config.k and not callable(self.config.retrieval):
            message = "Queries whose adduct the library lacks, so that retrieval fell back to other adducts"
            counts[message] = sum(query.adduct not in self.library.index.adducts for query in queries)
        return Validated([True] * len(queries), counts=counts)


class TestTimeMethod(Method):
    """SPARC (Zhong et al., arXiv:2609.35649). It takes the references as they are."""

    def fit(self, source: Predictor, library: ReferenceSet) -> AdaptedModel:
        config, fitted = self.config, source
        summary: dict[str, Any] = {}
        if config.stage.kind != "none":
            folds = build_folds(config, source.model, library, self.seed)
            if not folds:
                raise SparcError("The library has a single scaffold, so none can be held out; give --validation.")
            result, summary = FirstStage(config, self.seed).run(source, library, folds)
            fitted = source.with_params(result.params)
        return TestTimeModel(
            source=source,
            config=config,
            library=library,
            seed=self.seed,
            postprocessor=SpectrumPostprocessor(fitted, config, library),
            learned_adducts=find_library_adducts(library.references, source.defaults),
            stage_summary=summary,
        )
