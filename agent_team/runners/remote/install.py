"""The launching machine's side of a node's start: finding a Python there, and sending what the bootstrap asks for."""

import asyncio
import base64
import hashlib
import importlib.metadata
import inspect
import io
import json
import re
import shlex
import zipfile
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from agent_team.errors import EatError
from agent_team.home import PACKAGE
from agent_team.runners.remote import bootstrap
from agent_team.runners.remote.transport import Shell
from agent_team.runners.remote.wire import Fault
from agent_team.units import show_duration

_DISTRIBUTION = "evolving-agent-teams"
# Only the launching machine talks to models and audits their work.
_NOT_ON_NODES = ("aiohttp", "claude-agent-sdk", "genai-prices", "huggingface-hub", "tree-sitter")
_REQUIREMENT = re.compile(r"[\w.-]+(?:>=[\w.]+)?")
# A command that comes over SSH gets a short PATH, so the usual homes of a newer Python are named too.
_USUAL_PYTHONS = (
    "python3 python3.14 python3.13 python3.12 python3.11 "
    "/opt/conda/bin/python3 ~/miniconda3/bin/python3 ~/miniforge3/bin/python3 "
    "~/.local/share/uv/python/cpython-3.1[1-9]*/bin/python3 ~/.pyenv/versions/3.1[1-9]*/bin/python3"
)
_INSTALL_SECONDS = 1800


async def start_node_agent(shell: Shell, remote_python: str | None, timeout: float) -> None:
    """Turn the shell into a node agent. Raises `EatError` if the node can't run one."""
    shell.writer.write(await asyncio.to_thread(_script, remote_python, shell.python, timeout))
    try:
        async with asyncio.timeout(_INSTALL_SECONDS):
            while not (message := await shell.message()).get("ready"):
                if "unfit" in message:
                    raise EatError(message["unfit"])
                if "fault" in message:
                    raise Fault(message["fault"])
                shell.writer.write(await asyncio.to_thread(_answer, message["want"], message["platform"]))
    except TimeoutError:
        raise Fault(f"EAT was not installed after {show_duration(_INSTALL_SECONDS)}") from None


def _script(remote_python: str | None, suggested: str, timeout: float) -> bytes:
    if remote_python:
        candidates = _quoted_path(remote_python)
        missing = f"`remote_python` is {remote_python}, which is not a Python 3.11 or later there"
    else:
        candidates = f"{shlex.quote(suggested)} {_USUAL_PYTHONS}"
        missing = (
            "it has no Python 3.11 or later. Install one, for example with `uv python install 3.12`, "
            "or name one with `remote_python`"
        )
    arguments = shlex.join([inspect.getsource(bootstrap), _release(), str(timeout), *_requirements()])
    refusal = bootstrap.MARK + json.dumps({"unfit": missing})
    # The braces make the shell read all of it before it runs any. -P is an error before Python 3.11.
    lines = [
        "{",
        'PATH="$PATH:$HOME/.local/bin"',
        f"for python in {candidates}; do",
        f'  "$python" -E -P -S -c "" </dev/null >/dev/null 2>&1 && exec "$python" -E -P -c {arguments}',
        "done",
        f"printf '\\n%s\\n' {shlex.quote(refusal)}; exit 1",
        "}\n",
    ]
    return "\n".join(lines).encode()


def _quoted_path(path: str) -> str:
    for home in ("~/", "$HOME/"):
        if path.startswith(home):
            return f'"$HOME"/{shlex.quote(path.removeprefix(home))}'
    return shlex.quote(path)


def _answer(wanted: str, platform: str) -> bytes:
    if wanted == "package":
        return _zipped(_package_files()) + b"\n"
    if platform == bootstrap.platform_tag():
        return _zipped(_library_files()) + b"\n"
    return b"\n"


@cache
def _package_files() -> dict[str, bytes]:
    """Read once, so that a run keeps to its own code when the clone is updated under it."""
    files = (file for file in PACKAGE.rglob("*") if file.is_file())
    paths = (file.relative_to(PACKAGE.parent) for file in files)
    wanted = sorted(path for path in paths if {"__pycache__", "_home"}.isdisjoint(path.parts))
    found = {str(path): (PACKAGE.parent / path).read_bytes() for path in wanted}
    version = importlib.metadata.version(_DISTRIBUTION)
    metadata = f"Metadata-Version: 2.1\nName: {_DISTRIBUTION}\nVersion: {version}\n"
    return found | {f"{_DISTRIBUTION.replace('-', '_')}-{version}.dist-info/METADATA": metadata.encode()}


@cache
def _release() -> str:
    """A hash of the code that runs on a node. A version number would not tell two clones apart."""
    digest = hashlib.sha256(" ".join(_requirements()).encode())
    for name, content in _package_files().items():
        digest.update(name.encode() + content)
    return digest.hexdigest()[:12]


def _requirements() -> list[str]:
    return [needed for needed in _required_by(_DISTRIBUTION) if not needed.startswith(_NOT_ON_NODES)]


def _required_by(distribution: str) -> list[str]:
    """Each as `name` or `name>=version`, without those of its extras."""
    listed = (line for line in importlib.metadata.requires(distribution) or () if "extra ==" not in line)
    return [match[0] for line in listed if (match := _REQUIREMENT.match(line))]


def _library_files() -> dict[str, bytes]:
    """The files of the libraries that a node needs, and of theirs, as they are installed here."""
    found: dict[str, bytes] = {}
    seen: set[str] = set()
    waiting = _requirements()
    while waiting:
        name = waiting.pop().partition(">=")[0]
        if name in seen:
            continue
        seen.add(name)
        try:
            files = importlib.metadata.files(name) or ()
        except importlib.metadata.PackageNotFoundError:  # needed on another platform only
            continue
        waiting += _required_by(name)
        own = (file for file in files if {"..", "__pycache__"}.isdisjoint(file.parts))
        found |= {str(file): file.read_binary() for file in own if Path(file.locate()).is_file()}
    return found


def _zipped(files: Mapping[str, bytes]) -> bytes:
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return base64.b64encode(buffer.getbuffer())
