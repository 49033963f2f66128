"""Whose API an agent's requests go to, and with which key."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from agent_team.agents.codex_login import CHATGPT_API, CODEX_LOGIN_FIX, KEY_VARIABLES, stored_login
from agent_team.agents.faults import CLAUDE_LOGIN_FIX
from agent_team.errors import UsageError
from agent_team.task.agents import AgentConfig

Api = Literal["anthropic", "openai"]
_URLS = {"anthropic": "https://api.anthropic.com", "openai": "https://api.openai.com/v1"}


@dataclass(frozen=True)
class Provider:
    api: Api
    url: str
    url_setting: str
    """Where the user would change `url`."""
    login_fix: str
    key: str | None = field(default=None, repr=False)
    """What the gateway logs in with; empty for an open server. None if the program brings its own login."""
    key_source: str = ""


def anthropic(env: Mapping[str, str]) -> Provider:
    return Provider("anthropic", _url("anthropic", env), "ANTHROPIC_BASE_URL", CLAUDE_LOGIN_FIX)


def provider_of(name: str, config: AgentConfig, env: Mapping[str, str]) -> Provider | None:
    """None for a command that the gateway can't meter. It does not check that there is a login."""
    if not (api := config.speaks):
        return None
    if config.base_url or config.key_env:
        setting = f"`agents.{name}.base_url`" if config.base_url else f"{api.upper()}_BASE_URL"
        fix = f"Set a valid {config.key_env}" if config.key_env else f"Set `agents.{name}.key_env`"
        key = env.get(config.key_env or "", "").strip()
        return Provider(api, config.base_url or _url(api, env), setting, fix, key, config.key_env or "")
    if api == "anthropic":
        return anthropic(env)
    stored = stored_login(env) if config.program else None
    keys = [(variable, env.get(variable, "").strip()) for variable in KEY_VARIABLES]
    keys += [(str(stored.file), stored.key)] if stored else []
    source, found = next(((source, key) for source, key in keys if key), ("", None))
    url = _url(api, env, CHATGPT_API if stored and not found else None)
    return Provider(api, url, "OPENAI_BASE_URL", CODEX_LOGIN_FIX, found, source)


def _url(api: Api, env: Mapping[str, str], default: str | None = None) -> str:
    variable = f"{api.upper()}_BASE_URL"
    url = (env.get(variable) or default or _URLS[api]).strip().rstrip("/")
    if not url.startswith(("http://", "https://")):
        raise UsageError(f"{variable} is {url!r}; it must begin with https://.")
    return url
