import jax
import pytest

import sparc_jax as sparc
from tests.support import start_command


@pytest.mark.skipif(jax.default_backend() == "gpu", reason="needs a machine without a GPU")
def test_the_command_names_an_unavailable_platform(tmp_path):
    process = start_command("predict", "--smiles", "CCO", "-o", tmp_path / "out.msp", env={"JAX_PLATFORMS": "gpu"})
    (line,) = process.communicate(timeout=300)[0].splitlines()
    assert process.returncode == 2
    assert line.startswith("sparc: JAX cannot initialise the platform in JAX_PLATFORMS=gpu: ")


@pytest.mark.parametrize(
    ("error", "cause"), [(RuntimeError("no plugin"), "no plugin"), (AssertionError(), "no device")]
)
def test_loading_a_model_does_not_report_an_unavailable_platform_as_damage(monkeypatch, error, cause):
    def raise_error():
        raise error

    monkeypatch.setattr(jax, "devices", raise_error)
    with pytest.raises(sparc.SparcError, match=f"^JAX cannot initialise .*: {cause}"):
        sparc.load_model()
