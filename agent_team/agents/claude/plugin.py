"""Claude Code as a plug-in."""

import importlib
from collections.abc import Mapping

from agent_team.agents.claude.login import (
    NO_LOGIN,
    config_folder,
    find_login,
    has_writable_config,
    logs_in_by_variable,
)
from agent_team.agents.claude.models import full_name, is_claude
from agent_team.agents.claude.pane import ClaudeInPane
from agent_team.agents.codex.models import is_openai
from agent_team.agents.plugin import AgentHost, AgentPlugin, AgentRequest, Login
from agent_team.agents.profiles import Profile
from agent_team.agents.protocol import Agent
from agent_team.agents.providers import configured_provider, gateway_login
from agent_team.errors import EatError
from agent_team.gateway.providers import Provider, anthropic
from agent_team.machine.room import this_room
from agent_team.task.config.agents import AgentConfig


class ClaudePlugin(AgentPlugin):
    """Claude Code, driven by its SDK or shown in a pane."""

    def provider(self, name: str, config: AgentConfig, env: Mapping[str, str]) -> Provider:
        return configured_provider(name, config, "anthropic", env) or anthropic(env)

    def login(self, request: AgentRequest, provider: Provider | None) -> Login:
        env = request.env
        if login := gateway_login(request.name, provider):
            return login
        if not (login := find_login(env)):
            raise EatError(NO_LOGIN)
        if not login.cloud and not logs_in_by_variable(env) and not has_writable_config(env):
            raise EatError(
                f"Claude Code renews its login in {config_folder(env)}, which is not writable. "
                "Set ANTHROPIC_API_KEY, or set CLAUDE_CONFIG_DIR to a writable folder and log in there."
            )
        return login

    def uses_gateway(self, request: AgentRequest, provider: Provider, login: Login) -> bool:
        if provider.key is not None:  # only the gateway has this key
            return True
        if login.cloud:
            return False
        wanted = request.task.gateway
        if login.subscription:  # Anthropic's terms bar other tools from relaying a Claude.ai token
            return bool(wanted)
        return wanted is not False or bool(this_room())

    def can_use(self, request: AgentRequest, model: str) -> bool:
        if model == request.wishes.variables.get("ANTHROPIC_MODEL") or is_claude(model):
            return True
        if request.has_agent_made_for(model):
            return False
        has_proxy = bool(request.env.get("ANTHROPIC_BASE_URL"))  # which may serve OpenAI's models too
        return has_proxy or not is_openai(model)

    def full_model_name(self, config: AgentConfig, env: Mapping[str, str], model: str | None) -> str | None:
        return model if config.base_url else full_name(model, env)

    def preload(self) -> None:
        importlib.import_module("agent_team.agents.claude.agent")

    def agent(self, profile: Profile, host: AgentHost) -> Agent:
        if host.tmux:
            return ClaudeInPane(host.tmux, profile, host.disallowed_tools)
        from agent_team.agents.claude.agent import ClaudeCode  # the SDK takes over a second to import

        return ClaudeCode(host.workspace, profile, host.disallowed_tools)


plugin = ClaudePlugin()
