"""Conversion between ms-pred's PyTorch Lightning checkpoints and sparc-jax models, without PyTorch.

>>> import tempfile
>>> import sparc_jax as sparc
>>> model = sparc.load_model("iceberg")
>>> with tempfile.TemporaryDirectory() as directory:
...     generator_path, scorer_path = export(model, directory)
...     convert(generator_path, scorer_path).digests == model.digests
True
"""

from weights_port.convert import convert
from weights_port.export import export

__all__ = ["convert", "export"]
