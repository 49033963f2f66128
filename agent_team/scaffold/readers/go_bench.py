"""Reads `go test -bench`, whose text is a documented format for programs."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from .base import NUMBER, Case, Options, Run, any_of, ends_in, seconds

TITLE = "go test -bench"
_LINE = re.compile(rf"^pkg: (\S+)|^Benchmark(\S*?)(-\d+)?\s+(\d+)\s+({NUMBER}) ns/op", re.MULTILINE)


def recognises(command: str, text: str) -> bool:
    return any(match[5] for match in _LINE.finditer(text))


def options(command: str, report: Path, quick: bool, only: Sequence[str]) -> Options:
    if not ends_in(command, "go test") or " -args" in command:
        return Options()
    words = ["-benchtime=0.1s", "-count=1"] if quick else []
    if only:
        functions = (re.split(r"[/-]", name.rpartition("::")[2])[0] for name in only)
        words.append(f"-bench={any_of(functions)}")
    return Options(tuple(words))


def read(run: Run) -> list[Case]:
    rows = []
    package = ""
    for new_package, name, threads, count, figure in _LINE.findall(run.text):
        package = new_package or package
        if figure:
            rows.append((package, f"Benchmark{name}", threads, int(count), seconds(figure, "ns")))
    cases = []
    for package, name, threads, count, took in rows:
        namesakes = [row for row in rows if row[1] == name]
        # The thread count differs between machines, so it stays in the name only if -cpu lists several.
        suffix = threads if any(row[2] != threads for row in namesakes) else ""
        prefix = f"{package.rpartition('/')[2]}::" if any(row[0] != package for row in namesakes) else ""
        cases.append(Case(prefix + name + suffix, took, took * count))
    return cases
