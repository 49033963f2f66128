"""A whole run against a bare script, and whether every role's prompt opens the same way."""

import json
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path

from agent_team.testing.server import ModelRequest
from benchmarks.stage import EAT, Figure, Stage, busy_team, ratio, staged

_ITERATIONS = 10


def measure(folder: Path) -> Iterator[Figure]:
    for eval_seconds, rounds, words in ((0, 9, "an instant eval"), (1, 1, "an eval of 1 s")):
        pairs = [_pair(folder / f"{eval_seconds}-{n}", eval_seconds) for n in range(rounds)]
        ours, bare = (statistics.median(side) for side in zip(*(pair[:2] for pair in pairs), strict=True))
        yield ratio(f"10 iterations of 3 roles with {words}, against a bare script", ours, bare, 1.25)
    openings = pairs[-1][2]
    shown = f"{len(openings)} requests, {len(openings[0]):,} characters"
    yield Figure("different openings of role prompts", shown, len(set(openings)), 1, "")


def _pair(folder: Path, eval_seconds: float) -> tuple[float, float, list[str]]:
    """The seconds of a run and of the bare script, and how each request of the run's roles opened."""
    with (
        staged(folder / "eat", busy_team, eval_seconds) as run,
        staged(folder / "bare", busy_team, eval_seconds) as plain,
    ):
        ours = run.timed(*EAT, "run", f"--iterations={_ITERATIONS}", "--budget=1000")
        bare = plain.timed(sys.executable, Path(__file__).with_name("bare.py"), run.record, *_evals(run))
    if len(run.server.exchanges) != len(plain.server.exchanges):
        sys.exit("The bare script did not make the same requests as the run.")
    return (
        ours,
        bare,
        [_opening(request) for request, _ in run.server.exchanges if request.who != "supervisor"],
    )


def _evals(run: Stage) -> list[int]:
    """How many evals the run made outside its iterations, and in each."""
    counts = [0] * (1 + _ITERATIONS)
    for event in run.events():
        if event["type"] == "task_pinned":
            counts[0] += len(event["calibration"]["scores"])
        elif event["type"] == "verified":
            counts[0] += 2 * len(event["scores"])
        elif event["type"] == "judged":
            counts[event["n"]] += event["verdict"]["runs"]
    return counts


def _opening(request: ModelRequest) -> str:
    """What the API caches first: the tools, and the system prompt with the task and the rules."""
    return json.dumps([request.body["tools"], request.body["system"]])
