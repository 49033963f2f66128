"""Which cores a thread runs on. Only Linux lets a thread choose."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

CAN_PIN = hasattr(os, "sched_setaffinity")
_PROCESSOR_FIELD = 36  # of /proc/PID/stat, counted from the field after the name


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if CAN_PIN else os.cpu_count() or 1


def last_core(pid: int) -> int:
    """Where the process's main thread last ran. Its data is cached there, and its workers are elsewhere."""
    if not CAN_PIN:
        return 0
    return int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[_PROCESSOR_FIELD])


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
