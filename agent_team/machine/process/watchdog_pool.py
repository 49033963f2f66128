"""Watchdogs that take one command after another, so that an eval does not wait for a Python to start."""

import asyncio
import marshal
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from agent_team.home import PYTHON
from agent_team.machine.process import watchdog

_FOLDER = str(Path(watchdog.__file__).parent)
# It is imported, and not run as a script, so that Python need not compile it again at each start.
_START = f"import sys; sys.path.insert(0, {_FOLDER!a}); import watchdog; watchdog.start()"
WATCHDOG = (*PYTHON, "-BS" if sys.platform == "linux" else "-B", "-c", _START)
_MAX_IDLE = 4


class WatchdogProcess:
    """The harness's end of `watchdog.serve`."""

    def __init__(self, env: Mapping[str, str], errors: int) -> None:
        """`env` and `errors` are the variables and the error output of its first command."""
        # It is our own Python, so it gets little more than what that needs to find its libraries.
        needed = {
            "HOME": env.get("HOME"),
            "LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH"),
            "EAT_ROOT": env.get("EAT_ROOT"),  # by which the watch on a GPU knows the command's servers
        }
        self._channel, other_end = socket.socketpair()
        with other_end:
            self._process = subprocess.Popen(
                WATCHDOG,
                cwd="/",
                env={name: value for name, value in needed.items() if value},
                stdin=other_end.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=errors,
                start_new_session=True,
            )
        self._channel.setblocking(False)
        self.pid = self._process.pid
        self.is_idle = True
        """Whether it has finished its last command, and was never signalled."""
        self._signalled = False

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def hand_over(self, descriptors: Sequence[int]) -> None:
        """The next command's folder, output and error output."""
        self.is_idle = False
        with suppress(ConnectionError):  # it was killed, as `run` will find
            socket.send_fds(self._channel, [b"."], descriptors)

    async def run(self, orders: Mapping[str, object]) -> int:
        """The command's exit code, once none of its descendants is left. Negative if the watchdog was killed."""
        loop = asyncio.get_running_loop()
        with suppress(ConnectionError):
            await loop.sock_sendall(self._channel, marshal.dumps(dict(orders)))
            if answer := await loop.sock_recv(self._channel, 1):
                self.is_idle = not self._signalled
                return answer[0]
        return await asyncio.to_thread(self._process.wait)

    def signal(self, signum: int) -> None:
        """Have it end its command. It takes no other, since the signal might arrive late and end that one."""
        self._signalled = True
        self.is_idle = False
        self._process.send_signal(signum)
        with suppress(OSError):  # in case it is still waiting for the rest of its orders
            self._channel.shutdown(socket.SHUT_WR)

    def dismiss(self) -> None:
        """An idle one ends at once. Any other ends by itself, after its command's cleanup."""
        self._channel.close()
        if self.is_idle:
            self._process.kill()
            self._process.wait()
        else:
            threading.Thread(target=self._process.wait, daemon=True).start()


class WatchdogPool:
    """Keeps a few idle watchdogs."""

    def __init__(self) -> None:
        self._idle: list[WatchdogProcess] = []

    def take(self) -> WatchdogProcess | None:
        while self._idle:
            if (process := self._idle.pop()).is_alive:
                return process
            process.dismiss()
        return None

    def give_back(self, process: WatchdogProcess) -> None:
        if process.is_idle and len(self._idle) < _MAX_IDLE:
            self._idle.append(process)
        else:
            process.dismiss()

    def close(self) -> None:
        while self._idle:
            self._idle.pop().dismiss()
