"""The Cyclopts application, and the setup that its subcommands share."""

import importlib
from typing import Any

from cyclopts import App, Parameter

import sparc_jax as sparc
from sparc_jax.cli.arguments import HostArguments, collect_keywords

app = App(
    name="sparc",
    help="Predict MS/MS spectra, and adapt the model to your own spectral library.",
    version=sparc.__version__,
    help_format="plaintext",
    default_parameter=Parameter(negative=()),
)


def import_terminal() -> Any:
    """Import and return the `terminal` module, which is too slow to import for `--help`."""
    return importlib.import_module("sparc_jax.cli.terminal")


def build_run_options(*groups: Any, hosts: HostArguments | None = None) -> dict[str, Any]:
    """Set up JAX, and return the API's keyword arguments for the option `groups` of a subcommand."""
    from sparc_jax.cli.compiled import enable_compilation_cache
    from sparc_jax.runtime.backend import initialize_backend

    options = collect_keywords(*groups)
    if hosts:
        hosts.connect()
    initialize_backend()
    enable_compilation_cache(options.get("cache_dir"))
    return {"reporter": import_terminal().TerminalReporter(), **options}
