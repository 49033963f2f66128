"""What a strategy is built from. A plug-in under `eat.strategies` is any callable that takes it."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace

from agent_team.errors import UsageError
from agent_team.journal.events import RoleResult
from agent_team.journal.history import History
from agent_team.loop.inner import run_inner
from agent_team.loop.protocols import Context, Strategy
from agent_team.loop.role import RoleWorker
from agent_team.machine.git.repo import Repo
from agent_team.plugins import call_plugin, load_plugin, plugin_names
from agent_team.task.task import Task


@dataclass(frozen=True)
class StrategySetup:
    """The launch as a strategy sees it, before anything is spent. Raise `UsageError` to refuse it."""

    repo: Repo
    commit: str
    task: Task
    history: History
    """The run up to this launch."""
    team_size: int
    agents: tuple[str, ...]
    """Every agent that can run here."""
    chosen_agents: tuple[str, ...]
    """Those of `--agent`, the default first. A name may come twice."""
    models: tuple[str, ...] = ()
    """Those that a role may be given."""
    default_model: str | None = None
    supervisor_model: str | None = None
    gpus: tuple[int, ...] = ()
    team_file: str | None = None
    """The text of `--team FILE`."""
    team_wall_seconds: float | None = None
    supervisor_refresh_usd: float | None = None
    supervisor_session: str | None = None
    """An earlier conversation for the supervisor to go on with."""
    in_clean_room: bool = False
    role: RoleWorker | None = None
    """The role whose place the strategy takes; None for the run's own strategy."""

    def build(self, name: str) -> Strategy:
        """The installed strategy of this name."""
        strategy: Strategy = call_plugin("eat.strategies", name, self, required_attribute="next")
        return strategy

    @property
    def strategies(self) -> tuple[str, ...]:
        """The installed strategies that can take a role's place. An agent of the same name comes first."""
        return tuple(name for name in plugin_names("eat.strategies") if name not in self.agents)

    async def fill(self, role: RoleWorker, context: Context) -> RoleResult:
        """Have a role's work done by what its `agent` names: an agent, or a whole loop of a strategy."""
        if role.agent is None or role.agent not in self.strategies:
            return await role.run(context)
        inner = replace(
            self,
            role=role,
            team_size=self.task.config.ensemble.inner_size,
            team_file=None,
            supervisor_session=None,
        )
        return await run_inner(role, context, inner.build(role.agent))


def role_descriptions(strategies: Iterable[str]) -> dict[str, str]:
    """What each strategy says, in its attribute `as_role`, that it does in a role's place."""
    descriptions = {}
    for name in strategies:
        with suppress(UsageError):  # a broken plug-in must not stop a run that does not use it
            if description := getattr(load_plugin("eat.strategies", name), "as_role", None):
                descriptions[name] = str(description)
    return descriptions
