"""Finding Codex, and the login that it has stored."""

import importlib.util
import json
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from agent_team.machine.files import read_text

KEY_VARIABLES = ("CODEX_API_KEY", "OPENAI_API_KEY")
CODEX_LOGIN_FIX = "Set a valid OPENAI_API_KEY or log in with `codex login`"
CHATGPT_API = "https://chatgpt.com/backend-api/codex"
CHATGPT_HOSTS = ("chatgpt.com:443", "auth.openai.com:443")
LOGIN_FILE = "auth.json"
NO_CODEX = (
    "Codex is not installed. Put `codex` on PATH (npm install -g @openai/codex), "
    "or install EAT with its `codex` extra."
)


@dataclass(frozen=True)
class StoredLogin:
    file: Path
    key: str = field(repr=False)
    """Empty for a ChatGPT subscription."""


def codex_program(env: Mapping[str, str]) -> Path | None:
    spec = importlib.util.find_spec("codex_cli_bin")
    if spec and spec.origin and (bundled := Path(spec.origin).parent / "bin/codex").exists():
        return bundled
    found = shutil.which("codex", path=env.get("PATH"))
    return Path(found).absolute() if found else None


def codex_folder(env: Mapping[str, str]) -> Path:
    return Path(env.get("CODEX_HOME") or Path(env.get("HOME") or Path.home(), ".codex"))


def stored_login(env: Mapping[str, str]) -> StoredLogin | None:
    file = codex_folder(env) / LOGIN_FILE
    with suppress(OSError, ValueError, AttributeError):
        stored = json.loads(read_text(file))
        key = "" if stored.get("auth_mode") == "chatgpt" else str(stored.get("OPENAI_API_KEY") or "")
        if key or stored.get("tokens"):
            return StoredLogin(file, key)
    return None
