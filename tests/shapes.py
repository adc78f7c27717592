"""Check the shapes in the package's annotations whenever a test traces or calls an annotated function.

Import this module before the package. It replaces jaxtyping's import hook, which fails on Python 3.15.
"""

import ast
import importlib.machinery
import sys
import typing

import beartype
import jaxtyping


class _ShapeCheckingFinder:
    def find_spec(self, name, path, target=None):
        spec = importlib.machinery.PathFinder.find_spec(name, path) if name.startswith("sparc_jax.") else None
        if spec is None or spec.origin is None:
            return None
        source = spec.loader.get_source(name)
        if "jaxtyping" in source and "@kernel" not in source:  # Numba cannot compile a wrapped function
            spec.loader = _ShapeCheckingLoader(name, spec.origin)
        return spec


class _ShapeCheckingLoader(importlib.machinery.SourceFileLoader):
    def get_code(self, fullname):
        tree = ast.parse(self.get_source(fullname))
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef):
                node.decorator_list.append(ast.copy_location(ast.Name("_check_shapes", ast.Load()), node))
        return compile(tree, self.path, "exec")

    def exec_module(self, module):
        module._check_shapes = jaxtyping.jaxtyped(typechecker=_check_shaped_annotations)
        super().exec_module(module)


def _check_shaped_annotations(function):
    """beartype for the shaped annotations alone, since a `float` may be traced, and mypy checks the rest.

    Constructors are left out, because JAX rebuilds pytrees with stacked leaves and with placeholders.
    """
    if function.__name__ == "__init__":
        return function
    function.__annotations__ = {name: hint for name, hint in function.__annotations__.items() if _find_shapes(hint)}
    shapes = {shape for hint in function.__annotations__.values() for shape in _find_shapes(hint)}
    # Outside `jit`, a NumPy array or a number of the right shape serves as well as JAX's own array.
    relaxed = beartype.FrozenDict({shape: shape.dtype[jaxtyping.ArrayLike, shape.dim_str] for shape in shapes})
    return beartype.beartype(function, conf=beartype.BeartypeConf(hint_overrides=relaxed))


def _find_shapes(hint):
    if isinstance(hint, type) and issubclass(hint, jaxtyping.AbstractArray):
        return [hint]
    return [shape for part in typing.get_args(hint) for shape in _find_shapes(part)]


sys.meta_path.insert(0, _ShapeCheckingFinder())
