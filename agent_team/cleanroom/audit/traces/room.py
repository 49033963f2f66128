"""What a clean room's own logs say about one run, and which paths lay inside that room."""

import json
import math
import os
import re
import shlex
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from pydantic import Field

from agent_team.home import EAT_HOME, PACKAGE
from agent_team.journal.events import Data, Launched

PROXY_LOG = "proxy.jsonl"
ROOMS_LOG = "rooms.jsonl"
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/dev", "/proc", "/sys")
_TOOLKITS = re.compile(r"/opt/(cuda|nvidia|rocm|amdgpu)[^/]*(/|$)")  # shown wherever they exist
_SCRATCH = ("/tmp", "/var/tmp")
_USUAL_TOPS = frozenset(
    {
        "home",
        "root",
        "Users",
        "mnt",
        "media",
        "srv",
        "data",
        "opt",
        "var",
        "run",
        "scratch",
        "workspace",
        "refs",
    }
)
_NOT_THERE = re.compile(r"No such file|does not exist|Permission denied|not found", re.IGNORECASE)


class ProxyRequest(Data):
    at: float
    method: str | None = ""
    host: str | None = ""
    port: int | None = None
    target: str | None = ""
    allowed: bool
    opening: str = ""
    """Which start of the sandbox it came from."""

    @property
    def address(self) -> str:
        return f"{self.host}:{self.port}" if self.host else "(no host)"


class Start(Data):
    """One start of sandbox.sh."""

    at: float
    opening: str = ""
    repository: str
    packages: tuple[str, ...] = ()
    command: tuple[str, ...] = ()
    allowed_hosts: tuple[str, ...] = ()
    visible: tuple[str, ...] = ()
    sources: dict[str, str] = Field(default_factory=dict)


@dataclass(frozen=True)
class Logs:
    """The part of a room's logs that belongs to one run."""

    starts: Sequence[Start] = ()
    requests: Sequence[ProxyRequest] = ()
    faults: Sequence[str] = ()
    beside: frozenset[str] = frozenset()
    """The sandbox's starts for other commands in this repository. No agent is named for their requests."""


_Line = TypeVar("_Line", ProxyRequest, Start)


def _read(file: Path, model: type[_Line], faults: list[str]) -> list[_Line]:
    found = []
    damaged = []
    try:
        with file.open("rb") as lines:
            for number, line in enumerate(lines, 1):
                try:
                    found += [model.model_validate(json.loads(line))] if line.strip() else []
                except (ValueError, RecursionError):
                    damaged.append(number)
    except OSError as error:
        faults.append(f"{file} can't be read: {error.strerror}")
    if damaged:
        faults.append(f"{file} has {len(damaged)} unreadable line(s), the first at line {damaged[0]}")
    return found


def read_logs(folder: Path, repository: Path, launches: Sequence[Launched], ended: float) -> Logs:
    """From the start that led to the run's first launch, up to the first start after the run `ended`."""
    faults: list[str] = []
    inside = [launch for launch in launches if launch.room]
    starts = _read(folder / ROOMS_LOG, Start, faults if inside else [])
    until = min((start.at for start in starts if start.at > ended), default=math.inf)
    # A record that was moved, or sent to a reviewer, is no longer where the room saw it.
    own = [start for start in starts if start.repository == str(repository)] or starts
    began = (inside or launches)[0].at
    openings = {Path(launch.sockets).parent.name for launch in inside}
    beside = frozenset(start.opening for start in own if start.opening and start.opening not in openings)
    foreign = {start.opening for start in starts if start.opening} - {start.opening for start in own}
    since = max(
        (start.at for start in own if start.at <= began and start.opening not in beside), default=None
    )
    if since is None and inside and not faults:
        faults.append(f"{folder / ROOMS_LOG} has no start of the sandbox that led to this run")
    since = began if since is None else since
    requests = _read(folder / PROXY_LOG, ProxyRequest, faults)
    return Logs(
        starts=[start for start in own if since <= start.at < until],
        requests=[
            request for request in requests if since <= request.at < until and request.opening not in foreign
        ],
        beside=beside,
        faults=faults,
    )


def is_under(path: str, folders: Iterable[str]) -> bool:
    return any(f"{path}/".startswith(f"{folder.rstrip('/')}/") for folder in folders)


class Mounts:
    """The paths that were visible in the room. Without a room's log, those that a room shows by default."""

    def __init__(
        self,
        repository: Path,
        launches: Sequence[Launched],
        starts: Sequence[Start],
        env: Mapping[str, str],
        record: Path,
        references: Iterable[str],
    ) -> None:
        rooms = [launch.room for launch in launches if launch.room]
        self.sources = [path for start in starts for path in start.sources]
        shown = [path for start in starts for path in (start.repository, *start.visible)]
        shown += [f"{room}/{name}" for room in rooms for name in ("work", "home")]
        shown += [path for launch in launches for path in (launch.work, launch.sockets)]
        home = f"{rooms[-1]}/home" if rooms else str(Path.home())
        if not starts:
            with suppress(ValueError):
                self.sources = [
                    str(Path(path).absolute()) for path in shlex.split(env.get("EAT_ALLOWED_RO", ""))
                ]
            shown += map(str, (repository, EAT_HOME, PACKAGE, sys.prefix, sys.base_prefix, "/opt"))
            shown += [f"{home}/{name}" for name in (".cache", ".local", ".claude")]
            shown += [path for path in references if path.startswith("/")]
        self._inside = {*_SYSTEM, *shown, *self.sources} - {"/", *_SCRATCH}
        self._rooms = [*rooms, *filter(None, [env.get("EAT_CLEAN")])]
        self._sandboxed = bool(rooms)
        self.variables = {"HOME": home, "TMPDIR": "/tmp", "EAT_RUN": str(record)}
        self.variables |= {"EAT_CLEAN": self._rooms[0]} if self._rooms else {}

    def is_outside(self, path: str, *, surely_a_path: bool, result: str) -> bool:
        """Whether the path lay outside the room. `result` is the call's output."""
        # What matters of a glob, or of a name with a variable in it, is the folder that it looks in.
        path = re.sub(r"/[^/]*[*?$\[{].*", "", path, flags=re.DOTALL)
        path = re.sub(r"^/proc/\w+/root(?=/)", "", path)
        leads_inside = any(is_under(inside, [path]) for inside in self._inside)
        if path in ("", "/", *_SCRATCH) or is_under(path, self._inside) or (leads_inside and self._sandboxed):
            return False
        if _TOOLKITS.match(path):
            return False
        if is_under(path, self._rooms):
            return True
        if scratch := next((folder for folder in _SCRATCH if is_under(path, [folder])), None):
            # Each agent has a private /tmp, which it may use. Only looking for the host's /tmp is a finding.
            top = "/".join(path.split("/")[: scratch.count("/") + 2])
            beside_the_room = any(is_under(inside, [top]) for inside in self._inside)
            lines = result.splitlines()  # a tool's one-line answer need not repeat the path
            missed = any(_NOT_THERE.search(line) and (path in line or len(lines) == 1) for line in lines)
            return beside_the_room or (missed and os.path.lexists(path))
        top = path.split("/")[1]
        return surely_a_path or top in _USUAL_TOPS or os.path.lexists(f"/{top}")
