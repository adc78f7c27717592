import ast
import collections
import dataclasses
import graphlib
import itertools

from sparc_jax.cli import arguments
from sparc_jax.options import AllOptions, Options
from tests.support import ROOT

PACKAGE = ROOT / "sparc_jax"
LAYERS = [
    *("runtime", "options", "devices", "adapt", "chem", "data", "io", "evaluation", "backbones", "validation"),
    *(
        "library",
        "collection",
        "methods",
        "training",
        "identification",
        "reports",
        "workflows",
        "benchmark",
        "cli",
        "__main__",
    ),
]
BACKBONES = ("sparc_jax.backbones.iceberg", "sparc_jax.backbones.onepass")
TREES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): ast.parse(path.read_bytes())
    for path in PACKAGE.rglob("*.py")
}


def list_imports(tree):
    """Yield every module that a file imports, also inside functions and for type checking."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in TREES else node.module for name in names)


IMPORTS = {name: set(list_imports(tree)) for name, tree in TREES.items()}


def get_layer(module):
    return module.removeprefix("sparc_jax.").partition(".")[0]


def find_importing_layers(*prefixes):
    return {get_layer(module) for module, names in IMPORTS.items() if any(name.startswith(prefixes) for name in names)}


def test_every_module_is_in_a_layer_and_imports_only_earlier_ones():
    for module, names in IMPORTS.items():
        if module != "sparc_jax":
            allowed = LAYERS[: LAYERS.index(get_layer(module)) + 1]
            assert {get_layer(name) for name in names if name.startswith("sparc_jax.")} <= set(allowed), module


def test_there_is_no_import_cycle():
    assert len(list(graphlib.TopologicalSorter(IMPORTS).static_order())) > len(TREES)


def test_only_four_modules_lie_at_the_top():
    assert {path.stem for path in PACKAGE.glob("*.py")} == {"__init__", "__main__", "devices", "options"}


def test_no_class_name_is_defined_twice():
    names = [node.name for tree in TREES.values() for node in tree.body if isinstance(node, ast.ClassDef)]
    assert not [name for name, count in collections.Counter(names).items() if count > 1]


def test_the_step_does_no_io():
    imported = set(
        itertools.chain.from_iterable(names for module, names in IMPORTS.items() if get_layer(module) == "adapt")
    )
    assert not imported & {"os", "pathlib", "time", "logging"}
    pure = {f"sparc_jax.runtime.{name}" for name in ("accelerator", "arrays", "errors", "precision")}
    assert {name for name in imported if name.startswith("sparc_jax.runtime")} <= pure


def test_reports_do_not_read_or_predict():
    assert "reports" not in find_importing_layers(
        "sparc_jax.io.loader", "sparc_jax.io.readers", "sparc_jax.methods.predictor"
    )


def test_only_training_and_the_benchmark_know_a_backbone():
    assert find_importing_layers(*BACKBONES) <= {"backbones", "training", "benchmark"}


def test_only_chem_imports_rdkit_and_only_commands_import_the_converter():
    assert find_importing_layers("rdkit") == {"chem"}
    assert find_importing_layers("weights_port") == {"benchmark", "cli"}


def test_resolution_is_decided_in_one_function():
    def calls_check(tree):
        return any(isinstance(node, ast.Name) and node.id == "has_unit_resolution" for node in ast.walk(tree))

    assert [module for module, tree in TREES.items() if calls_check(tree)] == ["sparc_jax.data.mass_accuracy"]


def test_workflows_are_under_a_sixth_of_the_package():
    line_counts = {module: tree.body[-1].end_lineno for module, tree in TREES.items()}
    workflow_lines = sum(count for module, count in line_counts.items() if get_layer(module) == "workflows")
    assert workflow_lines < sum(line_counts.values()) / 6


def test_the_command_and_the_api_take_the_same_options():
    groups = arguments.BasicArguments, arguments.QueryArguments, arguments.AdaptationArguments
    offered = {field.name for group in groups for field in dataclasses.fields(group)}
    assert offered == {field.name for field in dataclasses.fields(Options)} == set(AllOptions.__annotations__)
