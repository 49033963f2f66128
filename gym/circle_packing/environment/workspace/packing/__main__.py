"""Spreads 26 points over the square, gives each the largest circle that fits, and prints them."""

import math
import random
from itertools import combinations

CIRCLES = 26
SPACING = 0.2
MARGIN = 1e-12  # the check is exact, and floating point is not


def spread(rng: random.Random) -> list[list[float]]:
    """Points that push each other, and are pushed by the walls, until they are about evenly apart."""
    points = [[rng.random(), rng.random()] for _ in range(CIRCLES)]
    for _ in range(200):
        for one, other in combinations(points, 2):
            distance = math.dist(one, other)
            if 0 < distance < SPACING:
                for axis in (0, 1):
                    push = (one[axis] - other[axis]) * (SPACING / distance - 1) / 4
                    one[axis] += push
                    other[axis] -= push
        for point in points:
            point[:] = [min(max(value, SPACING * 0.45), 1 - SPACING * 0.45) for value in point]
    return points


def grow(points: list[list[float]]) -> list[float]:
    radii = [min(math.dist(point, other) for other in points if other is not point) / 2 for point in points]
    for index, (x, y) in enumerate(points):
        gaps = [math.dist((x, y), points[other]) - radii[other] for other in range(CIRCLES) if other != index]
        radii[index] = min(x, y, 1 - x, 1 - y, *gaps) - MARGIN
    return radii


def main() -> None:
    points = spread(random.Random(0))
    for (x, y), radius in zip(points, grow(points)):
        print(x, y, radius)


main()
