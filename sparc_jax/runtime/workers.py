"""Map a function over items in worker processes, in order and with bounded memory.

A worker is a fresh interpreter, so JAX's threads are not forked and the user's script does not run again. It exchanges
pickles with its parent over its standard streams, and exits when they close, so it never outlives a killed parent. An
executor would not do, because its tasks cannot call back into the one process that holds the accelerator.
"""

import collections
import contextlib
import gc
import itertools
import os
import pickle
import queue
import subprocess
import sys
import traceback
from collections.abc import Callable, Generator, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import IO, Any

from sparc_jax.runtime.errors import SparcError

DeviceFunction = Callable[[Any], Any]

_MIN_ITEMS_PER_WORKER = 1000  # molecules, which take a few times as long as starting a worker
_PENDING_TASKS_PER_WORKER = 2
_WORKER_COMMAND = "import sys; sys.path[:] = sys.argv[1:]; from sparc_jax.runtime.workers import serve; serve()"
# The workers fill the cores, so each computes in one thread. XLA reads the first variable.
_THREAD_LIMITS = dict.fromkeys(("PJRT_NPROC", "OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"), "1")
# XLA allocates its buffers at each call. These settings make glibc keep the freed memory.
_MALLOC_SETTINGS = "arena_max=1", "mmap_max=0", "trim_threshold=4000000000"
_DEFAULT_ENVIRONMENT = {"GLIBC_TUNABLES": ":".join(f"glibc.malloc.{setting}" for setting in _MALLOC_SETTINGS)}
_GC_THRESHOLD = 20_000  # at the default, collections take a fifth of the time of importing JAX
_device_function: DeviceFunction | None = None


def choose_worker_count(item_count: int, max_worker_count: int | None = None) -> int:
    """Return the number of workers for `item_count` molecules: at most one a core, or 0 if they would not help."""
    useful_count = item_count // _MIN_ITEMS_PER_WORKER
    if useful_count < 2:
        return 0
    import loky  # small inputs start sooner without it

    core_count = loky.cpu_count()  # within the affinity and a container's quota
    return min(useful_count, core_count, max_worker_count or core_count) if core_count > 1 else 0


def map_in_workers[T, R](
    function: Callable[[T], R],
    items: Iterable[T],
    worker_count: int,
    *,
    environment: Mapping[str, str] | None = None,
    device_function: DeviceFunction | None = None,
) -> Generator[R, None, None]:
    """Yield `function(item)` for each item, in order. Closing the generator kills the workers.

    Args:
        function: Is pickled once, with cloudpickle.
        items: Are pickled one by one, like the results.
        worker_count: With 0, `function` runs in this process.
        environment: Additional variables for the workers.
        device_function: Runs in a thread of this process when a worker calls the result of `get_device_function`.
    """
    if not worker_count:
        yield from map(function, items)
        return
    import loky

    setup = pickle.dumps((loky.wrap_non_picklable_objects(function, keep_wrapper=False), bool(device_function)))
    idle_workers: queue.SimpleQueue[_Worker] = queue.SimpleQueue()

    def run_task(item: T) -> R:
        worker = idle_workers.get()
        try:
            return worker.run_task(item, device_function)
        finally:
            idle_workers.put(worker)

    with contextlib.ExitStack() as stack:  # kills the workers, then joins the threads, then closes the pipes
        workers = [_Worker(stack, setup, environment or {}) for _ in range(worker_count)]
        threads = ThreadPoolExecutor(worker_count)
        stack.callback(threads.shutdown, cancel_futures=True)
        for worker in workers:
            stack.callback(worker.process.kill)
            idle_workers.put(worker)
        futures = (threads.submit(run_task, item) for item in items)
        pending = collections.deque(itertools.islice(futures, _PENDING_TASKS_PER_WORKER * worker_count))
        while pending:
            pending += itertools.islice(futures, 1)
            yield pending.popleft().result()


def get_device_function() -> DeviceFunction | None:
    """In a worker whose parent has a `device_function`, return a function that calls it there; otherwise None."""
    return _device_function


def serve() -> None:
    """Run a worker's tasks until its parent closes the pipes."""
    global _device_function
    gc.set_threshold(_GC_THRESHOLD)
    requests, replies = sys.stdin.buffer, os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # a stray print must not corrupt the replies

    def call_parent(argument: Any) -> Any:
        _send_message(replies, ("call", argument))
        return pickle.load(requests)

    with contextlib.suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):
        function, has_device_function = pickle.loads(pickle.load(requests))
        _device_function = call_parent if has_device_function else None
        gc.freeze()  # later collections skip the imported modules
        while True:
            item = pickle.load(requests)
            try:
                reply = "result", function(item)
            except Exception as error:
                error.add_note(f"In a worker process:\n{traceback.format_exc()}")
                reply = "error", error
            _send_message(replies, reply)
    os._exit(0)  # flushing the broken pipe at exit would print an error


class _Worker:
    """The parent's handle on a worker process. Its pipes are closed when `stack` exits."""

    def __init__(self, stack: contextlib.ExitStack, setup: bytes, environment: Mapping[str, str]) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-c", _WORKER_COMMAND, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**_DEFAULT_ENVIRONMENT, **os.environ, **_THREAD_LIMITS, **environment},
            start_new_session=True,  # Ctrl-C reaches only the parent
        )
        stack.callback(self._close_pipes)
        self._unsent_messages: list[Any] = [setup]

    def run_task(self, item: Any, device_function: DeviceFunction | None) -> Any:
        """Return the worker's result for `item`, or raise its exception."""
        kind, value = self._exchange_messages(item)
        while kind == "call" and device_function:
            kind, value = self._exchange_messages(device_function(value))
        if kind == "error":
            raise value
        return value

    def _close_pipes(self) -> None:
        with contextlib.suppress(BrokenPipeError), self.process:  # from flushing what a killed worker did not read
            self.process.kill()

    def _exchange_messages(self, message: Any) -> tuple[str, Any]:
        assert self.process.stdin and self.process.stdout
        messages, self._unsent_messages = [*self._unsent_messages, message], []
        try:
            for each in messages:
                _send_message(self.process.stdin, each)
            return pickle.load(self.process.stdout)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError) as error:
            raise SparcError(
                f"A worker process exited with status {self.process.wait()}; if memory ran out, set "
                "LOKY_MAX_CPU_COUNT to a smaller number of workers."
            ) from error


def _send_message(pipe: IO[bytes], message: Any) -> None:
    pickle.dump(message, pipe, protocol=5)
    pipe.flush()
