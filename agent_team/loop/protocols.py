"""Workers propose commits, and a strategy chooses the next worker."""

import json
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol, TypeVar

from pydantic import JsonValue

from agent_team.agents.registry import AgentRegistry
from agent_team.errors import EatError
from agent_team.journal.events import Candidate, Guidance, StateSaved, TeamChosen
from agent_team.journal.history import History
from agent_team.journal.journal import Journal
from agent_team.journal.ledger import BudgetScope, Ledger
from agent_team.journal.notes import Notes
from agent_team.journal.progress import Iteration, Progress, below
from agent_team.loop.closing import Closing
from agent_team.loop.control import Control
from agent_team.loop.memory import Memory
from agent_team.machine.disk import when_there_is_room
from agent_team.machine.git.repo import Repo
from agent_team.machine.gpu.devices import Gpu
from agent_team.referee.evaluator import Evaluator
from agent_team.referee.referee import Referee
from agent_team.task.config import Config
from agent_team.task.task import Task
from agent_team.units import clip
from agent_team.workspace.references import Reference
from agent_team.workspace.workspace import Workspace

T = TypeVar("T")


@dataclass(frozen=True)
class Engine:
    """What all workers of a run share."""

    evaluator: Evaluator
    referee: Referee
    registry: AgentRegistry
    control: Control
    memory: Memory
    notes: Notes
    enforce_timeouts: bool


@dataclass(frozen=True)
class ActiveGuidance:
    """The guidance that an agent works under."""

    guidance: Guidance
    folder: Path
    """A working copy, which it may revise."""
    brief: str


@dataclass(frozen=True)
class Reading:
    """What the user gives every agent to read, beside the task."""

    instructions: str = ""
    """The repository's CLAUDE.md and AGENTS.md."""
    references: Sequence[Reference] = ()


@dataclass(frozen=True)
class Context:
    """One step of a run, such as an iteration or a role: where it starts, and what it may use."""

    engine: Engine
    path: str
    """Stable across resumes, such as `3/phase2/lander`."""
    start: str
    scopes: tuple[BudgetScope, ...]
    """Every limit on spending here, the run's own first."""
    seconds: float | None = None
    brief: str = ""
    owns: tuple[Sequence[str], ...] = ()
    """The `Owns` of each role in whose place this step runs."""
    only_gpus: Sequence[Gpu] | None = None
    branches: Mapping[str, str] = field(default_factory=dict)
    """Commits to offer in every private clone, by branch name."""
    active_guidance: ActiveGuidance | None = None
    reading: Reading = Reading()
    effort: str | None = None
    """The effort of the role in whose place this step runs, for agents that have none of their own."""
    closing: Closing = field(default_factory=Closing)
    """Each loop has its own, and waits for it before it judges."""

    @property
    def workspace(self) -> Workspace:
        return self.engine.evaluator.workspace

    @property
    def task(self) -> Task:
        return self.workspace.task

    @property
    def config(self) -> Config:
        return self.task.config

    @property
    def repo(self) -> Repo:
        return self.workspace.repo

    @property
    def ledger(self) -> Ledger:
        return self.history.ledger

    @property
    def journal(self) -> Journal:
        return self.engine.evaluator.journal

    @property
    def history(self) -> History:
        return self.journal.history

    @property
    def loop(self) -> Progress:
        return self.history.loop_of(self.path)

    @property
    def iteration(self) -> Iteration:
        return self.history.at(self.path)

    @property
    def n(self) -> int:
        return self.iteration.n

    @property
    def gpus(self) -> Sequence[Gpu]:
        return self.workspace.gpus if self.only_gpus is None else self.only_gpus

    @property
    def folder(self) -> Path:
        """Its place in the record."""
        return self.workspace.places.record / f"iter_{self.path}"

    @property
    def usd_left(self) -> float:
        return self.ledger.left(self.scopes)

    @property
    def usd_offered(self) -> float:
        """The limit of this step. Unlike `usd_left`, it does not change as the step spends or resumes."""
        return self.scopes[-1].usd

    def inner(self, name: str, usd: float | None = None, min_requests: int = 0) -> "Context":
        path = below(self.path, name)
        own = () if usd is None else (BudgetScope(path, usd, min_requests),)
        return replace(self, path=path, scopes=(*self.scopes, *own))

    def told(self, brief: str) -> "Context":
        return replace(self, brief=f"{self.brief}\n\n{brief}".strip())

    async def on_disk(self, action: Callable[[], T]) -> T:
        """Run blocking git or file work off the event loop. A full disk is waited out, so it may run again."""
        folders = self.workspace.written_folders
        return await when_there_is_room(action, folders, lambda why: self.engine.control.waiting(why, None))

    def announce(self, *roles: str) -> None:
        """Record who works in this iteration, for status and the report. Only the first call counts."""
        if not self.iteration.team:
            self.journal.append(TeamChosen(path=self.iteration.path, roles=roles))

    def remember(self, key: str, value: JsonValue) -> None:
        """Journal a value of the strategy's own. It is on disk when this returns."""
        try:
            event = StateSaved(path=self.path, key=key, value=value)
            json.dumps(value, allow_nan=False)
        except ValueError:
            raise EatError(
                f"`remember({key!r}, ...)` was given {clip(repr(value), 200)}. It takes what JSON can hold: text, "
                "finite numbers, True, False, None, lists, and dicts whose keys are text."
            ) from None
        self.journal.append(event)

    def recall(self, key: str, default: Any = None) -> Any:
        """A copy of the value that this loop last remembered under `key`, in this launch or an earlier one."""
        for saved in reversed(self.history.all_of(StateSaved)):
            if saved.key == key and self.history.loop_of(saved.path) is self.loop:
                return deepcopy(saved.value)
        return default


@dataclass(frozen=True)
class Work:
    """What a worker proposes to the referee."""

    candidates: tuple[Candidate, ...]
    """The worker's final result first."""
    failure: str = ""
    """Set if every agent in it failed."""


class Worker(Protocol):
    """Anything that turns an iteration's start into candidates: one agent, a team or a race."""

    async def work(self, context: Context) -> Work: ...


class Strategy(Protocol):
    """Chooses the worker of each iteration."""

    async def next(self, context: Context) -> Worker | None:
        """The iteration's worker, or None to end the loop. Asked again after a crash, it gives the same one."""

    async def reflect(self, context: Context) -> None:
        """Called once the iteration's verdicts are in, and again after a crash."""
        return
