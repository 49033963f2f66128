"""Lending Claude Code's stored login to the room's home, and nothing else of the user's."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from agent_team.agents.claude_login import LOGIN_VARIABLES, config_folder
from agent_team.machine.files import remove
from agent_team.machine.room import WEB_TOOLS

_TOKENS = ".credentials.json"
_LOGIN = "claudeAiOauth"
_PROFILE_KEYS = ("oauthAccount", "primaryApiKey", "hasCompletedOnboarding")


class LentLogin:
    def __init__(self, env: Mapping[str, str], home: Path) -> None:
        self._outside, self._inside = config_folder(env) / _TOKENS, home / ".claude" / _TOKENS
        self._needed = not any(env.get(name) for name in LOGIN_VARIABLES)
        if self._inside.parent.is_symlink():
            remove(self._inside.parent)
        self._inside.parent.mkdir(exist_ok=True)
        _write(self._inside.parent / "settings.json", {"permissions": {"deny": WEB_TOOLS}})
        profile = (
            _read(Path(env.get("CLAUDE_CONFIG_DIR") or Path.home(), ".claude.json")) if self._needed else {}
        )
        _write(home / ".claude.json", {key: profile[key] for key in _PROFILE_KEYS if key in profile})
        self.sync()

    def sync(self) -> None:
        """A refresh token works once, so whichever side renewed the login hands the new one to the other."""
        outside = _read(self._outside)
        if not self._needed or _LOGIN not in outside or self._inside.parent.is_symlink():
            return
        inside = {} if self._inside.is_symlink() else _read(self._inside)
        if _expiry(inside) > _expiry(outside):
            _write(self._outside.resolve(), outside | {_LOGIN: inside[_LOGIN]})
        elif inside.get(_LOGIN) != outside[_LOGIN]:
            _write(self._inside, {_LOGIN: outside[_LOGIN]})


def _expiry(tokens: Mapping[str, Any]) -> float:
    with suppress(KeyError, TypeError, ValueError):
        return float(tokens[_LOGIN]["expiresAt"])
    return 0


def _read(file: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        if file.is_file() and isinstance(data := json.loads(file.read_bytes()), dict):
            return data
    return {}


def _write(file: Path, data: Mapping[str, Any]) -> None:
    draft = file.with_name(f"{file.name}.{os.getpid()}.tmp")
    remove(draft)
    with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as stream:
        json.dump(data, stream)
    draft.replace(file)
