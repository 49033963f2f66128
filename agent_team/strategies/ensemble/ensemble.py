"""The strategy in which each iteration is a race between guidances."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from random import Random

from agent_team.journal.events import Demoted, RaceDrawn, Solver
from agent_team.loop.budget_shares import affordable_roles, useful_role_usd
from agent_team.loop.protocols import Context, Strategy, Worker
from agent_team.loop.role import Fill
from agent_team.strategies.ensemble.founding import admit_start, populate
from agent_team.strategies.ensemble.library import write_logs
from agent_team.strategies.ensemble.lineup import draw_race, in_turn, solver_merits
from agent_team.strategies.ensemble.race import Race
from agent_team.strategies.ensemble.results import race_results, result_trees
from agent_team.strategies.ensemble.seeds import Seeds


@dataclass(frozen=True)
class Ensemble(Strategy):
    """Draws a race for each iteration, and rates the guidances by its verdicts."""

    size: int
    individuals: Sequence[str]
    """The agents or strategies that are dealt out to its workers, in turn."""
    model: str | None
    seeds: Seeds
    fill: Fill

    async def next(self, context: Context) -> Worker:
        drawn = context.iteration.drawn
        if drawn:
            # If the task was updated during the race, its start needs a new score.
            await admit_start(context)
        else:
            await populate(context, self.seeds)
            drawn = self._draw(context, await admit_start(context))
            context.journal.append(drawn)
        context.announce(*(entrant.name for entrant in drawn.entrants))
        return Race(drawn, self.model, self.fill)

    async def reflect(self, context: Context) -> None:
        iteration = context.iteration
        if iteration.drawn and not iteration.rated:
            trees = await asyncio.to_thread(result_trees, context, iteration.drawn)
            rated = race_results(context, iteration.drawn, trees)
            context.journal.append(rated)
            write_logs(context, [*rated.ratings, *(guidance.id for guidance in rated.guidances)])

    def _draw(self, context: Context, head: Solver) -> RaceDrawn:
        config = context.config.ensemble
        history = context.history
        population = context.loop.population
        seed = history.run.run_id if config.seed is None else config.seed
        merits = solver_merits(population.current.values(), history.all_of(Demoted), history.sign)
        seeded_start = self._seeded_start(context, merits, head)
        size = affordable_roles(context.usd_left, useful_role_usd(context.ledger, context.loop), self.size)
        drawn = draw_race(
            context.path,
            population.ratings,
            merits,
            None if seeded_start else head.id,
            in_turn(self.individuals, size),
            config,
            Random(f"{seed}:{context.path}"),
        )
        return drawn.model_copy(update={"seeded_start": seeded_start})

    def _seeded_start(self, context: Context, merits: Mapping[str, float], head: Solver) -> str:
        """The first race starts from an earlier run's solver, if one scores better here than the head."""
        population = context.loop.population
        if not self.seeds.solvers or context.loop.path or population.matches:
            return ""
        best = population.solvers[max(merits, key=merits.__getitem__)]
        return best.commit if merits[best.id] > merits[head.id] else ""
