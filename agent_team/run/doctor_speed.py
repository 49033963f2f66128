"""The part of `eat doctor` that shows whether faster code would win."""

import json
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal

from agent_team.journal.events import Calibration
from agent_team.journal.ledger import BudgetScope
from agent_team.referee.ceiling import Slowed, judge_ceiling
from agent_team.referee.evaluator import Evaluator
from agent_team.referee.response import probe_response

Verdict = tuple[Literal["ok", "warn", "fail"], str]

_ABOUT_SPEED = re.compile(
    r"\b(fast(er)?|speed|latency|throughput|run.?time|wall.clock|per second)", re.IGNORECASE
)
_LARGE_GAIN = 0.1
_LONG_EVAL_SECONDS = 600
_SLOWABLE = re.compile(
    r"\.(py[xdi]?|[ch](pp|c|h|xx)?|cuh?|hip|rs|go|[cm]?[jt]sx?|(ba)?sh|rb|p[lm]|php|lua|java|kt|jl|awk)$"
)


def judge_noise(provable: float, pairs: int, *, seed_matters: bool) -> str:
    """A warning with its remedy, if only a large gain can be proven."""
    if provable <= _LARGE_GAIN:
        return ""
    cause = (
        "Make each run average over more data or seeds"
        if seed_matters
        else "Measure on a quiet machine, give the benchmark more work, or fix its seeds from EAT_SEED"
    )
    return (
        f"gains under about {provable:.0%} can't be proven in {pairs} pairs, so they would be paid for and not "
        f"promoted. {cause}; or allow more pairs with `max_repeats: {4 * pairs}`, which halves that figure."
    )


async def check_speed(
    evaluator: Evaluator, commit: str, calibration: Calibration, provable: float, budget: BudgetScope
) -> Verdict | None:
    """None if the score is not a measure of speed. `provable` is a share of the score."""
    task = evaluator.workspace.task
    repo = evaluator.workspace.repo
    files = repo.files(commit)

    def text(name: str) -> str:
        entry = files.get(f"{task.folder}/{name}")
        return repo.blob(entry.sha).decode(errors="replace") if entry else ""

    settings = _generated_settings(text("measure.json"))
    if settings and "cases" not in settings:
        return "warn", "not checked: this eval is from an earlier `eat init`. Run `eat init --force` again."
    has_times = any(name.startswith("time/") for name in calibration.metrics)
    is_speed = (
        bool(settings["cases"]) if settings else has_times or bool(_ABOUT_SPEED.search(text("task.md")))
    )
    # The kernel kit times the candidate's call and nothing else.
    if not is_speed or text("kit/__init__.py") or min(calibration.scores) <= 0:
        return None
    if calibration.usd or calibration.seconds > _LONG_EVAL_SECONDS:
        return (
            "warn",
            "not checked, as it takes up to three evals at a third of the speed, and one is costly or slow",
        )

    def is_settled(probe: Slowed) -> bool:
        return judge_ceiling(probe, provable)[0] == "ok" and (probe.responds or probe.waiting > probe.busy)

    probe = await probe_response(evaluator, commit, calibration, settings, budget, is_settled)
    if isinstance(probe, str):
        return "warn", f"not checked: {probe}"
    editable = [path for path in files if task.rules.may_edit(path)]
    is_within_reach = any(_SLOWABLE.search(path) for path in editable) and (
        sys.platform == "linux" or all(path.endswith(".py") for path in editable)
    )
    if not probe.seen and not (settings and is_within_reach):
        return "warn", "not checked: the editable code was never seen running, so it could not be slowed down"
    return judge_ceiling(probe, provable)


def _generated_settings(text: str) -> Mapping[str, Any]:
    with suppress(ValueError):
        settings = json.loads(text)
        if isinstance(settings, dict) and {"command", "compare", "search_paths"} <= settings.keys():
            return settings
    return {}
