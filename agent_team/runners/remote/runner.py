"""The one remote runner, which SSH, Slurm and Ray each give a transport."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import replace

from agent_team.errors import EatError, UsageError
from agent_team.journal.journal import Journal
from agent_team.runners.commands import RemoteCommand
from agent_team.runners.in_checkout import command_build, require_built
from agent_team.runners.protocol import MAX_LOSSES, Build, Lost, Need
from agent_team.runners.remote.device import RemoteDevice
from agent_team.runners.remote.host import Host
from agent_team.runners.remote.nodes import device_name
from agent_team.runners.remote.placement import Placement
from agent_team.runners.remote.pool import Pool
from agent_team.runners.remote.transport import Transport
from agent_team.runners.remote.wire import Broken
from agent_team.units import some
from agent_team.workspace.workspace import Workspace


@asynccontextmanager
async def open_remote(
    transport: Transport, workspace: Workspace, journal: Journal, commit: str
) -> AsyncIterator["RemoteRunner"]:
    """`commit` holds the task, and is what the nodes are set up from."""
    pool = Pool(transport, workspace, journal)
    try:
        await pool.start(commit)
        yield RemoteRunner(pool)
    finally:
        await pool.close()


class RemoteRunner:
    """Builds and measures on the nodes that a transport reaches."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self.remote = self

    @property
    def device_kind(self) -> str:
        return device_name(self._pool.gpu_type, self._pool.transport.label)

    @property
    def width(self) -> int:
        pool = self._pool
        count = pool.config.eval_gpus
        hosts = pool.usable(count)
        if not pool.gpu_type:
            return max(len(hosts), 1)
        return max(sum(host.node.devices(pool.gpu_type) // count for host in hosts), 1)

    async def admit(self, build: Build) -> None:
        """Nothing happens yet: it is built on whichever node is chosen to measure it."""

    async def discard(self, build: Build) -> None:
        for connection in list(self._pool.connections):
            if build in connection.builds and not self._pool.hurried():
                with suppress(Broken):
                    await connection.agent.discard(connection.builds.pop(build))

    def open_device(self, need: Need) -> RemoteDevice:
        return RemoteDevice(self._pool, need)

    def describe(self) -> str:
        return "\n".join(sorted(str(host.node) for host in self._pool.hosts))

    async def set_up_all(self) -> list[str]:
        pool = self._pool
        hosts = pool.usable(pool.config.eval_gpus)
        if pool.transport.shares_setup:
            hosts = hosts[:1]
        ready = await asyncio.gather(*map(self._set_up, hosts))
        if not any(ready):
            raise pool.no_node_error()
        return sorted(filter(None, ready))

    async def execute(
        self, command: RemoteCommand, path: str, need: Need, hear: Callable[[int, bytes], None]
    ) -> tuple[int, list[str]]:
        pool = self._pool
        if pool.gpu_type and pool.usable(1) and not pool.usable(need.count):
            raise UsageError(
                f"No node has {need.count} GPUs. The nodes are {some(self.describe().splitlines())}."
            )
        async with command_build(self, command, path, pool.workspace.places.work) as build:
            device = self.open_device(need)
            try:
                for _ in range(MAX_LOSSES):
                    try:
                        await device.prepare(build)
                        require_built(build)
                        await device.hold()
                        require_built(build)  # it may have moved, and been built again
                        return await device.execute(build, command, hear)
                    except Lost as lost:
                        hear(2, f"\neat: {lost}, so the command starts again.\n".encode())
                        await self.discard(build)
            finally:
                await device.close()
        raise EatError(f"The command's node was lost {MAX_LOSSES} times.")

    async def _set_up(self, host: Host) -> str | None:
        """Set one host up. Returns its description, or None if that failed."""

        def on_wait(behind: tuple[str, ...]) -> None:
            if behind and "queue" in behind[0]:
                self._pool.journal.warn(f"Waiting for {behind[0]}.")

        placement = Placement(self._pool, Need("the set-up", 1, (), False, on_wait, lambda *_: None))
        try:
            connection = await placement.go_to(host, pinned=True)
            return str(replace(host.node, name=connection.name))
        except Broken:
            return None
        finally:
            await placement.leave()
