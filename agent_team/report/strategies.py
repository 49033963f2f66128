"""Repeated runs of several strategies, at equal budgets: each one's gain, its spread, and who is ahead."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, stdev, variance

from pydantic import BaseModel

from agent_team.referee.standing import objection, shown_gain
from agent_team.referee.stats.effect import one_sign
from agent_team.referee.stats.student import t_quantile
from agent_team.report.charts import Axis, Chart, Dot, Series, dollar_ticks, steps
from agent_team.report.compare import differences
from agent_team.report.run import Run
from agent_team.units import show_dollars, show_gain, show_score

MIN_REPEATS = 3
_TAIL = 0.025
_CURVE_POINTS = 20
_MAX_REPEATS_SUGGESTED = 50
_LARGE_GAIN = math.log(2)
_MAX_POWER = 50


class Figure(BaseModel):
    """A gain on the comparison's scale, where more is better, and in words."""

    value: float
    text: str


class RunResult(Figure):
    """One run's gain."""

    name: str
    spent_usd: float
    baseline_score: float
    best_score: float
    verified: bool


class AtSpend(BaseModel):
    """What a strategy's runs had promoted by the time that each had spent this much."""

    usd: float
    mean: Figure
    worst: Figure
    best: Figure


class StrategyResult(BaseModel):
    """All runs of one strategy."""

    strategy: str
    runs: list[RunResult]
    mean_spent_usd: float
    gain: Figure
    sd: float | None
    low: Figure | None
    high: Figure | None
    """With `low`, the 95% interval of the mean. None for a single run."""
    curve: list[AtSpend]

    @property
    def interval_text(self) -> str:
        return f"{self.low.text} to {self.high.text}" if self.low and self.high else "one run gives none"


class StrategyComparison(BaseModel):
    """What `eat compare` found."""

    budget_each_usd: float
    spent_usd: float
    scale: str
    """`log ratio` to the baseline, or `difference` from it where scores are zero or change their sign."""
    strategies: list[StrategyResult]
    winner: str | None
    """Set only if it is ahead of every other beyond the spread between runs."""
    conclusion: str
    doubts: list[str]


@dataclass(frozen=True)
class _Scale:
    sign: int
    side: int
    """The sign of all scores; 0 if they have no one sign."""
    as_factor: bool = False
    """All figures take one form, since +38% of a time saved, which is 1.6x, would mislead beside 2.2x."""

    def value(self, baseline: float, score: float) -> float:
        return self.sign * (self.side * math.log(score / baseline) if self.side else score - baseline)

    def figure(self, value: float) -> Figure:
        if not self.side:
            return Figure(value=value, text=f"{'+' if value >= 0 else ''}{show_score(value, 4)}")
        power = max(min(value, _MAX_POWER), -_MAX_POWER)
        if self.as_factor:
            factor = math.exp(power)
            return Figure(value=value, text=f"{factor:.2f}x" if 0.1 <= factor < 100 else f"{factor:.3g}x")
        growing = self.sign * self.side  # 1 if a better score is further from zero
        return Figure(value=value, text=show_gain(growing * math.expm1(growing * power)))


def _scale_for(runs: Sequence[Run]) -> _Scale:
    gains = [shown_gain(run.history) for run in runs]
    scores = [point.best_score for run in runs for point in run.curve]
    scores += [score for gain in gains for score in (gain.old, gain.new)]
    side = int(math.copysign(1, scores[0])) if one_sign(scores) else 0
    scale = _Scale(runs[0].history.sign, side)
    return replace(scale, as_factor=any(scale.value(gain.old, gain.new) > _LARGE_GAIN for gain in gains))


def _loses_to_no_solution(run: Run) -> bool:
    """Whether the best would rank below the baseline only because an invalid baseline is recorded as 0."""
    history = run.history
    return not history.counts(history.pinned.baseline_score) and history.sign * history.best_score < 0


def compare_strategies(runs: Mapping[str, Sequence[Run]], budget_each: float) -> StrategyComparison:
    every = [run for own in runs.values() for run in own]
    scale = _scale_for(every)
    results = [_strategy_result(name, own, scale, budget_each) for name, own in runs.items()]
    doubts = differences(every)
    winner, conclusion = conclude({one.strategy: [run.value for run in one.runs] for one in results})
    if any(map(_loses_to_no_solution, every)):
        doubts.append("The task starts with no valid solution, so read each run's score, and not its gain.")
    if doubts:
        winner = None
        conclusion = "The runs are not comparable, so no strategy is ranked first."
    for run in every:
        doubts += _doubts(run, budget_each)
    return StrategyComparison(
        budget_each_usd=budget_each,
        spent_usd=round(sum(run.history.ledger.spent() for run in every), 6),
        scale="log ratio" if scale.side else "difference",
        strategies=results,
        winner=winner,
        conclusion=conclusion,
        doubts=doubts,
    )


def _doubts(run: Run, budget: float) -> list[str]:
    history = run.history
    name = history.run.name
    found = []
    if reason := objection(history):
        found.append(f"{name} counts as no gain: {reason}.")
    elif history.has_gain and not run.status(with_heldout=False).verified:
        found.append(f"{name} could not be verified, so its gain is as it was promoted.")
    if (spent := history.ledger.spent()) < budget / 2:
        found.append(
            f"{name} spent only {show_dollars(spent)} of {show_dollars(budget)}: {history.state.reason}."
        )
    return found


def _strategy_result(name: str, runs: Sequence[Run], scale: _Scale, budget: float) -> StrategyResult:
    results = [_run_result(run, scale) for run in runs]
    values = [result.value for result in results]
    mean = fmean(values)
    sd = low = high = None
    if len(values) > 1:
        sd = stdev(values)
        reach = t_quantile(_TAIL, len(values) - 1) * sd / math.sqrt(len(values))
        low = scale.figure(mean - reach)
        high = scale.figure(mean + reach)
    spends = [budget * step / _CURVE_POINTS for step in range(_CURVE_POINTS + 1)]
    return StrategyResult(
        strategy=name,
        runs=results,
        mean_spent_usd=round(fmean(result.spent_usd for result in results), 6),
        gain=scale.figure(mean),
        sd=sd,
        low=low,
        high=high,
        curve=[_at_spend(runs, usd, scale) for usd in spends],
    )


def _run_result(run: Run, scale: _Scale) -> RunResult:
    history = run.history
    gain = shown_gain(history)
    return RunResult(
        **scale.figure(0 if objection(history) else scale.value(gain.old, gain.new)).model_dump(),
        name=history.run.name,
        spent_usd=round(history.ledger.spent(), 6),
        baseline_score=gain.old,
        best_score=gain.new,
        verified=bool(run.status(with_heldout=False).verified),
    )


def _at_spend(runs: Sequence[Run], usd: float, scale: _Scale) -> AtSpend:
    values = [scale.value(run.history.pinned.baseline_score, _score_by(run, usd)) for run in runs]
    return AtSpend(
        usd=round(usd, 6),
        mean=scale.figure(fmean(values)),
        worst=scale.figure(min(values)),
        best=scale.figure(max(values)),
    )


def _score_by(run: Run, usd: float) -> float:
    """The best that had been promoted at this spend, unless it proved wrong later."""
    history = run.history
    score = history.pinned.baseline_score
    if objection(history):
        return score
    demoted = {demotion.commit for demotion in history.demotions}
    for point in run.curve:
        if point.epoch == history.epoch and point.spent_usd <= usd and point.best_commit not in demoted:
            score = point.best_score
    return score


def conclude(gains: Mapping[str, Sequence[float]]) -> tuple[str | None, str]:
    """The strategy that is ahead of all others, if one is, and the finding in words."""
    ranked = sorted(gains, key=lambda name: -fmean(gains[name]))
    leader = ranked[0]
    if len(ranked) == 1:
        return None, f"Only {leader} has run, so there is nothing to compare it with."
    repeats = min(map(len, gains.values()))
    if repeats < MIN_REPEATS:
        return None, (
            f"With {repeats} run(s) each, the repeats are too few to tell the strategies apart: one strategy's "
            f"runs differ too. It takes at least {MIN_REPEATS}."
        )
    # The leader was picked from the same data, so correct for one test for every pair of strategies.
    tail = _TAIL / math.comb(len(ranked), 2)
    level = [other for other in ranked[1:] if not _apart(gains[leader], gains[other], tail)]
    if not level:
        return leader, f"{leader} gains more than {' and '.join(ranked[1:])}, beyond the spread between runs."
    if len({gain for name in (leader, *level) for gain in gains[name]}) == 1:
        return (
            None,
            f"Every run of {' and '.join([leader, *level])} gained the same, so this task can't tell them apart.",
        )
    needed = _repeats_needed(gains[leader], gains[level[0]], tail)
    advice = (
        f"About {needed} each might."
        if needed
        else "Their means are so close that no affordable number would."
    )
    return None, (
        f"{leader} has the best mean, but {repeats} repeats are too few to tell it apart from "
        f"{' and '.join(level)}. {advice}"
    )


def _apart(first: Sequence[float], second: Sequence[float], tail: float) -> bool:
    """Welch's test."""
    a = variance(first) / len(first)
    b = variance(second) / len(second)
    gap = fmean(first) - fmean(second)
    if not a + b:
        return gap > 0
    degrees = 1 / ((a / (a + b)) ** 2 / (len(first) - 1) + (b / (a + b)) ** 2 / (len(second) - 1))
    return gap > t_quantile(tail, int(degrees + 1e-9)) * math.sqrt(a + b)


def _repeats_needed(first: Sequence[float], second: Sequence[float], tail: float) -> int | None:
    """How many runs of each would tell the two apart, if the means and the spread stay as they are."""
    gap = fmean(first) - fmean(second)
    spread = math.sqrt(variance(first) + variance(second))
    counts = range(len(first) + 1, _MAX_REPEATS_SUGGESTED + 1)
    return next((n for n in counts if gap > t_quantile(tail, n - 1) * spread / math.sqrt(n)), None)


def strategy_chart(comparison: StrategyComparison) -> Chart:
    results = comparison.strategies
    figures = [figure for one in results for figure in (*one.runs, *(point.mean for point in one.curve))]
    x = Axis(0, comparison.budget_each_usd)
    values = [figure.value for figure in figures]
    margin = (max(values) - min(values)) * 0.08 or 1
    y = Axis(min(values) - margin, max(values) + margin)

    def at(usd: float, value: float) -> tuple[float, float]:
        return x.place(usd), round(100 - y.place(value), 2)

    series = []
    for color, one in enumerate(results):
        dots = [
            Dot(*at(run.spent_usd, run.value), "promoted", f"{run.name}: {run.text}", "") for run in one.runs
        ]
        series.append(Series(one.strategy, color, steps(at(p.usd, p.mean.value) for p in one.curve), dots))
    # The axis is marked at gains that occurred, skipping those too close to the last mark.
    ticks: list[tuple[float, str]] = []
    for figure in sorted(figures, key=lambda figure: figure.value):
        place = at(0, figure.value)[1]
        if not ticks or ticks[-1][0] - place > 12:
            ticks.append((place, figure.text))
    return Chart("Gain against dollars", dollar_ticks(x), ticks, series)
