"""Drawing a race: which guidances work, from which solvers, and what all workers are shown."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import cycle
from random import Random

from agent_team.journal.events import Demoted, Entrant, RaceDrawn, Solver
from agent_team.strategies.ensemble.draw import draw, draw_exactly
from agent_team.task.config.ensemble import EnsembleConfig


def merit(score: float | None, sign: int) -> float:
    """Higher is better, and a failure comes last."""
    return -math.inf if score is None else sign * score


def tree_of(key: str) -> str:
    """The tree in the key of a verdict."""
    return key.partition(":")[0]


def as_now_known(solver: Solver, demotions: Iterable[Demoted]) -> Solver:
    """A solver that proved wrong after it was scored counts as a failure."""
    for demoted in demotions:
        if tree_of(demoted.key) == solver.tree:
            return solver.model_copy(update={"score": None, "detail": demoted.reason})
    return solver


def solver_merits(solvers: Iterable[Solver], demotions: Sequence[Demoted], sign: int) -> dict[str, float]:
    return {solver.id: merit(as_now_known(solver, demotions).score, sign) for solver in solvers}


def draw_race(
    path: str,
    ratings: Mapping[str, float],
    merits: Mapping[str, float],
    head: str | None,
    individuals: Sequence[str],
    config: EnsembleConfig,
    random: Random,
) -> RaceDrawn:
    """Draw a race with one worker for each of `individuals`.

    `head` is the solver that the iteration starts from. Without one, no starting solvers are drawn.
    """
    working = draw_exactly(ratings, len(individuals), config.temperature, random)
    resting = {name: rating for name, rating in ratings.items() if name not in working}
    random.shuffle(working)  # or the first kind of individual would mostly get the best guidance
    solvers = draw(merits, config.reference_solvers, config.temperature, random)
    guidances = draw(resting, config.reference_guidances, config.temperature, random)
    valid = {name: merits[name] for name in solvers if merits[name] > -math.inf}
    entrants = [
        Entrant(
            name=f"worker_{number}",
            guidance=guidance,
            agent=individual,
            start=_draw_start(valid, head, config, random) if head else "",
            variant=_draw_variant(config, random),
        )
        for number, (guidance, individual) in enumerate(zip(working, individuals, strict=True), 1)
    ]
    return RaceDrawn(path=path, entrants=tuple(entrants), solvers=tuple(solvers), guidances=tuple(guidances))


def in_turn(kinds: Sequence[str], count: int) -> list[str]:
    return [kind for kind, _ in zip(cycle(kinds), range(count), strict=False)]


def _draw_start(references: Mapping[str, float], head: str, config: EnsembleConfig, random: Random) -> str:
    """The solver that a worker starts from; empty for the head.

    The head ranks first whatever its score, as it holds the small gains so far.
    """
    pool = {**references, head: math.inf}
    if config.start_from == "head":
        return ""
    if config.start_from == "uniform":
        chosen = random.choice(sorted(pool))
    else:
        (chosen,) = draw(pool, 1, config.temperature, random)
    return "" if chosen == head else chosen


def _draw_variant(config: EnsembleConfig, random: Random) -> str:
    if not config.variants:
        return ""
    (variant,) = random.choices(config.variants, [variant.weight for variant in config.variants])
    return variant.name
