"""Asks a GPU driver through a child process, with a deadline."""

import asyncio
import json
import subprocess
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agent_team.errors import EatError, UsageError
from agent_team.units import parse_duration, show_duration

_REAP_SECONDS = 2  # a process stuck inside the driver outlives even SIGKILL


class DriverError(EatError):
    """The driver is missing, broken or silent."""


class DriverTimeout(DriverError):
    def __init__(self, seconds: float) -> None:
        super().__init__(
            f"the GPU driver gave no answer in {show_duration(seconds)}; see whether nvidia-smi or amd-smi "
            "works, and raise EAT_GPU_TIMEOUT if it is only slow"
        )


@dataclass(frozen=True)
class Device:
    """A GPU or a MIG instance, as the driver lists it."""

    index: int
    uuid: str
    name: str
    alias: str = ""  # ROCm's runtime knows a card by another UUID than amdsmi does
    instances: tuple["Device", ...] = ()  # MIG
    file: str = ""
    instance: int | None = None


@dataclass(frozen=True)
class GpuProcess:
    """A process that the driver sees on a GPU."""

    pid: int  # as the driver numbers it, which in a container may not be as we do
    name: str = ""
    used_mib: int | None = None
    computes: bool = True
    draws: bool = False


@dataclass(frozen=True)
class Usage:
    """One reading of one GPU. None stands for what the driver won't tell."""

    processes: tuple[GpuProcess, ...] = ()
    used_mib: int | None = None
    total_mib: int | None = None
    utilisation: int | None = None
    fault: str | None = None


def _timeout(env: Mapping[str, str]) -> float:
    try:
        seconds = parse_duration(env.get("EAT_GPU_TIMEOUT") or "30s")
    except ValueError as error:
        raise UsageError(f"EAT_GPU_TIMEOUT: {error}") from None
    if not 0 < seconds <= 86400:
        raise UsageError("EAT_GPU_TIMEOUT must be more than 0 and at most a day; write it like 30s")
    return seconds


def _command(vendor: str, timeout: float) -> list[str]:
    # -P keeps the probe's neighbours from shadowing the modules that it imports.
    return [sys.executable, "-P", str(Path(__file__).with_name("probe.py")), vendor, str(timeout)]


def _decode(line: bytes) -> dict[str, Any]:
    if not line:
        raise DriverError("the GPU driver's library crashed")
    reply: dict[str, Any] = {}
    with suppress(ValueError):  # a sitecustomize may print before the probe starts
        decoded = json.loads(line)
        reply = decoded if isinstance(decoded, dict) else {}
    if "error" in reply:
        raise DriverError(reply["error"])
    return reply


def read_devices(vendor: str, env: Mapping[str, str]) -> tuple[Device, ...]:
    """Every GPU of one vendor, whatever the visibility variables say."""
    devices = []
    for found in _ask_once(vendor, {}, env).get("devices", ()):
        instances = tuple(
            Device(found["index"], **part, file=found["file"]) for part in found.pop("instances", ())
        )
        devices.append(Device(**found, instances=instances))
    return tuple(devices)


def start_cuda(env: Mapping[str, str]) -> None:
    """Call `cuInit` in a child process. That makes no context, so it disturbs no measurement."""
    _ask_once("nvidia", {"start_cuda": True}, env)


def _ask_once(vendor: str, request: dict[str, object], env: Mapping[str, str]) -> dict[str, Any]:
    timeout = _timeout(env)
    probe = subprocess.Popen(
        _command(vendor, timeout),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=env,
    )
    try:
        output, _ = probe.communicate(json.dumps({"id": 0, **request}).encode() + b"\n", timeout)
    except subprocess.TimeoutExpired:
        probe.kill()
        with suppress(subprocess.TimeoutExpired):
            probe.communicate(timeout=_REAP_SECONDS)
        raise DriverTimeout(timeout) from None
    return _decode(output.strip().rpartition(b"\n")[2])


class Monitor:
    """Reads usage through one lasting probe: starting the driver for each reading would disturb timings."""

    def __init__(self, vendor: str, env: Mapping[str, str]) -> None:
        self._vendor = vendor
        self._env = env
        self._probe: asyncio.subprocess.Process | None = None
        self._turn = asyncio.Lock()
        self._asked = 0

    async def read(self, uuids: Iterable[str]) -> dict[str, Usage]:
        timeout = _timeout(self._env)
        async with self._turn:
            try:
                async with asyncio.timeout(timeout):
                    reply = await self._ask(list(uuids), timeout)
            except (DriverError, OSError) as error:
                await self.close()
                if isinstance(error, TimeoutError):
                    raise DriverTimeout(timeout) from None
                raise DriverError(str(error)) from error
        return {
            uuid: Usage(tuple(GpuProcess(**process) for process in usage.pop("processes", ())), **usage)
            for uuid, usage in reply["usage"].items()
        }

    async def _ask(self, uuids: list[str], timeout: float) -> dict[str, Any]:
        self._probe = self._probe or await asyncio.create_subprocess_exec(
            *_command(self._vendor, timeout),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=self._env,
            start_new_session=True,
            limit=1 << 24,
        )
        requests = self._probe.stdin
        replies = self._probe.stdout
        assert requests and replies
        self._asked += 1
        requests.write(json.dumps({"id": self._asked, "uuids": uuids}).encode() + b"\n")
        while (reply := _decode(await replies.readline())).get("id") != self._asked:
            pass  # the answer to a reading that was cancelled
        return reply

    async def close(self) -> None:
        probe = self._probe
        self._probe = None
        if probe is None:
            return
        with suppress(ProcessLookupError):
            probe.kill()
        with suppress(TimeoutError):
            async with asyncio.timeout(_REAP_SECONDS):
                await probe.wait()
