"""The first program on a node: it installs the launching machine's EAT there once, and starts the node agent.

It is sent as text and runs before EAT exists on the node, so it imports only the standard library.
"""

import base64
import importlib.metadata
import io
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
import venv
import zipfile
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

MARK = "EAT-NODE "
AGENT = "agent_team.runners.remote.node_agent"
_KEPT_SECONDS = 30 * 86400


class Unusable(Exception):
    """One way of getting the libraries has failed."""


def say(**message: object) -> None:
    print(f"\n{MARK}{json.dumps(message)}", flush=True)


def platform_tag() -> str:
    """Compiled libraries may be copied between Pythons that agree on this."""
    return f"{sys.implementation.cache_tag}{sys.abiflags}-{sys.platform}-{platform.machine()}"


def _receive(what: str, folder: Path) -> None:
    say(want=what, platform=platform_tag())
    if not (line := sys.stdin.buffer.readline().strip()):
        raise Unusable("the launching machine has them for another platform")
    zipfile.ZipFile(io.BytesIO(base64.b64decode(line))).extractall(folder)


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"[0-9]+", version)]


def _borrow(requirements: Sequence[str], target: Path) -> list[str]:
    """Use this Python's own libraries. Like `_copy` and `_download`, it returns the folders that hold them."""
    for requirement in requirements:
        name, _, oldest = requirement.partition(">=")
        try:
            if _numbers(importlib.metadata.version(name)) < _numbers(oldest):
                raise Unusable(f"its {name} is older than {oldest}")
        except importlib.metadata.PackageNotFoundError:
            raise Unusable(f"it lacks {name}") from None
    return [folder for folder in sys.path if folder.endswith("-packages")]


def _copy(requirements: Sequence[str], target: Path) -> list[str]:
    _receive("libraries", target)
    return [target.name]


def _download(requirements: Sequence[str], target: Path) -> list[str]:
    uv = shutil.which("uv")
    installer = (
        [uv, "pip", "install", f"--python={sys.executable}"]
        if uv
        else [sys.executable, "-m", "pip", "install"]
    )
    _run([*installer, "--quiet", f"--target={target}", *requirements])
    return [target.name]


def _run(argv: Sequence[str | Path]) -> None:
    done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, cwd="/")
    if done.returncode:
        lines = done.stderr.decode(errors="replace").strip().splitlines()
        raise Unusable(" ".join(lines[-2:])[-400:] or f"{argv[0]} exited with code {done.returncode}")


def _install(folder: Path, requirements: Sequence[str]) -> None:
    """Make a virtual environment with EAT and its libraries. The Python that it is made from is not changed."""
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
    _receive("package", packages)
    ways = {f"using those of {sys.executable}": _borrow, "copying them": _copy, "downloading them": _download}
    failures = []
    for words, way in ways.items():
        shutil.rmtree(target := packages / "eat-libraries", ignore_errors=True)
        try:
            (packages / "eat-libraries.pth").write_text("\n".join([*way(requirements, target), ""]))
            _run([folder / "bin/python", "-E", "-P", "-c", f"import {AGENT}"])
            return
        except Unusable as error:
            failures.append(f"{words}: {error}")
    raise Unusable(
        f"EAT's libraries could not be installed ({'; '.join(failures)}). "
        f"Set `remote_python` to a Python that has {', '.join(requirements)}"
    )


def _environment(release: str, requirements: Sequence[str]) -> Path:
    shared_state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
    state = Path(os.environ.get("EAT_STATE_DIR") or shared_state / "eat").expanduser()
    releases = (
        state / "releases"
    ).resolve()  # resolved, since a sandbox does not show symbolic links above it
    python = zlib.crc32(os.fsencode(f"{sys.executable} {sys.version} {platform_tag()} {platform.libc_ver()}"))
    folder = releases / f"{release}-{python:08x}"
    if not folder.exists():
        releases.mkdir(parents=True, exist_ok=True, mode=0o700)
        for old in releases.iterdir():
            with suppress(OSError):
                if time.time() - old.stat().st_mtime > _KEPT_SECONDS:
                    shutil.rmtree(old)
        with tempfile.TemporaryDirectory(prefix="draft-", dir=releases) as draft:
            _install(Path(draft, "eat"), requirements)
            with suppress(OSError):  # another connection has installed the same meanwhile
                Path(draft, "eat").rename(folder)
    os.utime(folder)
    return folder


def main(release: str, timeout: str, *requirements: str) -> None:
    try:
        python = str(_environment(release, requirements) / "bin/python")
        os.chdir("/")
        os.execv(python, [python, "-E", "-P", "-m", AGENT, timeout])
    except Unusable as error:
        say(unfit=str(error))
    except OSError as error:
        say(fault=str(error))


if __name__ == "__main__":
    main(*sys.argv[1:])
