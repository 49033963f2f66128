"""Where one measurement is: the host that it waits for or works on, and the device that it holds there."""

import asyncio
import itertools
import time
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from typing import TypeVar

from agent_team.runners.protocol import Build, Need
from agent_team.runners.remote.host import Host, NodeConnection
from agent_team.runners.remote.pool import Pool
from agent_team.runners.remote.transport import Reservation
from agent_team.runners.remote.wire import Broken

T = TypeVar("T")
numbers = itertools.count()
"""Names for devices and builds, by which a node agent knows them."""
_POLL_SECONDS = 1.0  # a shorter wait is not reported
_PATIENCE_SECONDS = 10.0  # before a measurement that has not begun tries an idle host


class IdleHost(Exception):
    """Another host could begin sooner."""

    def __init__(self, host: Host) -> None:
        self.host = host


class Placement:
    """One measurement's host and device. Its methods raise `Broken` if the connection is lost."""

    def __init__(self, pool: Pool, need: Need) -> None:
        self.number = next(numbers)
        self.connection: NodeConnection | None = None
        self.gpus: tuple[int, ...] = ()
        self.place = ""
        self.pinned = False
        """Whether it must wait for this host, even if another is idle."""
        self._pool = pool
        self._need = need
        self._host: Host | None = None
        self._reservation: Reservation | None = None
        self._patience = _PATIENCE_SECONDS

    async def arrive(self, builds: Collection[Build], first: Host | None = None) -> NodeConnection:
        """Wait until some host is set up. This tries `first`, and then the best one for these builds."""
        while True:
            try:
                return await self.go_to(first or await self._pool.choose(self._need, builds))
            except IdleHost as idle:
                first = idle.host
            except Broken:
                first = None

    async def go_to(self, host: Host, *, pinned: bool = False) -> NodeConnection:
        await self.leave()
        self.pinned = pinned
        self._host = host
        host.claims.add(self._need)
        try:
            opening = asyncio.shield(self._pool.opening(host))
            self.connection = await self._waiting(opening, lambda: host.waits_for, only_for_ready=True)
        except BaseException:
            await self.leave()
            raise
        self.connection.users.add(self._need)
        return self.connection

    async def hold(self, connection: NodeConnection) -> None:
        """Reserve the device with the scheduler, and take the node's lease against users outside the scheduler."""
        need = self._need
        transport = self._pool.transport
        if not self._reservation:
            count = need.count if self._pool.gpu_type else 0
            behind = (
                f"{transport.label}'s queue for the {'GPUs' if count else 'CPUs'} of node {connection.name}"
            )
            reserving = transport.reserve(connection.host.node, count)
            self._reservation = await self._waiting(reserving, lambda: behind)

        def on_wait(holders: tuple[str, ...]) -> None:
            need.on_wait(tuple(f"{holder} of node {connection.name}" for holder in holders))

        visible = dict(self._reservation.visible)
        leasing = connection.agent.hold(self.number, need.who, need.count, need.timed, visible, on_wait)
        gpus = await self._waiting(leasing)
        if gpus and not self.gpus:
            self.gpus = tuple(gpus.values())
            need.on_hold(connection.name, self.gpus, True)
        self.place = " ".join([connection.machine, *gpus])
        self.pinned = True

    async def release(self, *, wholly: bool) -> None:
        if self.connection and not self._pool.hurried():
            with suppress(Broken):
                await self.connection.agent.release(self.number, wholly)

    async def leave(self) -> None:
        try:
            await self.release(wholly=True)
        finally:
            if self._reservation:
                self._reservation.release()
            if connection := self.connection:
                connection.users.discard(self._need)
                if connection is not connection.host.connection:
                    self._pool.retire(connection)
                if self.gpus:
                    self._need.on_hold(connection.name, self.gpus, False)
            if self._host:
                self._host.claims.discard(self._need)
                self._host.last_claimed = time.monotonic()
            self.connection = self._host = self._reservation = None
            self.gpus = ()

    async def _waiting(
        self, job: Awaitable[T], behind: Callable[[], str] = str, *, only_for_ready: bool = False
    ) -> T:
        """Await `job`, or raise `IdleHost` after a while. That while doubles each time, so that the moves end."""
        task = asyncio.ensure_future(job)
        waited = 0.0
        reported = ""
        try:
            while not (await asyncio.wait([task], timeout=_POLL_SECONDS))[0]:
                if behind() != reported:
                    self._need.on_wait((reported := behind(),))
                waited += _POLL_SECONDS
                if self.pinned or waited < self._patience:
                    continue
                if (idle := await self._idle_host(only_for_ready)) and not task.done():
                    self._patience *= 2
                    raise IdleHost(idle)
            return task.result()
        finally:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)
            self._need.on_wait(())

    async def _idle_host(self, must_be_ready: bool) -> Host | None:
        assert self._host
        for host in await self._pool.others(self._need, self._host):
            if host.load(self._need, self._pool.gpu_type) <= 1 and (host.ready or not must_be_ready):
                return host
        return None
