"""Lending the agent programs' stored logins to the room's home, and nothing else of the user's."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from agent_team.agents.claude.login import config_folder, logs_in_by_variable, stored_profile
from agent_team.agents.codex.login import LOGIN_FILE, codex_folder
from agent_team.machine.files import remove
from agent_team.machine.room import WEB_TOOLS

_TOKENS = ".credentials.json"


def prepare_claude_home(env: Mapping[str, str], home: Path) -> dict[Path, Path]:
    """Set up Claude Code's folder in the room. Returns the user's login file to mount, by its path inside.

    Anthropic's terms bar other tools from storing a Claude.ai token, so the stored login is neither read nor
    copied.
    """
    outside = config_folder(env) / _TOKENS
    inside = home / ".claude" / _TOKENS
    for path in (inside.parent, inside):
        if path.is_symlink():
            remove(path)
    inside.parent.mkdir(exist_ok=True)
    _write(inside.parent / "settings.json", {"permissions": {"deny": WEB_TOOLS}})
    _write(home / ".claude.json", stored_profile(env))
    if not outside.is_file():
        return {}
    if inside.is_file():  # an earlier version kept a copy here
        os.truncate(inside, 0)
    return {} if logs_in_by_variable(env) else {inside: outside.resolve()}


class LentCodexLogin:
    """A copy of Codex's login in the room, kept in step with the user's own."""

    def __init__(self, env: Mapping[str, str], home: Path, *, needed: bool) -> None:
        self._outside = codex_folder(env) / LOGIN_FILE
        self._inside = home / ".codex" / LOGIN_FILE
        if self._inside.parent.is_symlink():
            remove(self._inside.parent)
        self._agreed = _read(self._outside) if needed else {}
        if not self._agreed:
            remove(self._inside)
        elif _read(self._inside) != self._agreed:
            self._inside.parent.mkdir(exist_ok=True)
            _write(self._inside, self._agreed)

    def sync(self) -> None:
        """Copy the tokens from whichever side has renewed them.

        Agents have the file mounted, so it is rewritten in place.
        """
        if not self._agreed or self._inside.parent.is_symlink() or self._inside.is_symlink():
            return
        outside = _read(self._outside)
        inside = _read(self._inside)
        if outside and outside != self._agreed:
            self._agreed = outside
            with os.fdopen(
                os.open(self._inside, os.O_WRONLY | os.O_TRUNC | os.O_NOFOLLOW | os.O_NONBLOCK), "w"
            ) as file:
                json.dump(outside, file)
        elif outside and inside.get("tokens") and inside["tokens"] != outside.get("tokens"):
            self._agreed = outside | {name: inside.get(name) for name in ("tokens", "last_refresh")}
            _write(self._outside.resolve(), self._agreed)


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
