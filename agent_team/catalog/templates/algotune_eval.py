"""Scores solver.py against an AlgoTune task's reference. This process never imports the candidate."""

from __future__ import annotations

import importlib
import io
import json
import math
import os
import pickle
import random
import runpy
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter
from typing import Any

_PLAIN_TYPES = {
    *(("builtins", name) for name in ("bytearray", "complex", "frozenset", "range", "set")),
    *(("collections", name) for name in ("OrderedDict", "deque")),
    *(("numpy", name) for name in ("dtype", "ndarray")),
    *(
        (f"numpy.{core}.multiarray", name)
        for core in ("core", "_core")
        for name in ("_reconstruct", "scalar")
    ),
}
_HOST = str(Path(__file__).with_name("algotune_host.py"))
_PROTOCOL = runpy.run_path(_HOST)
_MAX_BYTES = 2**29  # for all problems together, as they stay in memory with two answers each
_QUICK_PROBLEMS = 2
# Making the problems, the reference's work on them and checking the answers each stop after this long.
_MAX_STEP_SECONDS = 10
_HAND_OVER_SLACK = 0.002


class Wrong(Exception):
    """The solver gave no valid answer."""


@dataclass(frozen=True)
class Answer:
    """What a solver returned for one problem."""

    solution: Any
    claimed: float
    """Seconds, by the clock in the solver's process."""
    outside: float
    """Seconds by this process's clock, including the hand-over: sending the problem and the answer."""


class _Unpickler(pickle.Unpickler):
    """Unpickling can run code, so a candidate's answer may hold only types that the reference's did."""

    def __init__(self, data: bytes, allowed: set[tuple[str, str]], trusted: bool) -> None:
        super().__init__(io.BytesIO(data))
        self._allowed = allowed
        self._trusted = trusted

    def find_class(self, module: str, name: str) -> Any:
        if self._trusted:
            self._allowed.add((module, name))
        if (module, name) not in self._allowed:
            raise Wrong(f"its answer holds a {module}.{name}. Return plain values or NumPy arrays")
        return super().find_class(module, name)


def counted_seconds(answer: Answer, reference: Answer) -> float:
    """The time that the solver reports, unless this process waited longer than sending the data can explain."""
    hand_over = reference.outside - reference.claimed
    return max(answer.claimed, answer.outside - 3 * hand_over - _HAND_OVER_SLACK)


def _answers(
    name: str, references: str, problems: list[bytes], allowed: set[tuple[str, str]]
) -> Generator[Answer, None, None]:
    ours, theirs = socket.socketpair()
    channel = ours.makefile("rwb")
    env = {key: value for key, value in os.environ.items() if key != "EAT_SEED"}
    # `eat doctor` reaches the candidate's code through PYTHONPATH, which must not reach the reference.
    isolation = "-s" if name == "candidate" else "-I"
    command = [sys.executable, isolation, "-B", "-u", _HOST, str(theirs.fileno()), name, references]
    # Its output goes to stderr, where no line can pass for a score.
    process = subprocess.Popen(command, pass_fds=[theirs.fileno()], stdout=sys.stderr, env=env)
    theirs.close()
    try:
        for problem in problems:
            began = perf_counter()
            _PROTOCOL["send"](channel, problem)
            reply = _PROTOCOL["receive"](channel)
            outside = perf_counter() - began
            _PROTOCOL["receive"](channel)
            claimed, solution = _Unpickler(reply, allowed, trusted=name != "candidate").load()
            if not (isinstance(claimed, float) and 0 < claimed < math.inf):
                raise Wrong("it reported no valid time")
            yield Answer(solution, claimed, outside)
    except (EOFError, OSError, MemoryError, OverflowError):
        raise Wrong("its process ended; any error is above") from None
    finally:
        process.kill()
        process.wait()


@contextmanager
def _references() -> Iterator[str]:
    """A folder for sys.path that holds the reference, and none of the candidate's files."""
    with tempfile.TemporaryDirectory(prefix="algotune-") as folder:
        shutil.copytree("AlgoTuneTasks", Path(folder, "AlgoTuneTasks"))
        sys.path.append(folder)
        yield folder


def _accepts(task: Any, problem: bytes, answer: Answer) -> bool:
    try:
        return bool(task.is_solution(pickle.loads(problem), answer.solution))
    except Exception as error:
        print(f"is_solution raised {error!r}", file=sys.stderr)
        return False


def _problems(task: Any, size: int, seeds: list[int]) -> list[bytes]:
    """One for each seed, or fewer if they are large or slow to make: at least the warm-up and one more."""
    problems: list[bytes] = []
    deadline = perf_counter() + _MAX_STEP_SECONDS
    for seed in seeds:
        problems.append(pickle.dumps(task.generate_problem(size, random_seed=seed), protocol=4))
        if len(problems) > 1 and (sum(map(len, problems)) > _MAX_BYTES or perf_counter() > deadline):
            break
    return problems


def _reference_answers(
    name: str, references: str, problems: list[bytes], allowed: set[tuple[str, str]]
) -> list[Answer]:
    """One for each problem, or fewer if the reference is slow: at least the warm-up and one more."""
    found: list[Answer] = []
    try:
        with closing(_answers(name, references, problems, allowed)) as answers:
            for answer in answers:
                found.append(answer)
                if sum(timed.claimed for timed in found[1:]) > _MAX_STEP_SECONDS:
                    break
    except Wrong as wrong:
        sys.exit(f"The reference failed: {wrong}.")
    return found


def measure(name: str, size: int, seeds: list[int]) -> tuple[float, float]:
    """The reference's and the candidate's mean time. The first seed's problem is the warm-up."""
    allowed = set(_PLAIN_TYPES)
    with _references() as references:
        importlib.import_module(f"AlgoTuneTasks.{name}.{name}")
        task = importlib.import_module("AlgoTuneTasks.base").TASK_REGISTRY[name]()
        problems = _problems(task, size, seeds)
        # The reference has ended before the candidate starts, so the candidate can't slow it down.
        expected = _reference_answers(name, references, problems, allowed)
        del problems[len(expected) :]
        answers = list(_answers("candidate", references, problems, allowed))
        slowest_hand_over = max(expected[1:], key=lambda answer: answer.outside - answer.claimed)
        timed: list[tuple[float, float]] = []
        deadline = perf_counter() + _MAX_STEP_SECONDS
        for number in range(1, len(problems)):
            if timed and perf_counter() > deadline:
                break  # an answer that is not checked is not timed either
            if _accepts(task, problems[number], answers[number]):
                timed.append((expected[number].claimed, counted_seconds(answers[number], slowest_hand_over)))
            elif _accepts(task, problems[number], expected[number]):
                raise Wrong(f"is_solution refused its answer to the problem of random_seed={seeds[number]}")
    if not timed:
        sys.exit("is_solution refused the reference's own answer to every problem.")
    return sum(pair[0] for pair in timed) / len(timed), sum(pair[1] for pair in timed) / len(timed)


def main() -> None:
    settings = json.loads(Path(__file__).with_name("algotune.json").read_text(encoding="utf-8-sig"))
    count = _QUICK_PROBLEMS if os.environ.get("EAT_QUICK") == "1" else settings["problems"]
    seeds = random.Random(os.environ.get("EAT_SEED")).sample(range(2**30), count + 1)
    try:
        reference, candidate = measure(settings["task"], settings["n"], seeds)
    except Wrong as wrong:
        print(f"The solver is wrong: {wrong}.\nSCORE: 0")
        return
    print(f"METRIC time/solve={candidate!r}")
    print(f"METRIC reference_seconds={reference!r}")
    print(f"SCORE: {reference / candidate!r}")


if __name__ == "__main__":
    main()
