"""Warnings and progress on standard error, and results on standard output."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from sparc_jax.runtime.reporter import Reporter


class TerminalReporter(Reporter):
    """Prints to standard error. Progress bars are shown only on a terminal, and are removed when complete."""

    def __init__(self) -> None:
        console = Console(stderr=True)
        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        self.progress = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)

    def log_warning(self, text: str) -> None:
        print(text, file=sys.stderr)

    @contextmanager
    def track_progress(self, description: str, total: int) -> Iterator[Callable[[int], None]]:
        if self.progress.disable:
            yield lambda _: None
            return
        task = self.progress.add_task(description, total=total)
        self.progress.start()
        try:
            yield lambda count: self.progress.advance(task, count)
        finally:
            self.progress.remove_task(task)
            if not self.progress.tasks:
                self.progress.stop()


def print_summary(values: dict[str, Any], *, as_json: bool = False) -> None:
    """Print a summary as JSON, or as aligned lines."""
    if as_json:
        print(json.dumps(values, indent=2))
        return
    width = max(map(len, values))
    for name, value in values.items():
        if isinstance(value, dict) and any(len(key) > 24 for key in value):
            print(name.replace("_", " "), *(f"{count:>8,}  {key}" for key, count in value.items()), sep="\n")
        else:
            print(f"{name.replace('_', ' '):{width}}  {_format_value(value)}")


def _format_value(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key} {_format_value(item)}" for key, item in value.items()) or "none"
    if isinstance(value, list):
        return " ".join(map(_format_value, value)) or "none"
    return f"{value:.4g}" if isinstance(value, float) else str(value)
