"""Workers propose commits, and a strategy chooses the next worker."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from agent_team.agents.protocol import Agent
from agent_team.journal.events import Candidate
from agent_team.journal.history import History
from agent_team.journal.journal import Journal
from agent_team.journal.ledger import Share
from agent_team.journal.notes import Notes
from agent_team.loop.control import Control
from agent_team.loop.memory import Memory
from agent_team.referee.referee import Referee
from agent_team.referee.station import Lab
from agent_team.task.site import Site


@dataclass(frozen=True)
class Engine:
    """What all workers of a run share."""

    lab: Lab
    referee: Referee
    agent: Agent
    control: Control
    memory: Memory
    notes: Notes
    enforce_timeouts: bool


@dataclass(frozen=True)
class Context:
    engine: Engine
    path: str
    """Stable across resumes, such as `3/phase2/lander`."""
    start: str
    shares: tuple[Share, ...]
    """Every limit on spending here, the run's own first."""
    seconds: float | None = None
    brief: str = ""

    @property
    def site(self) -> Site:
        return self.engine.lab.site

    @property
    def journal(self) -> Journal:
        return self.engine.lab.journal

    @property
    def history(self) -> History:
        return self.journal.history

    @property
    def n(self) -> int:
        return self.history.at(self.path).n

    @property
    def folder(self) -> Path:
        """Its place in the record."""
        return self.site.places.record / f"iter_{self.path}"

    @property
    def usd_left(self) -> float:
        return self.history.ledger.left(self.shares)

    def inner(self, name: str, usd: float | None = None, min_requests: int = 0) -> "Context":
        path = f"{self.path}/{name}"
        own = () if usd is None else (Share(path, usd, min_requests),)
        return replace(self, path=path, shares=(*self.shares, *own))


@dataclass(frozen=True)
class Work:
    candidates: tuple[Candidate, ...]
    """The worker's final result first."""
    failure: str = ""
    """Set if every agent in it failed."""


class Worker(Protocol):
    async def work(self, context: Context) -> Work: ...


class Strategy(Protocol):
    async def next(self, context: Context) -> Worker | None:
        """None if the run's end came first. Asked again for the same path, it gives the same worker."""
