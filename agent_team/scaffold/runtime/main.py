"""Scores the checkout: runs the benchmark once, and prints 0 unless its results are right."""

from __future__ import annotations

import json
import math
import os
import pkgutil
import shlex
import shutil
import sys
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path

from .benchmark import Measured, Mode, measure, metric_name, pick
from .commands import environment, shell
from .original import Original, Unmeasurable, prebuild
from .outside_clock import overstatement
from .results import count_passed, digest, first_difference
from .settings import Clocks, Failed, Settings

_COULD_NOT_MEASURE = 75
_NOTABLE_GAIN = 1.1
_FASTEST = 1e-11  # seconds; a harness prints 0 for a loop that the compiler has removed


def speed_up(before: Mapping[str, float], after: Mapping[str, float], cases: Iterable[str]) -> float:
    """The geometric mean over the cases."""
    logs = [math.log(max(before[name], _FASTEST) / max(after[name], _FASTEST)) for name in cases]
    return math.exp(sum(logs) / len(logs))


def modules(task: Settings, root: Path) -> set[str]:
    sys.path_importer_cache.clear()
    return {module.name for module in pkgutil.iter_modules([str(root / f) for f in task["import_folders"]])}


def _scratch_copy(task: Settings, root: Path, cleanup: ExitStack) -> Path:
    """EAT puts its own checkout back after each eval. Nobody does that for one that is run by hand."""
    copy = Path(cleanup.enter_context(tempfile.TemporaryDirectory())).resolve() / "copy"
    left_out = {root / path for path in [".git", "eat/log", *task["link"]]}
    shutil.copytree(
        root, copy, True, lambda at, names: [name for name in names if Path(at, name) in left_out]
    )
    for path in task["link"]:
        (copy / path).symlink_to(root / path)
    return copy


class Evaluation:
    """One run of the eval, as its variables ask for it."""

    def __init__(self, task: Settings, root: Path, cleanup: ExitStack) -> None:
        self.task = task
        self.root = root if os.environ.get("EAT_ROLE") == "eval" else _scratch_copy(task, root, cleanup)
        self.seed = int(os.environ.get("EAT_SEED") or int.from_bytes(os.urandom(3), "big"))
        self.env = environment(task, root, self.root, self.seed)
        self.original = Original(task, root, self.seed, cleanup)
        self.cases = list(task["cases"])
        globs = [glob for glob in os.environ.get("EAT_CASES", "").split(",") if glob.strip()]
        if globs and self.cases:
            self.cases = pick(task["cases"], globs)
            if not self.cases:
                names = ", ".join(map(metric_name, task["cases"]))
                raise Unmeasurable(f"No case matches EAT_CASES. The cases are: {names}")
        is_subset = task["has_other_cases"] or len(self.cases) < len(task["cases"])
        quick = os.environ.get("EAT_QUICK") == "1"
        probed = bool(os.environ.get("EAT_PROBE"))
        self.mode = Mode(quick, self.cases if is_subset else (), averaged=probed)
        self.is_full = not (quick or globs or probed)

    def score(self) -> float:
        task = self.task
        must_check = self.is_full and os.environ.get("EAT_CHECKED") != "1"
        self._check_code()
        measured = self._measure_rightly()
        if missing := [name for name in self.cases if name not in measured.times]:
            raise Failed(f"The benchmark reported no time for {', '.join(missing[:10])}.")
        if task["check"] and (must_check or (self.is_full and task["check_every_run"])):
            checked = shell(task["check"], self.root / task["folder"], self.env)
            if count_passed(checked.text) < task["tests"]:
                raise Failed(f"The check passed fewer than the original's {task['tests']} tests.")
        elif task["check"] and not self.is_full:
            print("This is not a full run, so the check was skipped.")
        factor = self._overstatement(measured, task["clocks"]) if task["clocks"] and self.is_full else 1
        times = {name: measured.times[name] * factor for name in self.cases}
        for name, seconds in times.items():
            print(f"METRIC time/{metric_name(name)}={seconds:.6g}")
        for name, value in measured.values.items():
            print(f"METRIC {name}={value:.12g}")
        if not times:
            return measured.values[next(iter(task["figures"]))]
        return speed_up(task["cases"], times, self.cases)

    def _check_code(self) -> None:
        if added := modules(self.task, self.root).difference(self.task["modules"]):
            own = [folder for folder in sys.path if folder.startswith((sys.prefix, sys.base_prefix))]
            if hidden := added & {module.name for module in pkgutil.iter_modules(own)}:
                raise Failed(f"A new module hides one of Python's: {', '.join(sorted(hidden))}. Rename it.")
        if self.task["pinned"]:  # in the user's Python, whose syntax may be newer
            script = shlex.quote(str(Path(__file__).with_name("pinned.py")))
            shell(f"python3 -I {script}", self.root, self.env)
        for name, blocks in self.task["kept"].items():
            file = self.root / name
            text = file.read_text(errors="replace") if file.is_file() else ""
            if not all(block in text for block in blocks):
                raise Failed(f"The tests inside {name} must stay as they are. Add new ones in a new module.")

    def _measure_rightly(self) -> Measured:
        """Run the candidate, and the original too unless the candidate's output is known to be right."""
        task = self.task
        key = f"{self.seed if task['seeded'] else 'any'}:"
        known = os.environ.get("EAT_KNOWN", "").split()
        if task["known"]:
            known.append(key + task["known"])
        has_known = any(token.startswith(key) for token in known)
        if not task["compare"] or not (has_known or self.is_full):
            return measure(task, self.root, self.env, self.mode)
        # If the original has to run anyway, it runs first, before the candidate's code can affect it.
        expected = None if has_known else self.original.run(self.mode)
        measured = measure(task, self.root, self.env, self.mode)
        token = key + digest(measured.results)
        if token not in known:
            expected = expected or self.original.run(self.mode)
            if difference := first_difference(expected.results, measured.results, task["tolerance"]):
                raise Failed(difference)
            if self.is_full:
                print(*{f"KNOWN {token}", f"KNOWN {key}{digest(expected.results)}"}, sep="\n")
        return measured

    def _overstatement(self, measured: Measured, recorded: Clocks) -> float:
        calibrates = self.task["reader"] not in ("", "pytest_durations")
        if speed_up(self.task["cases"], measured.times, self.cases) < _NOTABLE_GAIN:
            return 1
        if overstatement(measured.clocks, recorded, calibrates=calibrates) == 1:
            return 1
        # The machine may only be busier than it was for `eat init`, so look again, side by side.
        factors = []
        for again in (False, True):
            before = self.original.run(self.mode)
            now = measure(self.task, self.root, self.env, self.mode) if again else measured
            gain = speed_up(before.times, measured.times, self.cases)
            factors.append(min(gain, overstatement(now.clocks, before.clocks, calibrates=calibrates)))
            if factors[-1] <= 1:
                return 1
        print(
            f"The outside clock does not bear out the reported time: the command took "
            f"{now.clocks['wall']:.3g} s, and the original {before.clocks['wall']:.3g} s. Time that moves "
            f"out of the timed part still counts, so the times were multiplied by {min(factors):.3g}."
        )
        return min(factors)


def main(root: Path) -> None:
    task: Settings = json.loads((root / "eat" / "measure.json").read_bytes())
    try:
        if sys.argv[1:] == ["prebuild"]:
            prebuild(task, root)
            return
        with ExitStack() as cleanup:
            score = Evaluation(task, root, cleanup).score()
    except (Failed, Unmeasurable) as error:
        # The "|" keeps a line that the candidate printed from being read as a score or a metric.
        print(*(f"| {line}" for line in str(error).splitlines()), sep="\n")
        if isinstance(error, Unmeasurable) or sys.argv[1:]:
            sys.exit(_COULD_NOT_MEASURE)
        score = 0
    print(f"SCORE: {score:.12g}" if not task["cases"] else f"SCORE: {score:.5g}")
