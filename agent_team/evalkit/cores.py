"""Which cores a thread runs on. Only Linux lets a thread choose."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager

CAN_PIN = hasattr(os, "sched_setaffinity")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if CAN_PIN else os.cpu_count() or 1


def first_core(pid: int) -> int:
    """The first of the cores that the process's main thread may use."""
    return min(os.sched_getaffinity(pid)) if CAN_PIN else 0


@contextmanager
def pinned(core: int) -> Iterator[None]:
    """Keep this thread on one core. Two processes that share a core pass a message in a short, steady time."""
    if not CAN_PIN:
        yield
        return
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {core})
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)
