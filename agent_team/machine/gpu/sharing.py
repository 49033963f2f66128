"""Whether somebody else is using a GPU: before a lease, and during a measurement."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from agent_team.machine.gpu.driver import GpuProcess, Usage

PATIENCE_SECONDS = 20
_SOME_MIB = 1024  # more than a driver keeps for itself
_CONTEXT_MIB = 256  # no compute job takes less
_SOME_PERCENT = 10
_HEAVY_PERCENT = 50
# These stay for as long as the machine is up. Prefixes, since Linux cuts a process's name short.
_RESIDENTS = (
    *("xorg", "xwayland", "gnome-shell", "gnome-remote-de", "mutter", "kwin", "plasmashell", "sway"),
    *("hyprland", "weston", "cinnamon", "cosmic-comp", "xfwm4", "sddm", "gdm", "lightdm"),
    *("nvidia-cuda-mps", "nvidia-persiste", "nv-hostengine"),
)
_CONTAINER_CLIENTS = {"docker", "docker-compose", "podman", "nerdctl"}
_DEVICE_FILES = ("/dev/nvidia", "/dev/kfd", "/dev/dxg")


@dataclass(frozen=True)
class User:
    who: str
    pid: int | None = None


def with_names(usage: Usage) -> Usage:
    """The reading with each process's name, where this machine knows the pid."""
    return replace(usage, processes=tuple(replace(p, name=p.name or _name(p.pid)) for p in usage.processes))


def _name(pid: int) -> str:
    with suppress(psutil.Error):
        return psutil.Process(pid).name() if pid > 1 else ""
    return ""


def _is_job(process: GpuProcess) -> bool:
    if not process.computes or Path(process.name).name.lower().startswith(_RESIDENTS):
        return False
    # Browsers and video players open a small compute context beside their window.
    return not process.draws or (process.used_mib or 0) > _SOME_MIB


def _as_user(process: GpuProcess) -> User:
    return User(Path(process.name).name or "a process outside this container", process.pid)


class Occupancy:
    """Judges one GPU that nobody has leased, from a series of readings.

    A listed job or a heavy load blocks for as long as it lasts. A light load that no job explains may be
    a hidden job, the tail of our own, or a desktop: it blocks for a while, and then counts as the GPU's
    resting state.
    """

    def __init__(self) -> None:
        self._resting_mib = self._resting_percent = 0
        self._doubt_since: float | None = None
        self._last_read = 0.0

    def users(self, usage: Usage, now: float) -> list[User]:
        # Only count time in which the load was seen without a gap, or the ends of two of our own jobs would
        # add up.
        unbroken = now - self._last_read < PATIENCE_SECONDS / 2
        doubt_since = self._doubt_since if unbroken and self._doubt_since is not None else now
        self._doubt_since = None
        self._last_read = now
        if usage.fault:
            return [User(f"a driver fault ({usage.fault})")]
        if jobs := [_as_user(process) for process in usage.processes if _is_job(process)]:
            return jobs
        used = usage.used_mib or 0
        percent = usage.utilisation or 0
        unexplained = max(0, used - sum(process.used_mib or 0 for process in usage.processes))
        holds_more = unexplained > self._resting_mib + _SOME_MIB
        works_more = percent >= self._resting_percent + _SOME_PERCENT
        unlisted = [User("a process that the driver does not list")]
        fills_it = unexplained > max(_SOME_MIB, (usage.total_mib or 0) / 3)
        has_context = usage.used_mib is None or used >= _CONTEXT_MIB
        if fills_it or (holds_more and works_more) or (percent >= _HEAVY_PERCENT and has_context):
            return unlisted
        if not holds_more and not works_more:
            return []
        if now - doubt_since < PATIENCE_SECONDS:
            self._doubt_since = doubt_since
            return unlisted
        self._resting_mib = max(self._resting_mib, unexplained)
        self._resting_percent = max(self._resting_percent, percent)
        return []


class Measurement:
    """Tells the processes of one measurement from intruders. In doubt, a process is the measurement's."""

    def __init__(self, root_pid: int) -> None:
        self._root_pid = root_pid
        self._own: set[psutil.Process] = set()  # compared by pid and start time, so a reused pid differs
        self._started: float | None = None
        self._checkout: str | None = None
        self._uses_containers = False
        self._most_alive = self._most_on_gpu = 0
        self._crowded: set[str] = set()

    def intruder(self, readings: Mapping[str, Usage]) -> str | None:
        """A description of another process on one of these GPUs, which are keyed by their labels; or None."""
        self._take_census()
        crowded_before = self._crowded
        self._crowded = set()
        for label, usage in readings.items():
            unplaced = 0
            for job in filter(_is_job, with_names(usage).processes):
                own = self._owns(job.pid)
                if own is False:
                    return f"{_as_user(job).who} (pid {job.pid}) used {label}"
                unplaced += own is None
            # Pids from another namespace can't be identified, only counted. It takes two readings to be sure,
            # since a process may have come and gone between the driver's list and ours.
            if unplaced > max(1, self._most_on_gpu or self._most_alive) and not self._uses_containers:
                if label in crowded_before:
                    return f"a process outside this container used {label}"
                self._crowded.add(label)
        return None

    def _take_census(self) -> None:
        with suppress(psutil.Error):
            root = psutil.Process(self._root_pid)
            self._started = self._started or root.create_time()
            self._own.update([root, *root.children(recursive=True)])
            self._checkout = self._checkout or root.environ().get("EAT_ROOT")
        self._own = {process for process in self._own if process.is_running()}
        self._uses_containers |= any(_name(process.pid) in _CONTAINER_CLIENTS for process in self._own)
        self._most_alive = max(self._most_alive, len(self._own))
        self._most_on_gpu = max(self._most_on_gpu, _count_on_gpu(self._own))

    def _owns(self, pid: int) -> bool | None:
        """Whether the process is the measurement's. None if the pid can't tell: some sandboxes report all as 0 or 1."""
        if pid <= 1:
            return None
        try:
            process = psutil.Process(pid)
            if process in self._own:
                return True
            if self._started is None or process.status() == psutil.STATUS_ZOMBIE:
                return None
            if process.create_time() < self._started:
                return False
            if self._uses_containers:
                return None  # a container's processes descend from its engine
            return not self._own.isdisjoint(process.parents()) or self._is_own_daemon(process)
        except (psutil.Error, ProcessLookupError):
            return None

    def _is_own_daemon(self, process: psutil.Process) -> bool:
        """A server that the measurement detached keeps its session, or at least its environment."""
        with suppress(psutil.AccessDenied, PermissionError):
            if os.getsid(process.pid) == self._root_pid:
                return True
            return self._checkout is not None and process.environ().get("EAT_ROOT") == self._checkout
        return False


def _count_on_gpu(processes: Iterable[psutil.Process]) -> int:
    """How many have a GPU open, or may have. psutil's open_files leaves devices out."""
    count = 0
    for process in processes:
        try:
            count += any(_is_device(link) for link in Path(f"/proc/{process.pid}/fd").iterdir())
        except OSError as error:
            count += isinstance(error, PermissionError)
    return count


def _is_device(link: Path) -> bool:
    with suppress(FileNotFoundError):
        return str(link.readlink()).startswith(_DEVICE_FILES)
    return False
