"""Codex as a plug-in."""

from collections.abc import Mapping

from agent_team.agents.claude.models import is_claude
from agent_team.agents.codex.login import KEY_VARIABLES, is_bundled, require_codex, stored_login
from agent_team.agents.codex.models import DEFAULT_MODEL, is_openai
from agent_team.agents.plugin import AgentHost, AgentPlugin, AgentRequest, Login
from agent_team.agents.profiles import Profile
from agent_team.agents.protocol import Agent
from agent_team.agents.providers import (
    configured_provider,
    gateway_login,
    openai_key_variables,
    openai_provider,
)
from agent_team.errors import EatError
from agent_team.gateway.providers import Provider
from agent_team.task.config.agents import AgentConfig


class CodexPlugin(AgentPlugin):
    """Codex. It reports no dollars, so its requests always pass the gateway."""

    def provider(self, name: str, config: AgentConfig, env: Mapping[str, str]) -> Provider:
        return configured_provider(name, config, "openai", env) or openai_provider(env, stored_login(env))

    def login(self, request: AgentRequest, provider: Provider | None) -> Login:
        racers = request.task.ensemble.individuals or ()
        require_codex(request.env, try_it=request.name in (*request.wishes.names, *racers))
        if login := gateway_login(request.name, provider):
            return login
        if not stored_login(request.env):
            raise EatError("Codex is not logged in. Set OPENAI_API_KEY, or log in with `codex login`.")
        return Login("your ChatGPT subscription", subscription=True)

    def can_use(self, request: AgentRequest, model: str) -> bool:
        return model != request.wishes.variables.get("ANTHROPIC_MODEL") and not is_claude(model)

    def is_made_for(self, model: str) -> bool:
        return is_openai(model)

    def own_model(self, request: AgentRequest) -> str | None:
        config = request.config
        if request.name != config.program:  # an agent that the task defines has only the task's settings
            return config.model
        return request.wishes.variables.get("CODEX_MODEL") or config.model

    def full_model_name(self, config: AgentConfig, env: Mapping[str, str], model: str | None) -> str | None:
        return model or (DEFAULT_MODEL if is_bundled() else None)

    def key_variables(self, config: AgentConfig) -> tuple[str, ...]:
        return openai_key_variables(config)

    def uses_codex_login(self, config: AgentConfig, env: Mapping[str, str]) -> bool:
        has_key = any(env.get(name, "").strip() for name in KEY_VARIABLES)
        return not (has_key or config.base_url or config.key_env)

    def agent(self, profile: Profile, host: AgentHost) -> Agent:
        from agent_team.agents.codex.agent import Codex  # with aiohttp, which a launch's checks don't need

        return Codex(host.workspace, profile, host.tmux)


plugin = CodexPlugin()
