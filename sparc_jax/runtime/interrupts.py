"""Reliable delivery of Ctrl-C."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any


@contextmanager
def propagate_interrupts() -> Iterator[None]:
    """Raise a `KeyboardInterrupt` again if Python discards it within the block.

    Python raises the exception in whichever Python code runs next, and discards it if that is a finaliser or a
    garbage collector callback. JAX registers such a callback, which runs before and after every collection.
    """
    previous_hook = sys.unraisablehook

    def handle_unraisable(unraisable: Any) -> None:
        if issubclass(unraisable.exc_type, KeyboardInterrupt):
            sys.setprofile(_interrupt_next_call)  # an exception raised in this hook would be discarded too
        else:
            previous_hook(unraisable)

    sys.unraisablehook = handle_unraisable
    try:
        yield
    finally:
        sys.unraisablehook = previous_hook


def _interrupt_next_call(_frame: FrameType, event: str, _argument: Any) -> None:
    """Raise at the next call of a Python function. Python removes a profile function that raises."""
    if event == "call":
        raise KeyboardInterrupt
