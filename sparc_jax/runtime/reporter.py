"""The interface through which a run reports warnings and progress."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Reporter:
    """Sends warnings to the `sparc_jax` logger and shows no progress. The command line uses a subclass."""

    def log_warning(self, text: str) -> None:
        """Report an assumption or an event that affects the result."""
        logging.getLogger("sparc_jax").warning(text)

    def log_count(self, count: int, text: str) -> None:
        """Report `text` with the number of rows that it applies to, unless `count` is 0."""
        if count:
            self.log_warning(f"{text}: {count:,}.")

    @contextmanager
    def track_progress(self, description: str, total: int) -> Iterator[Callable[[int], None]]:
        """Track a task of `total` items. Yields a callback that takes the number of newly completed items."""
        yield lambda _: None
