"""The score curve: where the run stood after each iteration, and what it had spent by then."""

from typing import Literal

from pydantic import BaseModel

from agent_team.journal import events as e
from agent_team.journal.history import History

Kind = Literal["baseline", "iteration", "contest", "demotion"]


class Point(BaseModel):
    """Where the run stood after one decision of the referee."""

    iteration: int
    kind: Kind
    """A baseline opens the curve, and opens it anew when the task or the device has changed. A contest is one
    that was won between iterations, such as the head's at the end."""
    epoch: int
    score: float | None
    best_score: float
    promoted: bool
    cost_usd: float
    spent_usd: float
    seconds: float
    best_commit: str
    roles: list[str]
    diagnosis: str
    metrics: dict[str, float] = {}
    """The metrics of the best commit."""


def point_after(event: e.AnyEvent, history: History) -> Point | None:
    """The point that an event adds, given the history that already includes it."""
    iteration = None
    kind: Kind
    match event:
        case e.Advanced(loop=""):
            iteration = history.iterations[event.n]
            kind = "iteration"
            score = iteration.score(history.sign)
        case e.TaskPinned():
            kind = "baseline"
            score = event.baseline_score
        case e.Challenged() if event.best_commit:
            kind = "contest"
            score = event.verdict.score
        case e.Demoted():
            kind = "demotion"
            score = None
        case _:
            return None
    judged = (it.n for it in reversed(history.iterations.values()) if it.advanced)
    n = iteration.n if iteration else next(judged, history.launch.settings.first_iteration - 1)
    return Point(
        iteration=n,
        kind=kind,
        epoch=history.epoch,
        score=score,
        metrics=history.best_metrics,
        best_score=history.best_score,
        promoted=kind == "contest" or bool(iteration and iteration.promoted),
        cost_usd=round(history.ledger.spent(str(n)), 6) if iteration else 0,
        spent_usd=round(history.ledger.spent(), 6),
        seconds=round(event.at - history.run.at, 3),
        best_commit=history.best_commit,
        roles=list(iteration.roles) if iteration else [],
        diagnosis=iteration.team.reflection if iteration and iteration.team else "",
    )


def relative_gain(baseline: float | None, score: float | None, sign: int) -> float | None:
    """Positive when the score is better. A baseline of 0 gives no fraction."""
    return sign * (score - baseline) / abs(baseline) if baseline and score is not None else None
