"""Decides from paired runs whether a candidate beats the best by more than the eval's noise."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import fmean, median
from typing import Literal

from agent_team.referee.stats.calibration import (
    MAX_PAIRS,
    MIN_PAIRS,
    Noise,
    calibrated,
    calibration_runs,
    default_max_pairs,
    estimate_noise,
)
from agent_team.referee.stats.effect import one_sign
from agent_team.referee.stats.interval import Interval, Pair, gain_interval
from agent_team.referee.stats.student import t_quantile

__all__ = [
    "Decision",
    "Finding",
    "Interval",
    "Noise",
    "Pair",
    "calibrated",
    "calibration_runs",
    "decide",
    "default_max_pairs",
    "estimate_noise",
    "gain_interval",
    "smallest_provable_gain",
]

# The constants were tuned with scripts/simulate_noise.py; run it after changing one. A "spread" is the
# sd of one pair's difference.
_CALIBRATION_WEIGHT = 4  # in pairs: the most that the baseline's noise counts, as it may be out of date
_TAIL_EARLY = 0.01  # nominal: the cautious spread keeps the true rate of false promotions well under these
_TAIL_LAST = 0.02
_TAIL_LONG = 0.003  # in a contest that may pass MAX_PAIRS: it has many looks, so each is stricter
_TAIL_EXTRA = 0.0007  # for the looks between MAX_PAIRS and the last
_TAIL_ALONE = 0.0003  # for the pairs alone, as a second way to a proof
_TAIL_ALONE_LONG = 0.00015  # the same, in a contest that may pass MAX_PAIRS
_TAIL_ONLY_EARLY = 0.001  # for the pairs alone, when the noise is not known
_TAIL_ONLY_LAST = 0.005
_MIN_ALONE = 4  # pairs before giving up, when the noise is not known
_MIN_ALONE_IF_COARSE = 9
_MIN_ALONE_IF_GAINS_TIE = 5
_PROMISING_T = 3.0
_PROMISING_T_IF_SEEDED = 1.0
_IN_REACH_T = 2.0  # a t that the pairs are on course for by the last cheap one, and that keeps them going
_CLOSE_CALL = 2.6  # spreads that the gains must add up to, either way, to settle a close call
_MIN_CLOSE_CALL = 5
_MAX_CLOSE_CALL = 16
_CLIP = 1.5  # spreads from the median that one pair may pull the gain
_SPIKE = 3.2  # spreads below a program's top run at which a run counts as disturbed
LOST_IN_NOISE = "not told apart from noise"
PROVEN = "beyond the noise"
_ROUNDING = 1e-12  # relative differences this small come from the order of a floating-point sum

# The median distance between two normal draws, in sds of a draw and in sds of their difference.
_MEDIAN_DISTANCE = 0.954
_MEDIAN_DIFFERENCE = 0.6745


Finding = Literal["better", "no_worse", "undecided", "worse"]


@dataclass(frozen=True)
class Decision:
    """What the pairs say about a candidate."""

    finding: Finding
    """`no_worse` is an exact tie, or a proven gain that is under min_gain."""
    gain: float
    """Candidate minus best, robust against spikes from 3 pairs on."""
    certainty: str
    exact: bool = False
    reach: float = 0
    """Half the width of a 95% interval that leans on the known noise, for pairs too few to give their own."""

    @property
    def better(self) -> bool:
        return self.finding == "better"

    @property
    def no_worse(self) -> bool:
        """Whether it measures no worse, proven or not, and so is worth building on."""
        return self.finding != "worse" and (self.gain >= 0 or self.better)


def decide(
    pairs: Sequence[Pair],
    noise: Noise,
    *,
    max_pairs: int,
    min_gain: float,
    cheap_pairs: int = 0,
    thorough: bool = False,
) -> Decision | None:
    """The decision on these pairs, or None to run another.

    `min_gain` is a fraction of the best's score. A close call goes on for up to `cheap_pairs`, even past
    `max_pairs`. A `thorough` contest gives up only on a candidate that is proven worse. A `noise` of one run
    stands for an unknown one.
    """
    count = len(pairs)
    if not count:
        return None
    level = median(pair.best for pair in pairs)
    wanted = min_gain * abs(level)
    if noise.exact and noise.runs > 1 and len(set(pairs)) == 1:
        return _decide_exact(pairs[0], wanted)
    limit = max(max_pairs, cheap_pairs)
    last = count >= limit
    gains = [pair.candidate - pair.best for pair in pairs]
    cautious, hopeful, weight = _spreads(pairs, noise, level)
    gain = _clipped_mean(gains, cautious)
    own_t = _own_t(pairs)
    side = _proven_alone(pairs, own_t, noise, limit)
    if noise.runs > 1 and not side:
        side = _proven_side(gains, gain, cautious, _bar(count, noise, weight, limit), last=last)

    def decision(finding: Finding, words: str) -> Decision:
        reach = t_quantile(0.025, count - 1 + weight) * cautious / math.sqrt(count) if noise.runs > 1 else 0
        return Decision(finding, gain, _certainty(words, count, noise, limit), reach=reach)

    if side > 0 and gain > 0 and gain >= wanted:
        return decision("better", PROVEN)
    if side < 0:
        return decision("worse", "worse")
    if not last:
        least = wanted - 2 * cautious / math.sqrt(count)
        hopeful_t = _hopeful_t(gains, noise, cheap_pairs)
        promising = _worth_another(pairs, hopeful, least, limit) or (own_t > hopeful_t and gain > least)
        close_call = not side and count < cheap_pairs and _close_call(count, gain, cautious)
        too_few = noise.runs == 1 and count < _MIN_ALONE
        if promising or close_call or too_few or thorough:
            return None
    if side > 0:
        return decision("no_worse", "under min_gain")
    return decision("undecided", "under min_gain" if 0 < gain < wanted else LOST_IN_NOISE)


def _hopeful_t(gains: Sequence[float], noise: Noise, cheap_pairs: int) -> float:
    """The t of the pairs alone that earns another pair, however noisy the baseline was."""
    # An edit that changes the random draws gets no help from the shared seed, and so no more tries either.
    middle = median(gains)
    scatter = median(abs(gain - middle) for gain in gains)
    seed_cancels = noise.same_seed_sd is not None and (len(gains) < MIN_PAIRS or scatter < noise.sd / 4)
    usual = _PROMISING_T_IF_SEEDED if seed_cancels else _PROMISING_T
    if len(gains) >= cheap_pairs:
        return usual
    return min(usual, _IN_REACH_T * math.sqrt(len(gains) / cheap_pairs))


def _proven_side(gains: Sequence[float], gain: float, spread: float, bar: float, *, last: bool) -> int:
    """1 if the candidate is proven better, -1 if it is proven worse, else 0."""
    if len(gains) > 2:
        return _side(gain, bar * spread)
    # Two pairs can't outvote a spike, so the weaker one speaks. It promotes only if no third can be had.
    if last and min(gains) > bar * spread:
        return 1
    return -1 if (last or len(gains) == 2) and max(gains) < -max(bar, 2) * spread else 0


def _own_t(pairs: Sequence[Pair]) -> float:
    """Student's t of the pairs alone. It sees neither an earlier busy spell nor the noise of shared seeds."""
    if len(pairs) < 2:
        return 0.0
    scores = [score for pair in pairs for score in (pair.candidate, pair.best)]
    if one_sign(scores):
        side = math.copysign(1, scores[0])
        gains = [side * (math.log(abs(pair.candidate)) - math.log(abs(pair.best))) for pair in pairs]
    else:
        gains = [pair.candidate - pair.best for pair in pairs]
    mean = fmean(gains)
    if abs(mean) < _ROUNDING * (1 if one_sign(scores) else max(map(abs, scores))):
        return 0.0
    error = math.hypot(*(gain - mean for gain in gains)) / math.sqrt(len(gains) * (len(gains) - 1))
    return mean / error if error else math.copysign(math.inf, mean)


def _proven_alone(pairs: Sequence[Pair], own_t: float, noise: Noise, limit: int) -> int:
    """Like `_proven_side`, without the baseline's noise."""
    count = len(pairs)
    # A coarse timer ties, and can give the same difference several times by chance.
    sides = [{pair.candidate for pair in pairs}, {pair.best for pair in pairs}]
    coarse = all(len(side) < count for side in sides)
    if count < (_MIN_ALONE_IF_COARSE if coarse else MIN_PAIRS):
        return 0
    # So can a score that moves in steps, such as an accuracy, even where no two of its runs tie.
    distinct_gains = {f"{pair.candidate - pair.best:.6g}" for pair in pairs}
    if len(distinct_gains) < count < min(_MIN_ALONE_IF_GAINS_TIE, limit):
        return 0
    if noise.runs > 1:
        tail = _TAIL_ALONE if limit <= MAX_PAIRS else _TAIL_ALONE_LONG
    else:
        tail = _TAIL_ONLY_LAST if count >= limit else _TAIL_ONLY_EARLY
    return _side(own_t, t_quantile(tail, count - 1))


def _side(value: float, bar: float) -> int:
    if abs(value) <= bar:
        return 0
    return 1 if value > 0 else -1


def _close_call(count: int, gain: float, spread: float) -> bool:
    """Whether a gain of 1 sd and a loss of 1 sd both still fit, so that carrying it forward would be a guess."""
    if count >= _MAX_CLOSE_CALL:
        return False
    return count < _MIN_CLOSE_CALL or abs(gain) * count < _CLOSE_CALL * spread


def smallest_provable_gain(noise: Noise, max_pairs: int) -> float:
    """The gain, in score units at the baseline's level, that is promoted about 9 times in 10."""
    count = max(max_pairs, 1)
    doubt = 1 + 1.5 / noise.runs  # the sd is itself an estimate
    # Fitted to the simulation. With 3 to 5 pairs one spike widens the spread, and must be outweighed.
    for_spikes = {1: 1.0, 2: 3.0}.get(count, 50 / count**2)
    margin = 1.3 * _bar(count, noise, _weight(noise), count) + for_spikes
    return math.sqrt(2) * noise.sd * doubt * max(margin, 2.0 * math.pow(_patience(count), 0.3))


def _decide_exact(pair: Pair, wanted: float) -> Decision:
    whole = pair.candidate % 1 == pair.best % 1 == 0  # counts suffer no rounding
    same = not whole and math.isclose(pair.candidate, pair.best, rel_tol=_ROUNDING)
    gain = 0.0 if same else pair.candidate - pair.best
    words = "the eval repeats exactly"
    if gain <= 0:
        return Decision("worse" if gain else "no_worse", gain, words, exact=True)
    if gain < wanted * (1 - 1e-9):  # 1.005 - 1 is a hair under 0.5%
        return Decision("no_worse", gain, f"under min_gain; {words}", exact=True)
    return Decision("better", gain, words, exact=True)


def _spreads(pairs: Sequence[Pair], noise: Noise, level: float) -> tuple[float, float, int]:
    """A cautious spread to promote by, a hopeful one to give up by, and the baseline's weight in them."""
    # Noise may stay as it was or follow the score's level. Near a score of 0 there is no level to follow.
    ratio = abs(level / noise.level) if abs(noise.level) > 3 * noise.sd else 1.0
    low, high = sorted(math.sqrt(2) * noise.sd * factor for factor in (1, ratio))
    # The pairs show the noise as it is now, whatever changed it.
    repeats = _distances([pair.candidate for pair in pairs]) + _distances([pair.best for pair in pairs])
    if len(pairs) <= 2:
        seen = min(repeats, default=0.0)
        return max(high, seen), max(low, seen / 2), _weight(noise)
    in_runs = median(repeats) / _MEDIAN_DIFFERENCE
    in_gains = median(_distances([pair.candidate - pair.best for pair in pairs])) / _MEDIAN_DISTANCE
    seen = max(in_runs, in_gains)
    # Ties come from a coarse timer, and are no sign of quiet.
    expected = high if 0 in repeats else min(max(low, 2 * seen), high)
    share = _weight(noise) / (_weight(noise) + len(pairs) - 1)
    pooled = math.hypot(math.sqrt(share) * expected, math.sqrt(1 - share) * seen)
    # Pairs far noisier than the baseline have refuted it, and must prove the gain nearly alone.
    return max(seen, pooled), max(low, 0.35 * in_runs), _weight(noise) if seen <= 1.5 * high else 1


def _weight(noise: Noise) -> int:
    return min(noise.runs - 1, _CALIBRATION_WEIGHT)


def _distances(values: Sequence[float]) -> list[float]:
    return [abs(a - b) for a, b in combinations(values, 2)]


def _clipped_mean(values: Sequence[float], spread: float) -> float:
    middle, reach = median(values), _CLIP * spread
    return middle + fmean(min(max(value - middle, -reach), reach) for value in values)


def _bar(count: int, noise: Noise, weight: int, limit: int) -> float:
    """The gain that proves itself, in spreads."""
    # One pair must clear nearly any spike. Few baseline runs may have understated the noise.
    if count == 1:
        return 11.0 * (1 + 6 / math.pow(noise.runs, 1.5))
    if count == 2:
        return 1.9 * (1 + 3 / math.pow(noise.runs, 1.5))
    if limit <= MAX_PAIRS:
        tail = _TAIL_LAST if count >= limit else _TAIL_EARLY
    else:
        tail = _TAIL_EXTRA if MAX_PAIRS < count < limit else _TAIL_LONG
    return t_quantile(tail, count - 1 + weight) / math.sqrt(count)


def _worth_another(pairs: Sequence[Pair], spread: float, least: float, limit: int) -> bool:
    """Whether a gain is still likely. One pair never says no: a spike there would bury any gain."""
    if len(pairs) == 1:
        return True

    def undisturbed(runs: list[float]) -> float:
        floor = max(runs) - _SPIKE * spread
        return fmean(run for run in runs if run >= floor)

    # Leaving out slow runs is a bias, so it may keep a candidate in the race but never promote one.
    hope = undisturbed([pair.candidate for pair in pairs]) - undisturbed([pair.best for pair in pairs])
    provable = (0.88 - 0.4 / len(pairs)) * _patience(limit)
    return hope > max(provable * spread, least)


def _patience(limit: int) -> float:
    """How small a gain is still worth pursuing, as a share of what is with the usual limit on pairs."""
    return math.pow(MAX_PAIRS / max(limit, MAX_PAIRS), 0.35)


def _certainty(finding: str, count: int, noise: Noise, max_pairs: int) -> str:
    doubts = []
    if 1 < noise.runs < 10:
        doubts.append(f"the noise was estimated from only {noise.runs} runs")
    if max_pairs <= 2:
        doubts.append("that is too few to notice if the noise has changed")
    elif max_pairs <= 5 and finding != PROVEN:
        doubts.append(f"with at most {max_pairs} pairs only large gains can be proven")
    phrase = f"{finding} in {count} {'pair' if count == 1 else 'pairs'}"
    return f"{phrase}, but {' and '.join(reversed(doubts))}" if doubts else phrase
