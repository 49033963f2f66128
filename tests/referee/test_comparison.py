"""The line that describes a comparison."""

import pytest

from agent_team.referee.comparison import Comparison
from agent_team.referee.stats.noise import PROVEN, Decision
from agent_team.runners.protocol import Measurement


@pytest.mark.parametrize(("first_old", "is_explained"), [(0.42, True), (1.0, False)])
def test_a_proven_gain_whose_interval_includes_zero_says_why(first_old, is_explained):
    scores = [(1.47, first_old), (1.49, 0.99), (1.48, 1.02), (1.49, 0.99)]
    pairs = tuple((Measurement(new), Measurement(old)) for new, old in scores)
    comparison = Comparison(sign=1, pairs=pairs, decision=Decision("better", 0.5, PROVEN))
    assert (comparison.effect.low < 0) == is_explained
    assert ("the interval is wider" in comparison.describe()) == is_explained
