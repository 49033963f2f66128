"""The task's own scripts around a team: pre_team.sh, snapshot.sh and done.sh."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import psutil

from agent_team.agents.claude.login import users_own_work
from agent_team.home import JOURNAL
from agent_team.journal.events import HookRan
from agent_team.loop.protocols import Context
from agent_team.machine.files import write_whole
from agent_team.machine.git.checkout import Checkout
from agent_team.machine.gpu.devices import showing_only
from agent_team.machine.process.commands import MAX_OUTPUT, Command, Finished, Processes
from agent_team.units import clip
from agent_team.workspace.workspace import Access

# Runs a script with its output in the file $0, prints its exit code, and stays so that its children may.
# A file, since a server that logs to a pipe would be ended for printing without end.
_STAY = '"$@" > "$0" 2>&1; echo "$?"; exec sleep 100000000'


async def run_hook(context: Context, name: str, commit: str, step: str = "") -> int | None:
    """Run it once, in a throw-away checkout of `commit`. Returns its exit code; None if the task has none."""
    path = f"{context.path}/{step or name}"
    script = _script(context, name)
    if script and path not in context.history.hooks:
        async with _checked_out(context, commit) as checkout:
            command = await _command(context, checkout, name, path, script)
            done = await context.workspace.processes.run(command, context.config.shell_timeout)
        _record(context, name, path, done)
    return context.history.hooks.get(path)


@asynccontextmanager
async def pre_team(context: Context) -> AsyncIterator[None]:
    """Runs pre_team.sh. Whatever it leaves running, such as a server, lives until the block ends."""
    path = f"{context.path}/pre_team"
    script = _script(context, "pre_team")
    if not script or not _pre_team_is_due(context, path):
        yield
        return
    async with _checked_out(context, context.start) as checkout:
        log = checkout.scratch / "pre_team.log"
        staying = _Staying(context.workspace.processes, log)
        argv = ["bash", "-c", _STAY, str(log), *script]
        staying.start(await _command(context, checkout, "pre_team", path, argv, staying.hear))
        try:
            done = await staying.script_ended(context.config.shell_timeout)
            _record(context, "pre_team", path, done, left_running=staying.left_running())
            yield
        finally:
            await staying.end()


def _pre_team_is_due(context: Context, path: str) -> bool:
    """It runs once. But its servers die with the harness, so a resumed iteration needs them started again."""
    earlier = [event for event in context.history.all_of(HookRan) if event.path == path]
    if not earlier:
        return not context.iteration.proposed
    return earlier[-1].left_running and not context.iteration.advanced


class _Staying:
    """A script whose watchdog, and so its children, stay after its end."""

    def __init__(self, processes: Processes, log: Path) -> None:
        self._processes = processes
        self._log = log
        self._printed = b""
        self._watchdog: int | None = None

    def hear(self, stream: int, data: bytes) -> None:
        if stream == 1:
            self._printed += data

    def start(self, command: Command) -> None:
        async def note_pid(pid: int) -> None:
            self._watchdog = pid

        self._running = asyncio.create_task(self._processes.run(command, None, note_pid))

    async def script_ended(self, timeout: float) -> Finished:
        clock = self._processes.clock
        began = clock.now()
        while not (code := self._printed.strip()).isdigit():
            if (await asyncio.wait([self._running], timeout=0.05))[0]:  # the sandbox did not start
                return self._running.result()
            flooded = self._log.exists() and self._log.stat().st_size > MAX_OUTPUT
            if flooded or clock.now() - began > timeout:
                await self.end()
                return Finished(
                    1, self._output(), b"", clock.now() - began, "flood" if flooded else "timeout"
                )
        return Finished(int(code), self._output(), b"", clock.now() - began, None)

    def left_running(self) -> bool:
        """Whether the script left a process. If it did not, those below the watchdog form a single chain."""
        with suppress(psutil.Error):
            below = psutil.Process(self._watchdog).children(recursive=True) if self._watchdog else []
            parents = [process.ppid() for process in below]
            return len(set(parents)) < len(parents)
        return False

    async def end(self) -> None:
        self._running.cancel()
        await asyncio.wait([self._running])

    def _output(self) -> bytes:
        # The script may run a candidate's code, so the harness follows no link in the log's place.
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        with suppress(OSError), os.fdopen(os.open(self._log, flags), "rb") as log:
            return log.read(MAX_OUTPUT) or b""
        return b""


def _script(context: Context, name: str) -> list[str]:
    """Hooks belong to the run's own iterations, so an inner loop has none."""
    return [] if context.loop.path else context.task.script(f"{name}.sh")


@asynccontextmanager
async def _checked_out(context: Context, commit: str) -> AsyncIterator[Checkout]:
    workspace = context.workspace
    checkout = workspace.slots.take("hook")
    try:
        await workspace.reset_for_scripts(checkout, commit)
        yield checkout
    finally:
        workspace.slots.release(checkout)


async def _command(
    context: Context,
    checkout: Checkout,
    name: str,
    path: str,
    argv: Sequence[str],
    hear: Callable[[int, bytes], None] | None = None,
) -> Command:
    workspace = context.workspace
    history = context.history
    env = showing_only(workspace.gpus, await workspace.environment(checkout, path, name))
    env |= {"EAT_BEST_SCORE": repr(history.best_score), "EAT_BEST_COMMIT": history.best_commit}
    # A hook is the user's own, but it may run a candidate's code.
    record = workspace.places.record
    access = Access(writable=[record], readable=[record / JOURNAL], hidden=users_own_work(env), loose=True)
    return Command([*workspace.sandbox(checkout, env, access), *argv], checkout.root, env, hear=hear)


def _record(context: Context, name: str, path: str, done: Finished, *, left_running: bool = False) -> None:
    journal = context.journal
    write_whole(context.folder / f"{name}.txt", journal.redact(clip(done.output, 1_000_000)))
    if done.cut or (done.code and name != "done"):
        how = f"was ended ({done.cut})" if done.cut else f"exited with code {done.code}"
        output = f"{context.history.run.record_path}/iter_{context.path}/{name}.txt"
        journal.warn(f"{name}.sh {how}; its output is in {output}.")
    code = done.code or int(bool(done.cut))
    journal.append(HookRan(path=path, code=code, left_running=left_running))
