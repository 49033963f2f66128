"""The strategy `ensemble`, as the run's own or in a role's place."""

from agent_team.errors import UsageError
from agent_team.loop.protocols import Strategy
from agent_team.prompts import render
from agent_team.strategies.ensemble.ensemble import Ensemble
from agent_team.strategies.ensemble.seeds import read_seeds
from agent_team.strategies.setup import StrategySetup


class EnsemblePlugin:
    """Builds an ensemble, and tells a supervisor when one suits a role."""

    @property
    def as_role(self) -> str:
        return render("ensemble_as_role")

    def __call__(self, setup: StrategySetup) -> Strategy:
        seeds = read_seeds(setup.repo, setup.commit, setup.task, setup.history, in_room=setup.in_clean_room)
        if setup.role:
            # Its individuals are plain agents, so the deepest nest is an ensemble of teams of ensembles.
            return Ensemble(setup.team_size, setup.chosen_agents, setup.role.model, seeds, setup.fill)
        config = setup.task.config
        individuals = config.ensemble.individuals or setup.chosen_agents
        known = (*setup.agents, *setup.strategies)
        if unknown := [kind for kind in individuals if kind not in known]:
            raise UsageError(f"`ensemble.individuals` names {unknown[0]!r}. Choose from {', '.join(known)}.")
        return Ensemble(setup.team_size, individuals, setup.default_model, seeds, setup.fill)


plugin = EnsemblePlugin()
