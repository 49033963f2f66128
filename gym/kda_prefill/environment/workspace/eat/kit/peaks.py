"""The device's own limits, measured: the fastest copy, and the fastest product of matrices."""

from __future__ import annotations

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from .arrays import Arrays
from .cores import usable_cores

_RUNS = 4
_PRODUCT_SECONDS = 0.02  # a shorter product does not fill the device
_MAX_WIDTH = 8192


@cache
def bandwidth(arrays: Arrays) -> float:
    """Bytes a second, read and written, between two blocks that together are far larger than the cache."""
    size = 2 * arrays.cache_size
    source = arrays.zeros(size)
    source += 1  # or its pages would all be the system's one page of zeros
    target = arrays.zeros(size)
    if arrays.library.__name__ == "torch":
        return 2 * size / _fastest(arrays, lambda: arrays.copy(target, source))
    # numpy copies on one core, which can't use all of the memory's channels.
    cores = usable_cores()
    targets = arrays.library.array_split(target, cores)
    sources = arrays.library.array_split(source, cores)
    with ThreadPoolExecutor(cores) as threads:
        return 2 * size / _fastest(arrays, lambda: list(threads.map(arrays.copy, targets, sources)))


@cache
def arithmetic(arrays: Arrays, dtype: str) -> float:
    """Operations a second, counting a multiplication and an addition as two."""
    if dtype not in ("float64", "float32", *(("float16", "bfloat16") if arrays.on_gpu else ())):
        dtype = "bfloat16" if arrays.on_gpu else "float32"  # the library has no fast product for it
    best = 0.0
    width = 256
    while True:
        slot = arrays.slot("OPERATION_TYPE", dtype, (width, width), 0)
        matrix = arrays.view(arrays.zeros(slot.end), slot)
        matrix += 1 / width
        other = arrays.clone(matrix)
        seconds = _fastest(arrays, lambda: matrix @ other)  # noqa: B023
        best = max(best, 2 * width**3 / seconds)
        if seconds >= _PRODUCT_SECONDS or width >= _MAX_WIDTH:
            return best
        width *= 2


def _fastest(arrays: Arrays, work: Callable[[], object]) -> float:
    times = []
    for _ in range(_RUNS):
        arrays.synchronise()
        started = time.perf_counter()
        work()
        arrays.synchronise()
        times.append(time.perf_counter() - started)
    return min(times)
