"""Running a command under a watchdog, in bounded time and memory."""

import asyncio
import json
import os
import signal
import uuid
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from agent_team.machine.clock import Clock
from agent_team.machine.process import watchdog
from agent_team.machine.process.watchdog_pool import WATCHDOG as WATCHDOG
from agent_team.machine.process.watchdog_pool import WatchdogPool, WatchdogProcess

MAX_OUTPUT = 64 * 2**20


@dataclass(frozen=True)
class Command:
    argv: Sequence[str]
    cwd: Path
    env: Mapping[str, str]
    after_abort: Sequence[str] = ()
    hear: Callable[[int, bytes], None] | None = None
    """Gets the output as it comes, with its stream's number."""


@dataclass(frozen=True)
class Finished:
    code: int
    stdout: bytes
    stderr: bytes
    seconds: float
    cut: Literal["timeout", "flood"] | None

    @property
    def output(self) -> str:
        return (self.stdout + self.stderr).decode(errors="replace")


@dataclass
class Processes:
    """Starts the processes of one run. Leaving its `with` block ends the watchdogs that are idle."""

    run_id: str
    clock: Clock
    grace: float
    hurry: bool = False
    """Set for `stop --now`: a short grace, and no waiting for cleanup.sh."""
    in_use: set[Path] = field(default_factory=set)
    """The folders in which a cleanup.sh was left running."""
    _pool: WatchdogPool = field(default_factory=WatchdogPool, init=False)

    def __enter__(self) -> "Processes":
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.close()

    def orders(
        self, command: Command, drop: Iterable[str] = (), pid_file: Path | None = None
    ) -> dict[str, str]:
        """The environment in which `WATCHDOG` runs `command`."""
        # The watchdog is our own Python: the task's loader paths must reach the command alone.
        late = {name: value for name, value in command.env.items() if name.startswith(("LD_", "DYLD_"))}
        early = {name: value for name, value in command.env.items() if name not in late}
        own = {name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"}
        orders = {
            "command": list(command.argv),
            "after_abort": list(command.after_abort),
            "env": late,
            "drop": [*drop, *own],
            **self._terms(self._new_mark()),
            "pid_file": pid_file and str(pid_file),
        }
        return early | own | {watchdog.ORDERS: json.dumps(orders)}

    def _new_mark(self) -> str:
        return f"{self.run_id}/{uuid.uuid4().hex}"

    def _terms(self, mark: str) -> dict[str, object]:
        return {"parent": os.getpid(), "grace": self.grace, "mark": mark}

    def sweep(self, env: Mapping[str, str] | None = None) -> None:
        """End what is left under a watchdog that was itself killed: the one given `env`, or any of the run."""
        mark = json.loads(env[watchdog.ORDERS])["mark"] if env else f"{self.run_id}/"
        _kill_marked(mark)

    async def run(
        self,
        command: Command,
        timeout: float | None,
        watch: Callable[[int], Coroutine[None, None, None]] | None = None,
    ) -> Finished:
        """Run to the end. When this returns, no descendant of the command is alive.

        `watch` runs meanwhile. It is given the pid of a new watchdog, whose start is also the command's.
        """
        with ExitStack() as stack:
            output = stack.enter_context(_Output(command.hear))
            folder = os.open(command.cwd, os.O_RDONLY | os.O_DIRECTORY)
            stack.callback(os.close, folder)
            stdout, stderr = output.open_pipe(1), output.open_pipe(2)
            idle = None if watch else self._pool.take()
            process = idle or WatchdogProcess(command.env, errors=stderr)
            stack.callback(self._pool.give_back, process)
            process.hand_over([folder, stdout, stderr])
            if watch:
                stack.callback(asyncio.create_task(watch(process.pid)).cancel)
            return await self._follow(process, command, output, timeout)

    async def _follow(
        self, process: WatchdogProcess, command: Command, output: "_Output", timeout: float | None
    ) -> Finished:
        mark = self._new_mark()
        running = asyncio.create_task(process.run(_as_bytes(command) | self._terms(mark)))
        began = self.clock.now()
        cut: Literal["timeout", "flood"] | None = None
        try:
            while not (await asyncio.wait([running], timeout=0.1))[0]:
                late = timeout is not None and self.clock.now() - began > timeout
                if not cut and (late or output.flooded):
                    cut = "flood" if output.flooded else "timeout"
                    process.signal(signal.SIGTERM)
            seconds = self.clock.now() - began
            code = running.result()
            if code < 0:
                await asyncio.to_thread(_kill_marked, mark)
            output.close_write_ends()
            await happened(output.closed, 2)
        except asyncio.CancelledError:
            running.cancel()
            await self._abort(process, command.cwd)
            raise
        stdout, stderr = (bytes(output.streams[fd]) for fd in (1, 2))
        return Finished(code, stdout, stderr, seconds, "flood" if output.flooded else cut)

    async def _abort(self, process: WatchdogProcess, cwd: Path) -> None:
        """The caller is about to reuse the checkout and the lease, so this outlasts further cancellations."""
        patience = watchdog.SHORT_GRACE + 2
        while patience > 0:
            process.signal(signal.SIGUSR1 if self.hurry else signal.SIGTERM)
            with suppress(asyncio.CancelledError):
                await asyncio.sleep(0.02)
            if not process.is_alive:
                return
            if self.hurry:
                patience -= 0.02
        self.in_use.add(cwd)


def _as_bytes(command: Command) -> dict[str, object]:
    """The watchdog's Python may have another locale than this one, so all text is sent as bytes."""
    env = {name: value for name, value in command.env.items() if name != watchdog.MARK}
    return {
        "command": list(map(os.fsencode, command.argv)),
        "after_abort": list(map(os.fsencode, command.after_abort)),
        "env": {os.fsencode(name): os.fsencode(value) for name, value in env.items()},
    }


def _kill_marked(mark: str) -> None:
    watchdog.send(watchdog.marked(mark), signal.SIGKILL)


async def happened(event: asyncio.Event, within: float) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(within):
            await event.wait()
    return event.is_set()


class _Output:
    """Collects what a command prints, by the number of the stream."""

    def __init__(self, hear: Callable[[int, bytes], None] | None) -> None:
        self._hear = hear
        self._loop = asyncio.get_running_loop()
        self._pipes: dict[int, int] = {}
        self._write_ends: list[int] = []
        self.streams = {1: bytearray(), 2: bytearray()}
        self.flooded = False
        self.closed = asyncio.Event()

    def __enter__(self) -> "_Output":
        return self

    def __exit__(self, *_: object) -> None:
        self.close_write_ends()
        for stream in list(self._pipes):
            self._close(stream)

    def open_pipe(self, stream: int) -> int:
        """Returns the end for the command to write to."""
        self._pipes[stream], write_end = os.pipe()
        self._write_ends.append(write_end)
        os.set_blocking(self._pipes[stream], False)
        self._loop.add_reader(self._pipes[stream], self._read, stream)
        return write_end

    def close_write_ends(self) -> None:
        """Not before the watchdog has them: macOS can lose a descriptor that is closed while it is being sent."""
        while self._write_ends:
            os.close(self._write_ends.pop())

    def _read(self, stream: int) -> None:
        data = os.read(self._pipes[stream], 2**18)
        if not data:
            self._close(stream)
        elif len(self.streams[stream]) > MAX_OUTPUT:
            self.flooded = True
        else:
            self.streams[stream] += data
            if self._hear:
                self._hear(stream, data)

    def _close(self, stream: int) -> None:
        pipe = self._pipes.pop(stream)
        self._loop.remove_reader(pipe)
        os.close(pipe)
        if not self._pipes:
            self.closed.set()
