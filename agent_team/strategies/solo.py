"""One agent at a time and no supervisor: the control that a team is compared with at equal spend."""

from agent_team.loop.protocols import Context, Strategy, Worker
from agent_team.loop.role import RoleWorker
from agent_team.prompts import render
from agent_team.strategies.setup import StrategySetup

_NAME = "solo_optimizer"


class Solo(Strategy):
    """The same agent with the same prompt in every iteration."""

    def __init__(self, model: str | None) -> None:
        self._model = model

    async def next(self, context: Context) -> Worker:
        return RoleWorker(_NAME, render("solo"), context.gpus, self._model)


def plugin(setup: StrategySetup) -> Strategy:
    return Solo(setup.role.model if setup.role else setup.default_model)
