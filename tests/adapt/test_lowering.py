"""Accelerators multiply in reduced precision unless a program asks otherwise."""

import re

import jax
import numpy as np
import pytest

import sparc_jax as sparc
from sparc_jax.backbones.iceberg import inference
from sparc_jax.backbones.iceberg.generator import IcebergGenerator, build_generator_example, compute_generator_capacity
from sparc_jax.backbones.iceberg.records import concatenate_examples
from sparc_jax.backbones.iceberg.search import search_21
from sparc_jax.data.query import Query
from sparc_jax.options import Options
from sparc_jax.runtime import sharding
from sparc_jax.runtime.precision import set_matmul_precision
from sparc_jax.workflows.run import start_run

PRECISIONS = pytest.mark.parametrize("precision", ["float32", "bfloat16"])


def parse_precision(product):
    """Return the precision of a `dot_general` line of StableHLO."""
    if "precision = [HIGHEST, HIGHEST]" in product:
        return "float32"
    if "precision = [HIGH, HIGH]" in product:
        return "tensorfloat32"
    by_algorithm = "lhs_precision_type = bf16, rhs_precision_type = bf16, accumulation_type = f32" in product
    return "bfloat16" if by_algorithm or product.count("xbf16>") == 2 else product


def assert_products_follow(precision, jitted, *arguments, losses=False):
    for platform in ("cuda", "tpu"):
        program = jax.export.export(jitted, platforms=[platform])(*arguments)  # as the program cache stores it
        products = re.findall(r"stablehlo\.dot_general.*xf32>(?= loc)", program.mlir_module())
        assert len(products) == program.mlir_module().count("stablehlo.dot_general")  # every sum is in float32
        loss_products = [product for product in products if losses and "x15000xf32>" in product]
        assert set(map(parse_precision, loss_products)) == ({"float32"} if losses else set())
        assert {parse_precision(product) for product in products if product not in loss_products} == {precision}


@PRECISIONS
@pytest.mark.parametrize("backbone", ["iceberg", "onepass"])
def test_the_step_lowers_for_cuda_and_tpu_at_the_chosen_precision(lab, small, backbone, precision):
    options = {"set": {"k": 4, "support_loss": "mixed"}, "precision": precision}
    model = small if backbone == "iceberg" else backbone
    adapter, episodes = sparc.episodes(lab / "queries.mgf", library=lab / "library.mgf", model=model, **options)
    state = jax.eval_shape(adapter.init, jax.random.key(0))
    step = jax.jit(sparc.Adapter.step)
    assert_products_follow(precision, step, adapter, state, sharding.index_tree(episodes, 0), losses=True)


@PRECISIONS
def test_the_generator_lowers_for_cuda_and_tpu_at_the_chosen_precision(precision):
    run = start_run(Options(model="iceberg"))
    generator = run.source.model.generator
    request = run.source.defaults.build_request(
        Query.from_record(*run.loader.load_structures([{"smiles": "CCCO", "adduct": "[M+H]+"}]).records)
    )
    example = build_generator_example(generator.architecture, *request, *next(search_21(request.molecule)))
    capacity = compute_generator_capacity(generator.architecture)
    forward = inference._build_forward_fn(IcebergGenerator(generator.architecture), capacity)
    with set_matmul_precision(precision):
        assert_products_follow(
            precision, jax.jit(forward), generator.variables, concatenate_examples([example], capacity.records)
        )


@pytest.mark.parametrize("precision", ["float32", "tensorfloat32", "bfloat16"])
def test_a_plain_backbone_lowers_at_the_chosen_precision(precision):
    inputs, kernel = np.ones((2, 3), np.float32), np.ones((3, 4), np.float32)
    backbone = sparc.PlainBackbone(lambda params, x: x @ params, inputs, inputs @ kernel)
    adapter = sparc.Adapter.create(backbone, kernel)
    episode = sparc.Episode(np.int32(1), np.zeros(1, np.int32), np.ones(1, np.float32))
    with set_matmul_precision(precision):
        state = jax.eval_shape(adapter.init, jax.random.key(0))
        assert_products_follow(precision, jax.jit(sparc.Adapter.step), adapter, state, episode)
