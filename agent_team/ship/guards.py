"""The task's guards, for comparisons whose old side is not the baseline that they were written for."""

from agent_team.journal.history import History
from agent_team.referee.standing import metric_values
from agent_team.referee.stats.guards import Guards, Metrics, matching
from agent_team.task.config.guards import Guard


def guards_against_best(guards: Guards, history: History) -> Guards:
    values = metric_values(history)
    start = {name: old for name, (old, _) in values.items() if old is not None}
    best = {name: new for name, (_, new) in values.items() if new is not None}
    if not history.counts(history.pinned.baseline_score):
        start = history.bests[1].metrics  # the first valid solution stands in for the baseline
    return with_room_left(guards, start, best)


def with_room_left(guards: Guards, start: Metrics, best: Metrics) -> Guards:
    """A metric that has used up part of its `max_increase` or `max_decrease` may move only by the rest."""
    tightened = dict(guards)
    positive = [name for name in best if best[name] > 0 and start.get(name, 0) > 0]
    for pattern, guard in guards.items():
        for name in matching(pattern, positive):
            ratio = best[name] / start[name]
            if guard.max_increase is not None and ratio > 1:
                _tighten(tightened, name, "max_increase", (1 + guard.max_increase) / ratio - 1)
            if guard.max_decrease is not None and ratio < 1:
                _tighten(tightened, name, "max_decrease", 1 - (1 - guard.max_decrease) / ratio)
    return tightened


def _tighten(guards: dict[str, Guard], name: str, setting: str, room: float) -> None:
    guard = guards.get(name) or Guard.model_construct()
    present = getattr(guard, setting)
    if present is None or room < present:
        guards[name] = guard.model_copy(update={setting: max(room, 0)})


def limits_only(guards: Guards) -> Guards:
    """Only the `max` and `min` guards. A start without a valid solution has no metrics to be relative to."""
    no_shares = {"max_increase": None, "max_decrease": None}
    return {pattern: guard.model_copy(update=no_shares) for pattern, guard in guards.items()}
