"""A change of strategy while an iteration is open."""

from dataclasses import dataclass

from agent_team.loop.protocols import Context, Strategy, Worker


@dataclass(frozen=True)
class Handover(Strategy):
    """Keeps the old strategy until iteration `n` ends. Otherwise its agents' work would never be judged."""

    n: int
    old: Strategy
    new: Strategy

    async def next(self, context: Context) -> Worker | None:
        return await self._for(context).next(context)

    async def reflect(self, context: Context) -> None:
        await self._for(context).reflect(context)

    def _for(self, context: Context) -> Strategy:
        return self.old if context.n == self.n else self.new
