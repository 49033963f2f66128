"""Puts the code that sets the workload or computes the score out of the agents' reach."""

import posixpath
import re
from collections.abc import Collection
from dataclasses import dataclass

from agent_team.errors import UsageError
from agent_team.scaffold.hotspots import Profile
from agent_team.scaffold.inputs import Inputs
from agent_team.scaffold.mentions import Mentions
from agent_team.scaffold.pins import MEASURE_NAME, choose_pin, inline_tests, pin_measures
from agent_team.scaffold.project import Project, anchored, matching, within
from agent_team.scaffold.rules import (
    BENCHMARKS,
    Rules,
    choose_rules,
    find_checkers,
    find_drivers,
    tests_among,
)
from agent_team.scaffold.runtime.settings import Settings
from agent_team.scaffold.scoring import Scoring
from agent_team.task.definitions import C_SUFFIXES

_COMPILED = (*C_SUFFIXES, ".rs", ".go")
# An edit to one of these could replace the benchmark's source, or the harness itself.
_BUILD_FILES = ("Cargo.toml", "build.rs", ".cargo/", "go.mod", "CMakeLists.txt", "*.cmake", "meson.build")
_MAKEFILES = ("Makefile", "makefile", "GNUmakefile", "*.mk", "setup.py")
_VENDORED_HARNESSES = ("third_party/", "vendor/", "extern/", "external/")
_USES_HARNESS = re.compile(
    r"""#\s*include\s*[<"](benchmark/|gtest/|gmock/|catch2?[/.]|doctest)|\bcriterion_(main|group)!"""
    r"""|(from|require\()\s*['"](tinybench|vitest|ava|node:test|benchmark|mitata)['"]"""
)
_READS_CLOCK = re.compile(
    r"\b(clock(_gettime)?|gettimeofday|omp_get_wtime|hrtime|nanoTime)\b *[(.]|\b(performance|Date)\.now\("
    r"|\b(Instant|\w+_clock)::now\(|\btime\.Now\("
)


@dataclass(frozen=True)
class Protection:
    """What agents may change, and what they may not change inside those files."""

    rules: Rules
    code: set[str]
    """The source files that they may change."""
    fixed: set[str]
    """The command's own files that they may not."""
    open_scripts: set[str]
    """Files that the command starts and they may change, because the work is there too."""
    pinned: dict[str, dict[str, list[str]]]
    kept: dict[str, list[str]]


def protect(
    project: Project,
    mentions: Mentions,
    inputs: Inputs,
    asked: Rules,
    task: Settings,
    scoring: Scoring,
    profile: Profile,
) -> Protection:
    files = inputs.files
    sources = {path for path in files if project.is_source(path)}
    seen = {path for stack in profile.micros for path, _ in stack}
    used = (inputs.timed | mentions.follow(seen)) & sources
    drivers = find_drivers(project, mentions, inputs.scripts, files, profile.by_file())
    compiled = {path for path in used - tests_among(used) if path.endswith(_COMPILED)}
    benchmarks = matching(BENCHMARKS, compiled & inputs.scripts)
    # If all other files are headers, bench.c may be the program itself, unless a benchmark harness runs it.
    if any(task["reader"] or not path.endswith((".h", ".hpp")) for path in compiled - benchmarks):
        drivers |= benchmarks
    if seen - inputs.scripts:
        drivers |= _comparing_scripts(inputs.scripts, seen, scoring)
    drivers |= _measuring_files(project, used, inputs.scripts, scoring)
    fixed = drivers | {p for p in sources if not p.endswith(".py") and _USES_HARNESS.search(project.text(p))}
    if task["check"]:
        fixed |= find_checkers(project, mentions, task["command"], task["check"])
    patterns = _benchmark_patterns(project, used - fixed - tests_among(used), inputs.scripts - drivers)
    if task["reader"]:
        patterns += [p for p in (*_BUILD_FILES, *_MAKEFILES, *_VENDORED_HARNESSES) if matching([p], files)]
        patterns += ["build.rs", ".cargo/"] if "Cargo.toml" in patterns else []
    is_narrowed = project.folder != "." and not asked.editable and bool(used)
    if is_narrowed:
        fixed |= {path for path in sources - used if within(path, [project.folder])}
    rules = choose_rules(project, files, asked, fixed & files, patterns)
    if is_narrowed:
        outside = sorted(path for path in used if not within(path, [project.folder]))
        rules = Rules((f"{anchored(project.folder)}/", *map(anchored, outside)), rules.protect)

    code = set(filter(rules.may_edit, sources))
    if not code:
        raise UsageError(
            "There is no code that agents could change: every source file is a test, a benchmark "
            "driver or protected. Name the file to speed up with --editable PATH."
        )
    # Naming the very file lifts its pin, as it lifts a protection.
    pinnable = sorted(path for path in code if anchored(path) not in asked.editable)
    pinned = {}
    for path in pinnable:
        pin = None
        if scoring.is_value and path in used:
            pin = pin_measures(path, project.text(path), next(iter(scoring.figures)))
        elif path in inputs.scripts:
            pin = choose_pin(path, project.text(path), profile)
        if pin:
            pinned[path] = pin
    kept = {path: blocks for path in sorted(code) if (blocks := inline_tests(path, project.text(path)))}
    return Protection(rules, code, drivers - code, inputs.scripts & code, pinned, kept)


def _comparing_scripts(scripts: set[str], seen: set[str], scoring: Scoring) -> set[str]:
    """The scripts that also time rival libraries. They seem to do work, but only call the project's code."""
    names = {part.removesuffix(".py") for path in seen - scripts for part in path.split("/")}
    if not names.isdisjoint(scoring.cases):
        return scripts
    folders = [pattern for pattern in BENCHMARKS if pattern.endswith("/")]
    return matching(folders, scripts) if seen - matching(folders, seen) else set()


def _measuring_files(project: Project, used: set[str], scripts: set[str], scoring: Scoring) -> set[str]:
    """The files that work out a printed score, unless they are the whole program."""
    if scoring.is_value:
        names = {path: posixpath.splitext(posixpath.basename(path))[0] for path in used - scripts}
        measures = {path for path, name in names.items() if MEASURE_NAME.search(name)}
        # The script prints the number, however much of the work it also does.
        return measures | scripts if names.keys() - measures else measures
    if not scoring.figures:
        return set()
    compiled = {path for path in used if not path.endswith((".py", ".h", ".hpp", ".txt", ".toml", "akefile"))}
    clocks = {path for path in compiled if _READS_CLOCK.search(project.text(path))}
    return clocks if compiled - clocks else set()


def _benchmark_patterns(project: Project, work: Collection[str], programs: Collection[str]) -> list[str]:
    """The usual places of benchmarks, less those where this project keeps the code to speed up."""
    if set(work) - matching(BENCHMARKS, work) - set(programs):
        # The code to speed up lies elsewhere. A benchmark folder then stays editable only if it holds a
        # script that does the work itself, or if the user is in it, as in benchmarks/raytrace/.
        return [pattern for pattern in BENCHMARKS if not matching([pattern], [*programs, project.folder])]
    return [pattern for pattern in BENCHMARKS if not matching([pattern], [*work, f"{project.folder}/_"])]
