"""What the harness knows about a run, computed from the journal and bounded however long the run is."""

import math
from collections import defaultdict
from dataclasses import dataclass

from agent_team.journal.events import Judged
from agent_team.journal.history import History
from agent_team.journal.progress import Iteration, Progress
from agent_team.referee.stats.effect import Effect

_RECENT_ROWS = 12
_OLDER_ROWS = 8
_ROLES = 16
_LINES = 8
_REFLECTIONS = 4


@dataclass(frozen=True)
class Row:
    """One iteration, or a stretch of older ones."""

    label: str
    team: tuple[str, ...]
    score: float | None
    best: float
    gain: str
    promotions: int
    usd: float
    outdated: bool


@dataclass
class RoleRecord:
    """What the roles of one name have cost and achieved."""

    name: str
    times: int = 0
    usd: float = 0
    promotions: int = 0
    cut_short: int = 0
    last: int = 0


@dataclass(frozen=True)
class Evidence:
    """The part of a loop's history that the supervisor is shown."""

    rows: list[Row]
    iterations_since_gain: int
    usd_since_gain: float
    last: Iteration | None
    earlier: list[Iteration]
    roles: list[RoleRecord]
    other_roles: list[RoleRecord]
    lines: list[Judged]


def gather(history: History, loop: Progress) -> Evidence:
    done = [iteration for iteration in loop.iterations.values() if iteration.finished]
    older = done[:-_RECENT_ROWS]
    recent = done[-_RECENT_ROWS:]
    step = max(1, math.ceil(len(older) / _OLDER_ROWS))
    stretches = [older[i : i + step] for i in range(0, len(older), step)] + [[it] for it in recent]
    last_gain = max((index for index, iteration in enumerate(done) if iteration.promoted), default=-1)
    dry = done[last_gain + 1 :]
    roles = role_records(history, loop)
    proven = sorted(roles, key=lambda role: -role.promotions)[: _ROLES // 2]
    shown = {role.name for role in proven}
    shown |= set([role.name for role in roles if role.name not in shown][: _ROLES - len(shown)])
    return Evidence(
        rows=[_row(history, stretch) for stretch in stretches],
        iterations_since_gain=len(dry),
        usd_since_gain=sum(history.ledger.spent(iteration.path) for iteration in dry),
        last=done[-1] if done else None,
        earlier=[iteration for iteration in done[-1 - _REFLECTIONS : -1] if iteration.team],
        roles=[role for role in roles if role.name in shown],
        other_roles=[role for role in roles if role.name not in shown],
        lines=open_lines(history, loop),
    )


def role_records(history: History, loop: Progress) -> list[RoleRecord]:
    """Every role ever used, the most recently used first."""
    records: dict[str, RoleRecord] = {}
    carried: defaultdict[int, set[str]] = defaultdict(set)
    for iteration in loop.iterations.values():
        for result in iteration.results.values():
            if result.role not in records:
                records[result.role] = RoleRecord(result.role)
            record = records[result.role]
            record.times += 1
            record.usd += history.ledger.spent(result.path)
            record.cut_short += result.reply.ending != "done"
            record.last = iteration.n
        # A gain too small to prove still moves `head`, so its roles share the credit for the next promotion.
        for judged in iteration.judged.values():
            if iteration.advanced and judged.candidate.commit == iteration.advanced.head:
                carried[iteration.epoch].update(judged.candidate.roles)
        if iteration.promoted:
            for name in carried.pop(iteration.epoch, set()).union(iteration.promoted.roles) & records.keys():
                records[name].promotions += 1
    return sorted(records.values(), key=lambda record: -record.last)


def _row(history: History, stretch: list[Iteration]) -> Row:
    first = stretch[0]
    last = stretch[-1]
    sign = history.sign
    scores = [score for it in stretch if it.epoch == last.epoch and (score := it.score(sign)) is not None]
    before = next(it.best_before for it in stretch if it.epoch == last.epoch)
    after = last.advanced.best_score if last.advanced else last.best_before
    return Row(
        label=str(first.n) if first is last else f"{first.n}-{last.n}",
        team=tuple(dict.fromkeys(role for iteration in stretch for role in iteration.roles)),
        score=max(scores, key=lambda score: sign * score, default=None),
        best=after,
        gain="none" if after == before else Effect(before, after, sign).show(),
        promotions=sum(bool(iteration.promoted) for iteration in stretch),
        usd=sum(history.ledger.spent(iteration.path) for iteration in stretch),
        outdated=last.epoch != history.epoch,
    )


def open_lines(history: History, loop: Progress) -> list[Judged]:
    """The newest unpromoted candidates, and the best-scoring ones."""
    epoch = history.epoch
    sign = history.sign
    lines = [
        judged
        for iteration in reversed(loop.iterations.values())
        if iteration.finished and iteration.epoch == epoch
        for judged in iteration.judged.values()
        if judged.verdict.outcome not in ("better", "repeat") and judged.candidate.commit != loop.head
    ]
    newest = lines[: _LINES // 2]
    rest = lines[_LINES // 2 :]
    scored = (judged for judged in rest if judged.verdict.score is not None)
    return newest + sorted(scored, key=lambda j: -sign * (j.verdict.score or 0))[: _LINES // 2]
