import gc
import signal
import sys

import pytest

import sparc_jax as sparc
from sparc_jax.runtime.interrupts import propagate_interrupts


def interrupt_garbage_collection():
    """Deliver SIGINT within a garbage collector callback, as happens within JAX's."""

    def send_interrupt(phase, _):
        if phase == "stop":
            signal.raise_signal(signal.SIGINT)

    gc.callbacks.append(send_interrupt)
    gc.collect(0)
    gc.callbacks.remove(send_interrupt)


@pytest.fixture(autouse=True)
def unraisable_types(monkeypatch):
    """The types of the exceptions that Python discards."""
    types = []
    monkeypatch.setattr(sys, "unraisablehook", lambda unraisable: types.append(unraisable.exc_type))
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs ignore SIGINT
    yield types
    signal.signal(signal.SIGINT, previous_handler)


def test_an_interrupt_that_python_discards_stops_the_block(unraisable_types):
    steps = []

    def run_step():
        steps.append(len(steps))

    interrupt_garbage_collection()
    run_step()
    with pytest.raises(KeyboardInterrupt), propagate_interrupts():
        interrupt_garbage_collection()
        run_step()
    assert (steps, unraisable_types, sys.getprofile()) == ([0], [KeyboardInterrupt], None)


def test_other_discarded_exceptions_reach_the_previous_hook(unraisable_types):
    class FailingFinalizer:
        def __del__(self):
            raise OSError

    hook = sys.unraisablehook
    with propagate_interrupts():
        FailingFinalizer()
    assert (unraisable_types, sys.unraisablehook) == ([OSError], hook)


def test_the_command_exits_with_status_130_on_such_an_interrupt(command, monkeypatch):
    monkeypatch.setattr(sparc, "train_model", lambda *_, **__: interrupt_garbage_collection())
    assert command("train", "spectra.mgf", "-o", "model") == (130, "", "")
