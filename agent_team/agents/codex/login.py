"""Finding Codex, and the login that it has stored."""

import importlib.util
import json
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from agent_team.errors import EatError
from agent_team.machine.files import read_utf8
from agent_team.units import clip

KEY_VARIABLES = ("CODEX_API_KEY", "OPENAI_API_KEY")
CODEX_LOGIN_FIX = "Set a valid OPENAI_API_KEY or log in with `codex login`"
CHATGPT_API = "https://chatgpt.com/backend-api/codex"
CHATGPT_HOSTS = ("chatgpt.com:443", "auth.openai.com:443")
LOGIN_FILE = "auth.json"
OLDEST_CODEX = (0, 167)


@dataclass(frozen=True)
class StoredLogin:
    """What `codex login` has saved."""

    file: Path
    key: str = field(repr=False)
    """Empty for a ChatGPT subscription."""


def require_codex(env: Mapping[str, str], *, try_it: bool = False) -> Path:
    """`try_it` also makes sure that a `codex` from PATH starts, and is new enough."""
    if bundled := _bundled():
        return bundled
    if not (found := shutil.which("codex", path=env.get("PATH"))):
        raise EatError(f"Codex is not installed. {_how_to_install()}")
    program = Path(found).absolute()
    if try_it and (flaw := _flaw(program, env)):
        raise EatError(f"{program} {flaw}. {_how_to_install()}")
    return program


def is_bundled() -> bool:
    """Whether Codex comes from the `codex` extra, and not from PATH."""
    return _bundled() is not None


def _bundled() -> Path | None:
    spec = importlib.util.find_spec("codex_cli_bin")
    program = Path(spec.origin).parent / "bin/codex" if spec and spec.origin else None
    return program if program and program.exists() else None


def _flaw(program: Path, env: Mapping[str, str]) -> str:
    try:
        done = subprocess.run(
            [program, "--version"], env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=120
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"does not start ({error})"
    if done.returncode:
        return f"does not start ({clip(' '.join(done.stderr.decode(errors='replace').split()), 300)})"
    version = re.search(r"(\d+)\.(\d+)", done.stdout.decode(errors="replace"))
    # One that is built from source calls itself 0.0.0.
    if version and (0, 0) < tuple(map(int, version.groups())) < OLDEST_CODEX:
        return f"is Codex {version[0]}, and EAT needs {OLDEST_CODEX[0]}.{OLDEST_CODEX[1]} or later"
    return ""


def _how_to_install() -> str:
    """The command that installs Codex into EAT's own environment.

    It names that environment, which a plugin's user has never seen, and which has no pip if uv made it.
    """
    python = sys.executable
    has_pip = importlib.util.find_spec("pip")
    install = [python, "-m", "pip", "install"] if has_pip else ["uv", "pip", "install", "--python", python]
    return (
        "Run `npm install -g @openai/codex@latest`, or add it to EAT's own environment: "
        f"`{shlex.join([*install, '--upgrade', 'openai-codex'])}`."
    )


def codex_folder(env: Mapping[str, str]) -> Path:
    return Path(env.get("CODEX_HOME") or Path(env.get("HOME") or Path.home(), ".codex"))


def stored_login(env: Mapping[str, str]) -> StoredLogin | None:
    file = codex_folder(env) / LOGIN_FILE
    with suppress(OSError, ValueError, AttributeError):
        stored = json.loads(read_utf8(file))
        key = "" if stored.get("auth_mode") == "chatgpt" else str(stored.get("OPENAI_API_KEY") or "")
        if key or stored.get("tokens"):
            return StoredLogin(file, key)
    return None
