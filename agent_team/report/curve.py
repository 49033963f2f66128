"""The score curve: where the run stood after each iteration, and what it had spent by then."""

from typing import Literal

from pydantic import BaseModel

from agent_team.journal import events as e
from agent_team.journal.history import History


class Point(BaseModel):
    iteration: int
    kind: Literal["baseline", "iteration"]
    """A baseline opens the curve, and opens it anew when the task or the device has changed."""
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


def point_after(event: e.AnyEvent, history: History) -> Point | None:
    """The point that an event adds, given the history that already includes it."""
    if isinstance(event, e.TaskPinned):
        judged = (it.n for it in reversed(history.iterations.values()) if it.advanced)
        n, iteration = next(judged, history.launch.settings.first_iteration - 1), None
    elif isinstance(event, e.Advanced) and not event.loop:
        n, iteration = event.n, history.iterations[event.n]
    else:
        return None
    return Point(
        iteration=n,
        kind="iteration" if iteration else "baseline",
        epoch=history.epoch,
        score=iteration.score(history.sign) if iteration else history.pinned.baseline_score,
        best_score=history.best_score,
        promoted=bool(iteration and iteration.promoted),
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
