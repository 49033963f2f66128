"""Drawing by rank, with weights exp(-rank / T)."""

import math
from collections.abc import Mapping
from random import Random


def draw(merits: Mapping[str, float], count: int, temperature: float, random: Random) -> list[str]:
    """Up to `count` distinct names. The greatest merit has rank 0, and equals are ranked by lot."""
    names = random.sample(sorted(merits), len(merits))
    pool = list(enumerate(sorted(names, key=lambda name: -merits[name])))
    drawn: list[str] = []
    while pool and len(drawn) < count:
        # Ranks count from the best that is left, so the weights keep their ratios and can't all round to 0.
        weights = [math.exp((pool[0][0] - rank) / temperature) for rank, _ in pool]
        drawn.append(pool.pop(random.choices(range(len(pool)), weights)[0])[1])
    return drawn


def draw_exactly(merits: Mapping[str, float], count: int, temperature: float, random: Random) -> list[str]:
    """`count` names, distinct until the pool runs out."""
    drawn: list[str] = []
    while merits and len(drawn) < count:
        drawn += draw(merits, count - len(drawn), temperature, random)
    return drawn
