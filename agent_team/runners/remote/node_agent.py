"""The process on a node that runs the local runner for a remote harness, until the connection ends."""

import asyncio
import os
import signal
import sys
import tempfile
import uuid
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from agent_team.errors import EatError
from agent_team.journal.events import Calibration
from agent_team.machine.clock import Clock
from agent_team.machine.files import remove
from agent_team.machine.git.repo import Repo, without_git_redirects
from agent_team.machine.gpu.devices import Gpu, initialise_cuda, list_gpus
from agent_team.machine.gpu.leases import Leases
from agent_team.machine.process import watchdog
from agent_team.machine.process.commands import Processes
from agent_team.machine.process.isolation import why_unavailable
from agent_team.machine.state import state_folder
from agent_team.runners.commands import RemoteCommand
from agent_team.runners.local import LocalDevice, LocalRunner, was_killed
from agent_team.runners.protocol import Build, Measurement, Need
from agent_team.runners.remote import bootstrap
from agent_team.runners.remote.home import Home, missing_links
from agent_team.runners.remote.streams import (
    Write,
    as_callbacks,
    open_pipes,
    receive_folder,
    send_file,
    writing_to,
)
from agent_team.runners.remote.supply import SETUP, Briefing, Supply
from agent_team.runners.remote.wire import Broken, Peer
from agent_team.task.secrets import RAY_LOGIN, ray_token_files
from agent_team.task.task import Task, load_task
from agent_team.units import some
from agent_team.workspace.workspace import (
    Machine,
    Places,
    Workspace,
    launch_variables,
    source_at_launch,
)

# A node that shuts down may kill the eval before this process. So a killed eval is reported only after this
# long, by when a shutdown has ended the connection and the harness sees a lost node instead of a failure.
_DYING_SECONDS = 3


class NodeAgent:
    """The service that a node offers to the harness, which names devices and builds by numbers of its choice."""

    def __init__(self, supply: Supply, processes: Processes, held: ExitStack) -> None:
        self._supply = supply
        self._processes = processes
        self._held = held
        self._builds: dict[int, Build] = {}
        self._devices: dict[int, LocalDevice] = {}
        self._granted: dict[str, tuple[Gpu, ...]] = {}
        self._heldout_version = ""
        self.work: Path | None = None

    async def devices(self) -> tuple[int, tuple[str, ...]]:
        """The number of CPUs, and the name of each GPU."""
        return os.cpu_count() or 1, tuple(gpu.name for gpu in await self._visible({}))

    async def open(self, briefing: Briefing, log: Callable[[str], None]) -> tuple[list[str], set[str]]:
        """Set the task up, unless that is done. Returns warnings, and the GPUs' names."""
        before = without_git_redirects(os.environ) | dict(briefing.variables)
        state = state_folder(before)
        # Nodes may share a home folder, so a shared set-up is kept apart by processor type.
        here = os.uname()
        own = state / "nodes" / f"{here.nodename}-{briefing.origin}"
        shared = state / "nodes" / f"{briefing.shared_by}-{here.machine}-{briefing.origin}"
        self._home = Home(shared if briefing.shared_by else own, briefing, self._supply, self._held)
        gpus = await self._gpus_of_type(briefing.gpu_type) if briefing.gpu_type else ()
        async with self._home.alone():
            self.work = work = self._home.new_work(own)
            repo = await self._home.check_out()
            task = load_task(repo, briefing.commit, briefing.folder, briefing.eval_command)
            self._processes.grace = task.config.grace
            unconfined = None if task.config.isolation == "off" else why_unavailable()
            if unconfined and task.config.isolation == "required":
                raise EatError(f"the task requires isolation, but {unconfined}")
            # A shared set-up may have made a linked path on another node's own disk.
            if not self._home.is_set_up or missing_links(repo, task):
                await self._set_up(repo, task, before, log)
                task = load_task(repo, briefing.commit, briefing.folder, briefing.eval_command)
            env = await source_at_launch(repo, task.folder, task.scripts.get("env.sh"), before)
        isolated = task.config.isolation != "off" and not unconfined
        hidden = (*briefing.private, *ray_token_files(before))
        machine = Machine(before, env, gpus, isolated, hidden, withheld=RAY_LOGIN)
        # A socket's path has at most about 100 bytes, which rules out the work folder.
        sockets = self._held.enter_context(tempfile.TemporaryDirectory(prefix="eat-node-", dir="/tmp"))
        places = Places(work / "record", state, work, Path(sockets))
        self._heldout = work / "heldout"
        workspace = Workspace(repo, task, places, self._processes, machine)
        self._runner = LocalRunner(workspace, Leases(gpus, env), self._heldout)
        self._unleased = self._runner.open_device(Need("", 1, (), False, _ignore, _ignore))
        warnings = [f"evals are not isolated there: {unconfined}"] if unconfined else []
        if lacking := [link for link in briefing.links if not (repo.root / link).exists()]:
            warnings.append(f"it lacks {some(lacking)}; {task.folder}/{SETUP} can make what the evals need")
        return warnings, {gpu.name for gpu in gpus}

    async def prepare(
        self,
        device: int,
        number: int,
        build: Build,
        heldout_version: str,
        archive: Callable[[Write], Awaitable[None]],
    ) -> tuple[dict[str, str], Measurement | None]:
        """Build it. Returns its `no_proxy` variables, which the harness extends for the gateway, and its failure."""
        if number in self._builds:
            await self._devices.get(device, self._unleased).prepare(self._builds[number])
        else:
            await self.release(device, False)
            await self._admit(number, build, heldout_version, archive)
        build = self._builds[number]
        if build.failure and build.failure.killed:
            await asyncio.sleep(_DYING_SECONDS)
        return {name: value for name, value in build.env.items() if name.lower() == "no_proxy"}, build.failure

    async def discard(self, number: int) -> None:
        if build := self._builds.pop(number, None):
            await self._runner.discard(build)
            if build.archive:
                remove(build.archive)

    async def hold(
        self,
        device: int,
        who: str,
        count: int,
        timed: bool,
        visible: Mapping[str, str],
        on_wait: Callable[[tuple[str, ...]], None],
    ) -> dict[str, int]:
        """Lease some of the GPUs that the scheduler has made `visible`, or the CPU. Returns their indices by UUID."""
        held = self._devices.get(device)
        if not held or not held.lease:
            among = held.among if held else self._runner.workspace.gpus
            if among and visible:
                among = await self._visible(visible)
            if self._runner.workspace.gpus and len(among) < count:
                raise Broken(f"the driver there finds {len(among)} of the {count} GPUs that were granted")
            held = self._runner.open_device(Need(who, count, among, timed, on_wait, _ignore))
            self._devices[device] = held
            await held.hold()
        return {gpu.uuid: gpu.index for gpu in held.gpus}

    async def release(self, device: int, wholly: bool) -> None:
        """Unless `wholly`, the device's next hold gets the same GPUs."""
        if held := self._devices.get(device):
            await held.release()
        if wholly:
            self._devices.pop(device, None)

    async def run(
        self,
        device: int,
        number: int,
        extra: Mapping[str, str],
        gateway: str,
        timeout: float,
        known: Calibration | None,
    ) -> tuple[Measurement, set[str], bool]:
        """Run the eval. Returns its result, and the build's `touched` and `installs` as they are now.

        `gateway` is an address in `extra`. A loopback port, open only while the eval runs, takes its place.
        """
        build = self._builds[number]
        with closing(await asyncio.start_server(self._to_gateway, "127.0.0.1", 0)) as server:
            forwarder = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
            here = {
                name: value.replace(gateway, forwarder) if gateway else value for name, value in extra.items()
            }
            result = await self._devices[device].run(build, here, timeout, known)
        if result.killed:
            await asyncio.sleep(_DYING_SECONDS)
        return result, build.touched, build.installs

    async def keep_leftovers(self, number: int) -> dict[str, str]:
        return await self._unleased.keep_leftovers(self._builds[number])

    async def untouched_leftovers(self, number: int) -> list[str]:
        return await self._unleased.untouched_leftovers(self._builds[number])

    async def execute(
        self,
        device: int,
        number: int,
        argv: Sequence[str],
        root: str,
        cwd: str,
        hear: Callable[[int, bytes], None],
        write: Write,
    ) -> tuple[int, list[str]]:
        """Run a command that was typed in `cwd` below `root`, and send back the files that it changed.

        Returns its exit code, and remarks.
        """
        with tempfile.TemporaryFile(dir=self.work) as archive:
            build = self._builds[number]
            command = RemoteCommand(argv, root, cwd, build.commit, archive)
            done, remarks = await self._devices[device].run_command(build, command, hear)
            if was_killed(done):
                await asyncio.sleep(_DYING_SECONDS)
            await send_file(archive, write)
        return done.code, remarks

    async def close(self) -> None:
        for device in list(self._devices):
            await self.release(device, True)
        while self._processes.in_use and watchdog.marked(f"cleanup/{self._processes.run_id}/"):
            await asyncio.sleep(0.2)
        if self.work:
            await asyncio.to_thread(remove, self.work)

    async def _admit(
        self, number: int, build: Build, heldout_version: str, archive: Callable[[Write], Awaitable[None]]
    ) -> None:
        assert self.work
        await self._home.fetch(self._runner.workspace.repo, build.commit)
        if build.heldout and heldout_version != self._heldout_version:
            self._heldout_version = ""
            await receive_folder(self._supply.heldout, self._heldout)
            self._heldout_version = heldout_version
        if build.archive:
            build.archive = self.work / f"archive-{number}"
            with build.archive.open("wb") as copy:
                await archive(writing_to(copy))
        self._builds[number] = build
        try:
            await self._runner.admit(build)
        except BaseException:
            await self.discard(number)
            raise

    async def _set_up(self, repo: Repo, task: Task, env: dict[str, str], log: Callable[[str], None]) -> None:
        try:
            await self._home.set_up(
                repo, task, self._processes, env | launch_variables(repo, task.folder), log
            )
        except EatError:
            await asyncio.sleep(_DYING_SECONDS)
            raise

    async def _visible(self, filters: Mapping[str, str]) -> tuple[Gpu, ...]:
        if (key := repr(filters)) not in self._granted:
            self._granted[key] = await asyncio.to_thread(list_gpus, {**os.environ, **filters})
        return self._granted[key]

    async def _gpus_of_type(self, gpu_type: str) -> tuple[Gpu, ...]:
        """The GPUs with this name. If none has it, the name is a scheduler's own, and all of them count."""
        if not (gpus := await self._visible({})):
            raise EatError("it should have GPUs, but no driver there lists one")
        gpus = tuple(gpu for gpu in gpus if gpu.name == gpu_type) or gpus
        await asyncio.to_thread(initialise_cuda, gpus, os.environ)
        return gpus

    async def _to_gateway(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            with suppress(Broken):
                await self._supply.gateway(*as_callbacks(reader, writer))
        finally:
            writer.close()


def _ignore(*_: object) -> None:
    pass


async def _serve(source: int, sink: int, timeout: float) -> None:
    peer = Peer(*await open_pipes(source, sink), timeout, trusted=True)
    for signum in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(signum, peer.close)
    with Clock() as clock, ExitStack() as held:
        processes = held.enter_context(Processes(f"node-{uuid.uuid4().hex}", clock, grace=1))
        node_agent = NodeAgent(peer.other, processes, held)
        try:
            await peer.serve(node_agent, on_end=lambda: setattr(processes, "hurry", True))
        finally:
            await node_agent.close()


def main(timeout: str) -> None:
    bootstrap.say(ready=True)
    # The connection moves to other descriptors, so that no child process can read it or print into it.
    source = os.dup(0)
    sink = os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    asyncio.run(_serve(source, sink, float(timeout)))


if __name__ == "__main__":
    main(sys.argv[1])
