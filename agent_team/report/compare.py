"""Several runs side by side, at the spend that all of them reached."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from agent_team.referee.stats.calibration import estimate_noise
from agent_team.referee.stats.effect import Effect
from agent_team.report.curve import Point, relative_gain
from agent_team.report.run import Run
from agent_team.units import digits_for, show_dollars, show_score

_NOISE_SDS = 2


@dataclass(frozen=True)
class Standing:
    run: Run
    point: Point | None
    """The run's last point within the compared spend; None if its present task had no score by then."""
    score: float | None
    """The best score at that point; None without a point, or without a valid solution."""
    gain: float | None

    @property
    def shown_gain(self) -> str:
        history = self.run.history
        if self.score is None or self.gain is None:
            return ""
        return Effect(history.pinned.baseline_score, self.score, history.sign).show()


@dataclass(frozen=True)
class Comparison:
    usd: float
    standings: list[Standing]
    conclusion: str
    doubts: list[str]


def compare(runs: Sequence[Run]) -> Comparison:
    usd = min(run.status(with_heldout=False).spent_usd for run in runs)
    standings = [_standing(run, usd) for run in runs]
    doubts = differences(runs)
    conclusion = _conclusion(standings, usd, alike=not doubts)
    starts = [(run, run.history.pinned.baseline_score) for run in runs]
    if any(_apart(*one, *other) for one in starts for other in starts):
        doubts.append("The runs' baselines differ by more than the eval's noise, so read the gains too.")
    doubts += [
        f"{standing.run.name} had not finished an iteration by then, so this says little about it."
        for standing in standings
        if not any(point.kind == "iteration" and point.spent_usd <= usd for point in standing.run.curve)
    ]
    return Comparison(usd, standings, conclusion, doubts)


def _standing(run: Run, usd: float) -> Standing:
    history = run.history
    points = [point for point in run.curve if point.epoch == history.epoch and point.spent_usd <= usd]
    if not points:
        return Standing(run, None, None, None)
    score = points[-1].best_score if history.counts(points[-1].best_score) else None
    return Standing(run, points[-1], score, relative_gain(history.pinned.baseline_score, score, history.sign))


def _noise(run: Run, score: float) -> float:
    """The sd of one eval near this score. It is scaled up for a larger score, as timing noise is, never down."""
    if len(scores := run.history.calibration.scores) < 2:
        return 0
    noise = estimate_noise(scores)
    return noise.sd * max(1, abs(score / noise.level) if noise.level else 1)


def _apart(first: Run, a: float, second: Run, b: float) -> bool:
    return abs(a - b) > _NOISE_SDS * math.hypot(_noise(first, a), _noise(second, b))


def differences(runs: Sequence[Run]) -> list[str]:
    histories = [run.history for run in runs]
    differences: dict[str, set[object]] = {
        "The runs disagree on whether higher or lower is better.": {h.sign for h in histories},
        "The runs were scored by different evals or task files.": {h.pinned.fingerprint for h in histories},
        "The runs were measured on different devices.": {h.calibration.device for h in histories},
    }
    return [difference for difference, values in differences.items() if len(values) > 1]


def _conclusion(standings: Sequence[Standing], usd: float, *, alike: bool) -> str:
    at = f"At {show_dollars(usd)} each"
    if not alike or not all(standing.point for standing in standings):
        why = "not every run had a score under its present task" if alike else "the scores are not comparable"
        return f"{at}, {why}, so no run is ranked first."
    sign = standings[0].run.history.sign
    scored = [(standing.run, standing.score) for standing in standings if standing.score is not None]
    if len(scored) < 2:
        return f"{at}, {f'only {scored[0][0].name}' if scored else 'no run'} had a valid solution."
    (first, a), (second, b), *_ = sorted(scored, key=lambda entry: -sign * entry[1])
    digits = digits_for([a, b])
    scores = f"{show_score(a, digits)} against {show_score(b, digits)}"
    if not _apart(first, a, second, b):
        return f"{at}, {first.name} and {second.name} are level within the eval's noise: {scores}."
    # One baseline can measure differently on two days, so compare the gains too, and not only the scores.
    own, other = (
        relative_gain(r.history.pinned.baseline_score, s, sign) for r, s in ((first, a), (second, b))
    )
    if own is not None and other is not None and own <= other:
        return f"{at}, {first.name} has the better score, but no greater gain than {second.name}: {scores}."
    return f"{at}, {first.name} is ahead of {second.name}: {scores}."
