"""One reader for each benchmark harness. Each is a module that satisfies the `Reader` protocol.

These files are copied into tasks, so they need only the standard library of Python 3.9.
"""

from __future__ import annotations

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Protocol, cast

from .base import Case, Options, Run

# The first that finds a case is chosen. Plain pytest is last, as it also runs pytest-benchmark.
READERS = (
    "pytest_benchmark",
    "pyperf",
    "timeit",
    "asv",
    "google_benchmark",
    "criterion",
    "cargo_bench",
    "go_bench",
    "hyperfine",
    "vitest",
    "tinybench",
    "pytest_durations",
)


class Reader(Protocol):
    """Reads the times that one harness reports."""

    TITLE: str

    def recognises(self, command: str, text: str) -> bool:
        """Whether this harness printed the text."""

    def options(self, command: str, report: Path, quick: bool, only: Sequence[str]) -> Options:
        """The options that make the harness write its report at that path, run briefly, or skip cases not in `only`.

        They may have no effect, as when a script starts the harness. Its printed text is then read instead.
        """

    def read(self, run: Run) -> list[Case]:
        """The cases that ran. A name may repeat."""


def load(name: str) -> Reader:
    return cast(Reader, import_module(f".{name}", __name__))
