"""An agent program that runs beside the harness under a watchdog, until it ends or is closed."""

import asyncio
import signal
from contextlib import suppress
from pathlib import Path
from typing import Protocol

import psutil

from agent_team.machine.process import watchdog
from agent_team.machine.process.commands import WATCHDOG, Command, Processes

MAX_OUTPUT = 256 * 2**20
_KEPT_OUTPUT = 2**18


class Program(Protocol):
    """A running agent program, in the background or in a pane."""

    async def ended(self) -> int:
        """Wait for its exit code."""

    async def output(self) -> tuple[str, str]:
        """The end of what it printed, and of its error output."""

    async def close(self, hurry: bool) -> None: ...


class Background:
    """A `Program` with no terminal. The end of its output is kept."""

    def __init__(
        self, processes: Processes, orders: dict[str, str], process: asyncio.subprocess.Process
    ) -> None:
        self._processes = processes
        self._orders = orders
        self._process = process
        self._tails = (bytearray(), bytearray())
        self._readers = [asyncio.create_task(self._read(n)) for n in (0, 1)]
        self._printed = 0

    @classmethod
    async def start(cls, processes: Processes, command: Command, stdin: Path | None = None) -> "Background":
        orders = processes.orders(command)
        pipe = asyncio.subprocess.PIPE
        with (stdin or Path("/dev/null")).open("rb") as source:
            process = await asyncio.create_subprocess_exec(
                *WATCHDOG,
                cwd=command.cwd,
                env=orders,
                stdin=source,
                stdout=pipe,
                stderr=pipe,
                start_new_session=True,
            )
        return cls(processes, orders, process)

    async def ended(self) -> int:
        while self._process.returncode is None:  # `wait` would also wait for whoever holds its pipes
            await asyncio.sleep(0.02)
        await asyncio.wait(self._readers, timeout=1)
        return self._process.returncode

    async def output(self) -> tuple[str, str]:
        return self._tails[0].decode(errors="replace"), self._tails[1].decode(errors="replace")

    async def close(self, hurry: bool) -> None:
        if self._process.returncode is None:
            with suppress(psutil.Error):
                await end_watchdog(psutil.Process(self._process.pid), hurry)
        with suppress(TimeoutError):
            async with asyncio.timeout(2):
                await self.ended()
        if (self._process.returncode or 0) < 0 or self._process.returncode is None:
            await asyncio.to_thread(self._processes.sweep, self._orders)

    async def _read(self, index: int) -> None:
        stream = (self._process.stdout, self._process.stderr)[index]
        tail = self._tails[index]
        while stream and (chunk := await stream.read(2**16)):
            self._printed += len(chunk)
            if self._printed > MAX_OUTPUT and self._process.returncode is None:
                watchdog.send([self._process.pid], signal.SIGUSR1)
            tail += chunk
            del tail[:-_KEPT_OUTPUT]


async def end_watchdog(process: psutil.Process, hurry: bool) -> None:
    process.send_signal(signal.SIGUSR1 if hurry else signal.SIGTERM)
    try:
        async with asyncio.timeout(watchdog.SHORT_GRACE + 2 if hurry else None):
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                await asyncio.sleep(0.002)
    except asyncio.CancelledError:
        await end_watchdog(process, hurry=True)
        raise
    except TimeoutError:
        return
