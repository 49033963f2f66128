"""Elo ratings from one race, over all pairs at once."""

import math
from collections.abc import Mapping, Sequence
from itertools import permutations

from agent_team.journal.events import Placing
from agent_team.referee.stats.noise import Noise
from agent_team.task.config.ensemble import EnsembleConfig

_SDS = 1.96  # one run lies this close to its true score 95 times in 100
_ROUNDING = 1e-12


def rate(
    ratings: Mapping[str, float], placings: Sequence[Placing], noise: Noise, sign: int, config: EnsembleConfig
) -> dict[str, float]:
    """The new rating of each guidance that raced. One that ran twice gets both results."""
    new = {placing.guidance: ratings[placing.guidance] for placing in placings}
    for own, other in permutations((placing for placing in placings if not placing.void), 2):
        lead = (ratings[other.guidance] - ratings[own.guidance]) / config.elo_scale
        expected = 1 / (1 + 10 ** min(lead, 300))
        new[own.guidance] += config.elo_k * (_points(own, other, noise, sign) - expected)
    return new


def _points(own: Placing, other: Placing, noise: Noise, sign: int) -> float:
    """1 for a win, 0 for a loss, and 0.5 if the scores are within their noise.

    The scores come from paired ratios against one version, so a change in the machine's load moves none of
    them.
    """
    if own.score is None or other.score is None:
        return 0.5 if own.score == other.score else float(other.score is None)
    size = (abs(own.score) + abs(other.score)) / 2
    # The noise was measured at one score, and a timing's noise grows with its size.
    proportional = noise.level * own.score > 0 and noise.level * other.score > 0
    one_run = _SDS * (noise.sd * size / abs(noise.level) if proportional else noise.sd)
    margins = (one_run if placing.margin is None else placing.margin for placing in (own, other))
    if abs(own.score - other.score) <= max(math.hypot(*margins), _ROUNDING * size):
        return 0.5
    return float(sign * own.score > sign * other.score)
