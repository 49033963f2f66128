"""Where a run stands, as data: the keys of `eat status --json`."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel

from agent_team.journal.events import Demoted, State
from agent_team.journal.heldout import read_heldout
from agent_team.journal.history import History
from agent_team.journal.progress import Iteration
from agent_team.journal.spending import Spending, spending
from agent_team.referee.standing import (
    alerts,
    current_verification,
    metric_changes,
    metric_values,
    objection,
    shown_gain,
)
from agent_team.referee.stats.effect import Effect
from agent_team.units import digits_for, show_score

GOING = ("running", "paused", "waiting")
EXACT_REMARK = "the eval ignores EAT_SEED and repeats exactly, so this holds for that one input"


class IterationStatus(BaseModel):
    """One iteration of the run's own loop."""

    n: int
    roles: list[str]
    score: float | None
    promoted: bool
    cost_usd: float
    finished: bool
    outdated: bool
    """Scored under an earlier version of the task."""
    flagged: list[str]
    """Files that the eval calls, and that the promotion changed."""
    restored: list[str]
    suspicious: float | None = None
    """How many times better the promotion was, if that looks too good."""
    demoted: bool = False
    """Its promotion proved wrong later, and was taken back."""
    failed: bool = False
    """Every agent in it failed."""
    counted: bool = True
    """Whether it counts toward `--iterations`: not if it failed, or was stopped before any work."""

    @property
    def result(self) -> str:
        if not self.counted:
            return "failed" if self.failed else "stopped"
        if self.promoted:
            return "demoted" if self.demoted else "promoted"
        return "no gain" if self.finished else "under way"


class Gain(BaseModel):
    """In score units, positive when the best is better. `low` and `high` bound a 95% interval."""

    pairs: int
    baseline_score: float
    best_score: float
    gain: float
    low: float | None
    high: float | None
    from_nothing: bool
    """The baseline is incorrect, so the gain is the size of the best's score."""
    sign: int = 1
    """1 if higher is better, -1 if lower is."""
    exact: bool = False
    """Every pair was the same whatever its seed, so there is no interval."""

    @property
    def effect(self) -> Effect:
        return Effect(self.baseline_score, self.best_score, self.sign, self.low, self.high)

    def interval(self, digits: int) -> str | None:
        """The 95% interval of the gain, in words. After a start from nothing, that of the best's score."""
        if self.low is None or self.high is None or not self.from_nothing:
            return self.effect.show_interval()
        side = 1 if self.best_score * self.gain > 0 else -1
        return " to ".join(show_score(end, digits) for end in sorted((side * self.low, side * self.high)))

    @property
    def why_no_interval(self) -> str:
        return EXACT_REMARK if self.exact else "too few for an interval"

    @property
    def doubtful(self) -> bool:
        return not self.from_nothing and self.low is not None and self.low <= 0


class MetricStatus(BaseModel):
    """One metric's values. None stands for one that the eval did not print."""

    baseline: float | None
    best: float | None


class HeldOutStatus(BaseModel):
    """The scores of the eval that agents never see."""

    baseline_score: float | None
    best_score: float | None
    warning: str | None


class GuidanceStatus(BaseModel):
    """One member of an ensemble. `outings` counts its races."""

    id: str
    parent: str | None
    elo: float
    outings: int


class Status(BaseModel):
    """A run at one moment. docs/running.md explains each key."""

    state: State
    reason: str
    until: float | None
    run_id: str
    pid: int | None
    iteration: int
    max_iterations: int
    budget_usd: float
    spent_usd: float
    estimated_usd: float
    api_equivalent: bool
    cap: str
    isolated: bool
    direction: str
    baseline_score: float | None
    best_score: float | None
    best_commit: str | None
    verified: Gain | None
    heldout: HeldOutStatus | None
    diagnosis: str
    working: list[str]
    queue: dict[str, list[str]]
    warnings: list[str]
    iterations: list[IterationStatus]
    guidance: list[GuidanceStatus]
    """The members of the run's own ensemble, oldest first."""
    name: str = ""
    best_branch: str = ""
    baseline_commit: str | None = None
    head_moved: bool = False
    """Whether the user's HEAD has left the run's start."""
    metrics: dict[str, MetricStatus] = {}
    metric_changes: dict[str, str] = {}
    """In words, with the interval where the change is verified."""
    spending: Spending = Spending()
    objection: str = ""
    """Why `eat apply` and `eat ship` would refuse the best."""

    @property
    def progress(self) -> str:
        """The latest iteration's number, and the last one's."""
        earlier = sum(it.counted for it in self.iterations if it.n != self.iteration)
        is_counted = all(it.counted for it in self.iterations if it.n == self.iteration)
        to_come = self.max_iterations - earlier - (1 if self.iteration and is_counted else 0)
        return f"{self.iteration} of {self.iteration + max(0, to_come)}"

    @property
    def gain(self) -> Effect | None:
        """From the baseline to the best."""
        if self.baseline_score is None or self.best_score is None:
            return None
        return Effect(self.baseline_score, self.best_score, 1 if self.direction == "maximize" else -1)

    @property
    def bests(self) -> list[float | None]:
        promoted = (it.score for it in self.iterations if it.promoted and not it.outdated)
        return [self.baseline_score, *promoted, self.best_score]


def status_of(history: History, *, alive: bool, with_heldout: bool = True) -> Status:
    """The status of a run, from its history alone. Nothing is changed."""
    launch = history.launch
    ledger = history.ledger
    population = history.population
    state = history.state.state
    reason = history.state.reason
    if state in GOING and not alive:
        state = "interrupted"
        reason = f"the harness died; `{history.run.command('resume')}` goes on"
    going = state in GOING
    # Count the requests that a dead harness left open at the amount that the next launch will book.
    unsettled_usd = 0 if alive else ledger.reserved("")
    spent = spending(history)
    iterations = [it for it in history.iterations.values() if it.team or it.finished]
    latest = history.last if going else next(reversed(iterations), None)
    heldout = _heldout(history) if with_heldout and history.epoch else None
    gain = shown_gain(history) if history.epoch else None
    warnings = [
        *history.warnings,
        *alerts(history),
        *([heldout.warning] if heldout and heldout.warning else []),
    ]
    demoted = {demotion.name for demotion in history.all_of(Demoted)}
    return Status(
        state=state,
        reason=reason,
        until=history.state.until if going else None,
        run_id=history.run.run_id,
        name=history.run.name,
        pid=launch.pid if going and not launch.room else None,
        iteration=latest.n if latest else 0,
        max_iterations=launch.settings.iterations,
        budget_usd=launch.settings.budget_usd,
        spent_usd=round(ledger.spent() + unsettled_usd, 6),
        estimated_usd=round(ledger.estimated_usd + unsettled_usd, 6),
        spending=replace(spent, other=spent.other + unsettled_usd),
        api_equivalent=launch.subscription,
        cap="hard" if launch.gateway and not ledger.unmetered else "best-effort",
        isolated=launch.isolated,
        direction=launch.direction,
        baseline_score=gain.old if gain else None,
        best_score=gain.new if gain else None,
        baseline_commit=history.pinned.baseline_commit if history.epoch else None,
        best_commit=history.best_commit or None,
        best_branch=history.run.best_branch,
        verified=gain_of(history),
        metrics={
            name: MetricStatus(baseline=baseline, best=best)
            for name, (baseline, best) in metric_values(history).items()
        },
        metric_changes={name: change.describe_change() for name, change in metric_changes(history).items()},
        objection=objection(history) if history.epoch else "",
        heldout=heldout,
        diagnosis=iterations[-1].team.reflection if iterations and iterations[-1].team else "",
        working=list(history.working) if going else [],
        queue={path: list(behind) for path, behind in history.queue.items()} if going else {},
        warnings=list(dict.fromkeys(warnings)),
        iterations=[_iteration_status(history, it, demoted, alive) for it in iterations],
        guidance=[
            GuidanceStatus(
                id=name,
                parent=guidance.parent,
                elo=population.ratings[name],
                outings=len(population.matches.get(name, ())),
            )
            for name, guidance in population.guidances.items()
        ],
    )


def _iteration_status(
    history: History, iteration: Iteration, demoted: Collection[str], alive: bool
) -> IterationStatus:
    path = str(iteration.n)
    open_usd = 0 if alive else history.ledger.reserved(path)
    advanced = iteration.advanced
    finished = iteration.finished
    return IterationStatus(
        n=iteration.n,
        roles=list(iteration.roles),
        score=iteration.score(history.sign),
        promoted=bool(iteration.promoted),
        cost_usd=round(history.ledger.spent(path) + open_usd, 6),
        finished=bool(finished),
        outdated=iteration.epoch != history.epoch,
        flagged=list(advanced.flagged) if advanced else [],
        restored=sorted({path for result in iteration.results.values() for path in result.restored}),
        suspicious=advanced.suspicious if advanced else None,
        demoted=bool(iteration.promoted and iteration.promoted.line in demoted),
        failed=bool(finished and finished.failure),
        counted=not (finished and (finished.failure or finished.idle)),
    )


def _heldout(history: History) -> HeldOutStatus | None:
    results = read_heldout(Path(history.launch.work))
    latest = {r.commit: r for r in results if (r.epoch, r.version) == (history.epoch, results[-1].version)}
    baseline = latest.get(history.pinned.baseline_commit)
    best = latest.get(history.best_commit)
    if not baseline or not best:
        return None
    warning = None
    if best.score is None:
        warning = f"The held-out eval fails on the best commit: {best.failure}."
    elif history.has_gain and not history.counts(best.score) and baseline.score != 0:
        warning = "The held-out eval parts from the main score: it finds the best commit incorrect."
    elif history.has_gain and baseline.score is not None:
        main = _relative(history.pinned.baseline_score, history.best_score, history)
        held = _relative(baseline.score, best.score, history)
        if held <= 0 or (baseline.score and history.pinned.baseline_score and held < main / 2):
            warning = (
                f"The held-out eval parts from the main score: it went from {show_score(baseline.score)} to "
                f"{show_score(best.score)}, under half the main gain. The best may be overfitted."
            )
    return HeldOutStatus(baseline_score=baseline.score, best_score=best.score, warning=warning)


def _relative(before: float, after: float, history: History) -> float:
    if not history.counts(before):
        return float(history.counts(after))
    return history.sign * (after - before) / (abs(before) or 1)


def gain_of(history: History) -> Gain | None:
    """None until the present best is verified."""
    if not (verified := current_verification(history)):
        return None
    return Gain(
        pairs=len(verified.scores),
        baseline_score=verified.baseline_score,
        best_score=verified.best_score,
        gain=verified.gain,
        low=verified.low,
        high=verified.high,
        from_nothing=not history.counts(history.pinned.baseline_score),
        sign=history.sign,
        exact=verified.exact,
    )


def describe_gain(gain: Gain) -> str:
    digits = digits_for([gain.baseline_score, gain.best_score])
    best = show_score(gain.best_score, digits)
    if gain.from_nothing:
        text = f"from no valid solution to {best}"
    else:
        text = f"{show_score(gain.baseline_score, digits)} to {best}, a gain of {gain.effect.show()}"
    if not (interval := gain.interval(digits)):
        return f"{text} ({gain.pairs} fresh pair(s); {gain.why_no_interval})"
    doubt = "; NOT CONFIRMED, as the interval includes no gain" if gain.doubtful else ""
    return f"{text} (95% interval {interval}, {gain.pairs} fresh pairs){doubt}"
