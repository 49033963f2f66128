"""Runs the user's commands, and measures their time and memory from outside."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..readers.base import plain_text
from .settings import Failed, Settings

# Hidden from the program, which could otherwise tell the checked runs from the others, and cheat in those.
_PRIVATE = ("EAT_CHECKED", "EAT_KNOWN")
_MEMORY_INTERVAL = 0.1


class Finished(NamedTuple):
    """A command that has ended."""

    code: int
    seconds: float
    stdout: bytes
    stderr: bytes
    peak_mb: float = 0

    @property
    def text(self) -> str:
        """Standard output comes last, so that it wins where the last match counts."""
        return plain_text(self.stderr + b"\n" + self.stdout)


def environment(task: Settings, root: Path, copy: Path, seed: int) -> dict[str, str]:
    """The caller's environment, with each search path into `root` turned to `copy`, where commands run."""
    env = {"PYTHONHASHSEED": "0", **os.environ, **task["variables"]}
    env.update(EAT_ROOT=str(copy), EAT_SEED=str(seed))
    for name, first in task["search_paths"].items():
        paths = [copy / path for path in first]
        for entry in filter(None, env.get(name, "").split(":")):
            inside = entry.startswith("/") and f"{os.path.realpath(entry)}/".startswith(f"{root}/")
            paths.append(copy / Path(entry).resolve().relative_to(root) if inside else Path(entry))
        env[name] = ":".join(map(str, paths))
    env["ASV_PYTHONPATH"] = env["PYTHONPATH"]  # asv drops the usual variable
    return {name: value for name, value in env.items() if name not in _PRIVATE}


def shell(command: str, folder: Path, env: dict[str, str]) -> Finished:
    """Run a command that must succeed."""
    bash = ["bash", "-o", "pipefail", "-c", command]
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        started = time.perf_counter()
        child = subprocess.Popen(
            bash, cwd=folder, env=env, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr
        )
        ended = threading.Event()
        totals = [0]
        threading.Thread(target=_watch_memory, args=(child.pid, ended, totals), daemon=True).start()
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - started
        ended.set()
        child.returncode = os.waitstatus_to_exitcode(status)
        largest = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        stdout.seek(0)
        stderr.seek(0)
        done = Finished(
            child.returncode, seconds, stdout.read(), stderr.read(), max(largest, *totals) / 2**20
        )
    if done.code:
        tail = (done.stdout[-1500:] + done.stderr[-1500:]).decode(errors="replace")
        raise Failed(f"`{command}` exited with {done.code}:\n{tail}")
    return done


def _watch_memory(pid: int, ended: threading.Event, totals: list[int]) -> None:
    """The kernel keeps the peak of the largest process only, so the sum over several is sampled."""
    while not ended.wait(_MEMORY_INTERVAL):
        family = [pid]
        for member in family:
            with suppress(OSError):
                for children in Path(f"/proc/{member}/task").glob("*/children"):
                    family += map(int, children.read_text().split())
        if len(family) > 2:  # reading this stalls a process briefly, so one program under a shell is spared
            totals.append(sum(map(_own_share_of_memory, family)))


def _own_share_of_memory(pid: int) -> int:
    with suppress(OSError):
        for line in Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines():
            if line.startswith("Pss:"):
                return int(line.split()[1]) * 1024
    return 0
