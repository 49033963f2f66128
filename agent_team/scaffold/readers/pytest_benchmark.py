"""Reads pytest-benchmark: its saved JSON, or else its table."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from .base import NUMBER, Case, Options, Run, seconds

TITLE = "pytest-benchmark"
_HEADER = re.compile(r"Name \(time in (\w+)\)(.*)")


def recognises(command: str, text: str) -> bool:
    return bool(_HEADER.search(text))


def options(command: str, report: Path, quick: bool, only: Sequence[str]) -> Options:
    # --benchmark-json would write every round, which takes longer than the benchmark.
    words = ["--benchmark-save=eat", f"--benchmark-storage=file://{report}"]
    if quick:
        words += ["--benchmark-max-time=0.1", "--benchmark-min-rounds=1"]
    return pytest_options(words, only)


def pytest_options(words: list[str], only: Sequence[str]) -> Options:
    """Pass the words through the environment, which also reaches a pytest behind make or a script."""
    if only:
        functions = (name.partition("[")[0].rpartition("::")[2] for name in only)
        words = [*words, "-k", " or ".join(dict.fromkeys(functions))]
    added = f"{os.environ.get('PYTEST_ADDOPTS', '')} {shlex.join(words)}"
    return Options(variables=(("PYTEST_ADDOPTS", added),))


def read(run: Run) -> list[Case]:
    saved = (run._replace(report=file).json() for file in sorted(run.report.glob("*/*.json")))
    entries = [entry for document in saved if document for entry in document["benchmarks"]]
    names = [entry["name"] for entry in entries]
    cases = []
    for entry in entries:
        stats = entry["stats"]
        name = entry["name"] if names.count(entry["name"]) == 1 else entry["fullname"]
        spent = stats["mean"] * stats["rounds"] * stats["iterations"]
        cases.append(Case(name, stats["mean" if run.averaged else "median"], spent))
    return cases or _read_tables(run)


def _read_tables(run: Run) -> list[Case]:
    cases = []
    for table in re.finditer(rf"{_HEADER.pattern}\n-+\n((?:.*\n)*?)-+$", run.text, re.MULTILINE):
        unit, header, rows = table.groups()
        columns = re.sub(r"\(.*?\)", "", header).split()
        preferred = ("Mean", "Median", "Min") if run.averaged else ("Median", "Mean", "Min")
        column = next((columns.index(name) for name in preferred if name in columns), 0)
        for row in rows.splitlines():
            cells = re.sub(r" \((?:>?[\d.]+|inf|NOW)\)", "", row).split()
            name = " ".join(cells[: -len(columns)])
            figures = cells[-len(columns) :]
            stored = re.search(r"\(\d{4}_.*\)$", name)  # an earlier run, shown by --benchmark-compare
            if name and not stored and re.fullmatch(NUMBER, figures[column]):
                cases.append(Case(name, seconds(figures[column], unit)))
    return cases
