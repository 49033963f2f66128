"""Starts, freezes and ends the driver, together with every process that the candidate starts."""

from __future__ import annotations

import ctypes
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from . import wire
from .arrays import Arrays
from .errors import Rejected

_PR_SET_PDEATHSIG, _PR_SET_DUMPABLE, _PR_SET_CHILD_SUBREAPER = 1, 4, 36
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else lambda *_: 0
_SHOWN_BYTES = 6000
_STEP_SECONDS = 300  # the limit for a step that runs none of the candidate's code


class ChildProcess:
    """The driver's process, as the judge controls it."""

    def __init__(self, arrays: Arrays, env: Mapping[str, str]) -> None:
        _prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)  # the candidate can't open the judge's memory or output
        _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # detached processes stay the judge's descendants
        self.memory = wire.SharedMemory(arrays)
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self.orphans: list[int] = []
        """The frozen processes that have left the driver's group."""
        ours, theirs = socket.socketpair()
        ours.settimeout(_STEP_SECONDS)
        self._channel = wire.Channel(ours)
        passed = (theirs.fileno(), self.memory.descriptor)
        arguments = ["--driver", arrays.library.__name__, arrays.device, *map(str, passed)]
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-B", "-u", "-X", "faulthandler", str(Path(__file__).parent), *arguments],
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=passed,
                start_new_session=True,
                preexec_fn=lambda: _prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0),
            )

    @property
    def pid(self) -> int:
        return self._process.pid

    def send(self, kind: bytes, body: bytes = b"") -> None:
        try:
            self._channel.send(kind, body)
        except OSError:
            raise self._ended() from None

    def answer(self, seconds: float = _STEP_SECONDS, spin: bool = False) -> bytes:
        deadline = time.monotonic() + seconds
        try:
            while not (message := self._channel.receive(min(1, seconds), spin)):
                spin = False
                if self._process.poll() is not None:
                    raise self._ended()
                if time.monotonic() > deadline:
                    raise Rejected(f"it gave no answer in {seconds:g} s")
        except OSError:
            raise self._ended() from None
        if message[0] != wire.DONE:
            raise Rejected(message[1][:500].decode(errors="replace"))
        return message[1]

    def ask(self, kind: bytes, body: bytes = b"", seconds: float = _STEP_SECONDS) -> None:
        self.thaw()
        self.send(kind, body)
        self.answer(seconds)

    def halt(self) -> None:
        """Send the stop signal, without waiting for it to take effect."""
        self._signal(signal.SIGSTOP)

    def freeze(self) -> None:
        """Stop every thread and process of the candidate's, so that none works while the clock is off."""
        self.halt()
        deadline = time.monotonic() + _STEP_SECONDS
        while not (change := os.waitpid(self._process.pid, os.WUNTRACED | os.WNOHANG))[0]:
            if time.monotonic() > deadline:
                raise Rejected("its process could not be stopped between calls")
            time.sleep(1e-4)
        if not os.WIFSTOPPED(change[1]):
            self._process.returncode = os.waitstatus_to_exitcode(change[1])
            raise self._ended()
        self._catch_orphans()

    def thaw(self) -> None:
        self._signal(signal.SIGCONT)
        self.orphans = []  # they may exit now, and their ids may be reused

    def close(self) -> str:
        """End the candidate's processes, and return the last of what they printed."""
        self.halt()
        self._catch_orphans()
        self._signal(signal.SIGKILL)
        self._process.wait()
        with self._log, self._channel.end:
            self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - _SHOWN_BYTES))
            return self._log.read(_SHOWN_BYTES).decode(errors="replace")

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, number)
        for pid in self.orphans:
            with suppress(ProcessLookupError, PermissionError):
                os.kill(pid, number)

    def _catch_orphans(self) -> None:
        """Stop the processes that have left the driver's group, and those that they started meanwhile."""
        while new := _orphans(self._process.pid).difference(self.orphans):
            self.orphans += new
            self.halt()

    def _ended(self) -> Rejected:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        if (code := self._process.returncode) is None:
            return Rejected("it closed its connection to the judge")
        how = f"signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exit code {code}"
        return Rejected(f"its process ended with {how}")


def _orphans(group: int) -> set[int]:
    """This process's descendants outside `group` and its own session, which holds the reference's helpers."""
    children: dict[int, list[tuple[int, bool]]] = {}
    own_session = os.getsid(0)
    for name in filter(str.isdigit, os.listdir("/proc") if sys.platform == "linux" else ()):  # noqa: PTH208
        with suppress(OSError, ValueError):
            fields = Path("/proc", name, "stat").read_bytes().rpartition(b")")[2].split()
            parent, its_group, session = map(int, fields[1:4])
            children.setdefault(parent, []).append((int(name), its_group != group and session != own_session))
    family = [(os.getpid(), False)]
    for pid, _ in family:
        family += children.pop(pid, [])
    return {pid for pid, stray in family if stray}
