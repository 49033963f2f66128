"""How an agent program joins EAT: the object that a package registers under the entry point `eat.agents`."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from agent_team.gateway.providers import Provider
from agent_team.plugins import load_plugin, plugin_names
from agent_team.task.config import Config
from agent_team.task.config.agents import COMMAND, AgentConfig

if TYPE_CHECKING:
    from agent_team.agents.profiles import Profile
    from agent_team.agents.protocol import Agent
    from agent_team.agents.tmux import Tmux
    from agent_team.workspace.workspace import Workspace


@dataclass(frozen=True)
class Login:
    """Whom an agent's work is billed to."""

    name: str
    subscription: bool = False
    cloud: bool = False
    """Bedrock, Vertex and their like ignore ANTHROPIC_BASE_URL, so the gateway can't meter them."""


@dataclass(frozen=True)
class Wishes:
    """What a launch asks of its agents."""

    names: Sequence[str]
    """From `--agent`; the first is the default."""
    role_models: Sequence[str]
    supervisor_model: str | None
    variables: Mapping[str, str]


@dataclass(frozen=True)
class AgentRequest:
    """One entry under `agents:`, in the launch that may use it."""

    name: str
    config: AgentConfig
    task: Config
    env: Mapping[str, str]
    wishes: Wishes

    def has_agent_made_for(self, model: str) -> bool:
        """Whether one of the agents that the launch names is made for this model."""
        configs = agent_configs(self.task)
        return any(plugin_of(configs[name]).is_made_for(model) for name in self.wishes.names)


@dataclass(frozen=True)
class AgentHost:
    """What a running launch lends to an agent program."""

    workspace: "Workspace"
    tmux: "Tmux | None"
    """Set if each agent is to be shown in a pane."""
    disallowed_tools: Sequence[str]


class AgentPlugin(ABC):
    """An agent program. A subclass needs `login` and `agent`, and `provider` if the gateway is to meter it."""

    reports_api_faults = True
    """False if a turn can end without a fault although its model requests failed."""

    @abstractmethod
    def login(self, request: AgentRequest, provider: Provider | None) -> Login:
        """Whom it would bill. Raises EatError, with the fix, if the program can't run here."""

    @abstractmethod
    def agent(self, profile: "Profile", host: AgentHost) -> "Agent":
        """Called in a thread, so it may import what is slow to import."""

    def preload(self) -> None:  # noqa: B027 (it is optional)
        """Import what `agent` will need. A launch calls this in a thread, while it waits for `login`."""

    def provider(self, name: str, config: AgentConfig, env: Mapping[str, str]) -> Provider | None:
        """The API that it calls. Without one, it reports its own usage through `Setup.meter`."""
        return None

    def uses_gateway(self, request: AgentRequest, provider: Provider, login: Login) -> bool:
        return True

    def can_use(self, request: AgentRequest, model: str) -> bool:
        """Whether it can run one of the models that the launch names."""
        return True

    def is_made_for(self, model: str) -> bool:
        """Whether the model is its maker's own, so that other agents leave it to this one."""
        return False

    def own_model(self, request: AgentRequest) -> str | None:
        """The model that its own settings name."""
        return request.config.model

    def full_model_name(self, config: AgentConfig, env: Mapping[str, str], model: str | None) -> str | None:
        """The name that the API is sent for an alias or, given None, for the program's default."""
        return model

    def key_variables(self, config: AgentConfig) -> tuple[str, ...]:
        """The variables that may hold its key. Other agents don't get them."""
        return (config.key_env,) if config.key_env else ()

    def uses_codex_login(self, config: AgentConfig, env: Mapping[str, str]) -> bool:
        """Whether it needs what `codex login` has stored, which a clean room then lends."""
        return False


def plugin_of(config: AgentConfig) -> AgentPlugin:
    plugin: AgentPlugin = load_plugin("eat.agents", config.plugin)
    return plugin


def agent_configs(task: Config) -> dict[str, AgentConfig]:
    """The task's agents, and each installed program under its own name."""
    programs = [name for name in plugin_names("eat.agents") if name != COMMAND and name not in task.agents]
    return task.agents | {name: AgentConfig(program=name) for name in programs}
