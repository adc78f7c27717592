"""The `sparc` command: arguments, progress and messages."""

import atexit
import gc
import io
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from cyclopts import CycloptsError

from sparc_jax.cli import benchmark, collect, commands, evaluate, models, orders, rank  # noqa: F401  (they register their subcommands)
from sparc_jax.cli.allocator import configure_allocator
from sparc_jax.cli.app import app
from sparc_jax.runtime.errors import SparcError
from sparc_jax.runtime.interrupts import propagate_interrupts


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command. Invalid input or an I/O error ends it with one sentence and status 2, and Ctrl-C with 130."""
    gc.set_threshold(20_000)  # at the default, collections take a fifth of the time of importing and tracing JAX
    atexit.register(gc.freeze)  # skips the collection at exit
    configure_allocator()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with propagate_interrupts(), _check_stdout():
            app(arguments, exit_on_error=False, print_error=False, result_action="return_value")
    except (SparcError, CycloptsError) as error:
        message = str(error)
    except OSError as error:
        message = f"Cannot use {error.filename or 'a file'}: {error.strerror or error}."
    else:
        return
    print(f"sparc: {message.removesuffix('.')}.", file=sys.stderr)
    sys.exit(2)


@contextmanager
def _check_stdout() -> Iterator[None]:
    """Flush after the block, and raise `SparcError` for a full disk or a closed pipe before Python finds it at exit."""
    try:
        yield
    finally:
        try:
            print(end="", flush=True)
        except OSError as error:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes again at exit
            raise SparcError(f"Cannot write standard output: {error.strerror}.") from error
