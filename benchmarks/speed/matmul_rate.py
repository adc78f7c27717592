"""The matrix multiplication rate of an array library. The peers import this module, so it has no dependencies."""

import time
from collections.abc import Callable
from typing import Any

SIZE, REPEAT_COUNT = 1024, 8


def measure_matmul_rate(ones: Callable[[tuple[int, int]], Any], multiply: Callable[[Any, Any], Any]) -> float:
    """Return the GFLOP/s of the fastest of several products. `multiply` must block until its result is ready."""
    matrix, seconds = ones((SIZE, SIZE)), []
    for _ in range(REPEAT_COUNT):
        start_time = time.perf_counter()
        multiply(matrix, matrix)
        seconds.append(time.perf_counter() - start_time)
    return 2 * SIZE**3 / min(seconds) / 1e9
