"""Scores a kernel: the geometric mean, over the workloads, of its work per second."""

from __future__ import annotations

import argparse
import os
import random
import secrets
import signal
import sys
import traceback
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from .arrays import open_arrays
from .errors import BadProblem, Rejected, Unmeasured
from .loop import run_plainly
from .problem import Problem
from .scoring import Scoring, Settings, printable

_TASK = Path(__file__).parent.parent
# The reference's idle threads would otherwise spin on the cores that the candidate is timed on.
_NO_SPINNING = {"OMP_WAIT_POLICY": "passive", "KMP_BLOCKTIME": "0", "OPENBLAS_THREAD_TIMEOUT": "4"}


def main(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="eat/eval.sh", description=__doc__)
    parser.add_argument("--problem", type=Path, default=_TASK / "problem.py", metavar="FILE")
    parser.add_argument("--device", choices=["cpu", "cuda"], help="cuda means ROCm too")
    parser.add_argument("--only", action="append", metavar="WORKLOAD", help="repeatable; gives no score")
    parser.add_argument("--loop", action="store_true", help="only call the kernel many times, for a profiler")
    options = parser.parse_args(argv)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    try:
        _evaluate(options)
    except Rejected as error:
        print(f"Rejected: {printable(str(error))}\nSCORE: 0")
    except (BadProblem, Unmeasured) as error:
        print(printable(str(error)), file=sys.stderr)
        return 2 if isinstance(error, BadProblem) else 75
    except ModuleNotFoundError as error:
        print(
            f"{sys.executable} has no module {error.name}. Install it in a virtual environment, such as .venv: "
            "the judge ignores PYTHONPATH, `pip install --user` and the files outside eat/.",
            file=sys.stderr,
        )
        return 2
    except Exception as error:
        traceback.print_exc()
        print("The judge failed, for the reason above. The candidate has no score.", file=sys.stderr)
        return 75 if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError" else 2
    return 0


def read_settings(env: Mapping[str, str]) -> Settings:
    seed = env.get("EAT_SEED", "").strip()
    if seed and not (seed.isascii() and seed.isdigit()):
        raise BadProblem(f"EAT_SEED is {seed!r}, and must be a whole number, 0 or above.")
    quick = env.get("EAT_QUICK", "") not in ("", "0")
    # The problem is pinned, so it is checked by hand, by doctor and at a launch, and not in every iteration.
    checks_problem = not quick and env.get("EAT_ITER", "0") == "0"
    return Settings(int(seed) if seed else secrets.randbits(31), quick, checks_problem, dict(env))


def chosen_workloads(names: Sequence[str], only: Sequence[str], cases: str) -> list[str]:
    """`only` holds names. `cases` is EAT_CASES: patterns, with commas between them."""
    if only:
        unknown = [name for name in only if name not in names]
        chosen = list(dict.fromkeys(only))
    else:
        patterns = [cases] if cases in names else list(filter(None, map(str.strip, cases.split(","))))
        matches = {
            pattern: [name for name in names if name == pattern or fnmatchcase(name, pattern)]
            for pattern in patterns or ["*"]
        }
        unknown = [pattern for pattern, found in matches.items() if not found]
        chosen = [name for name in names if any(name in found for found in matches.values())]
    if unknown:
        raise BadProblem(f"There is no workload {unknown[0]}. There are: {', '.join(names)}.")
    return chosen


def _evaluate(options: argparse.Namespace) -> None:
    settings = read_settings(os.environ)
    if not options.loop:
        os.environ.update(_NO_SPINNING)
    sys.path.append(str(_TASK))
    problem = Problem(options.problem, guarded=not options.loop)
    arrays = open_arrays(problem.library, options.device or _usual_device(problem))
    # Both sides of a pair get the same sizes, if `workloads` draws any.
    random.seed(settings.seed)
    arrays.seed_globally(settings.seed)
    every = problem.workloads(arrays.device)
    random.seed()
    names = chosen_workloads(list(every), options.only or (), os.environ.get("EAT_CASES", ""))
    workloads = {name: every[name] for name in names}
    if options.loop:
        run_plainly(problem, arrays, workloads, settings.seed)
        return
    arrays.use_full_precision()
    score = Scoring(problem, arrays, workloads, settings).score()
    print(f"geometric mean: {score:.6g}")
    if not options.only:
        print(f"SCORE: {score:.6g}")


def _usual_device(problem: Problem) -> str:
    """Under EAT the lease decides, so that the eval never falls back to the CPU when a GPU fails."""
    if problem.library == "numpy" or "EAT_GPUS" not in os.environ:
        return "auto"
    return "cuda" if os.environ["EAT_GPUS"].strip() else "cpu"
