"""The agents of a running launch, by name."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from agent_team.agents.plugin import AgentHost
from agent_team.agents.profiles import Profile
from agent_team.agents.protocol import Agent
from agent_team.agents.tmux import Tmux
from agent_team.errors import EatError
from agent_team.workspace.workspace import Workspace


@dataclass(frozen=True)
class AgentRegistry:
    """Gives the profile and the program for an agent's name."""

    workspace: Workspace
    profiles: Mapping[str, Profile | EatError]
    """Each agent, or why it can't run."""
    chosen: Sequence[str]
    """The names that the launch gave; the first is the default."""
    default_model: str | None
    disallowed: Sequence[str]
    tmux: Tmux | None

    def profile(self, name: str | None) -> Profile:
        found = self.profiles.get(name or self.chosen[0])
        if not isinstance(found, Profile):
            raise found or EatError(f"eat/config.yaml no longer has the agent {name}.")
        return found

    def others_keys(self, own: Profile) -> set[str]:
        """The variables that hold other agents' keys, with which this one could spend past the gateway."""
        in_use = (self.profile(name) for name in (own.name, *self.chosen))
        keys = {variable for profile in in_use for variable in profile.key_variables}
        config = self.workspace.task.config
        keys.update(config.key_variables)  # also of agents that can't run here
        return keys if own.provider else keys - set(own.key_variables)

    async def agent(self, profile: Profile) -> Agent:
        host = AgentHost(self.workspace, self.tmux, self.disallowed)
        return await asyncio.to_thread(profile.plugin.agent, profile, host)
