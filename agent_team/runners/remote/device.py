"""A device on another machine. It changes node only if the node is lost, out of time or suspected of a fault."""

import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from urllib.parse import urlsplit

from agent_team.journal.events import Calibration
from agent_team.machine.gpu.devices import Gpu
from agent_team.runners.commands import RemoteCommand
from agent_team.runners.protocol import Build, Lost, Measurement, Need, Retry, heldout_version
from agent_team.runners.remote.blame import Step, next_step
from agent_team.runners.remote.host import NodeConnection, ends_too_soon
from agent_team.runners.remote.placement import IdleHost, Placement, numbers
from agent_team.runners.remote.pool import AVOIDED_SECONDS, Pool
from agent_team.runners.remote.streams import Write, send_file, writing_to
from agent_team.runners.remote.wire import Broken, Fault

_FAULTY_SECONDS = 600  # doubled with each further fault


@dataclass
class _Inquiry:
    """A failure that is being tried again elsewhere."""

    build: Build
    step: str
    failure: Measurement
    first: NodeConnection
    passed: list[bool] = field(default_factory=list)
    other: NodeConnection | None = None
    can_return: bool = True


class RemoteDevice:
    """The `Device` of the remote runner."""

    gpus: tuple[Gpu, ...] = ()  # it uses none of the launching machine's

    def __init__(self, pool: Pool, need: Need) -> None:
        self._pool = pool
        self._need = need
        self._placement = Placement(pool, need)
        self._builds: list[Build] = []
        self._inquiry: _Inquiry | None = None
        self._place_before_renewal = ""

    @property
    def place(self) -> str:
        return self._placement.place

    async def prepare(self, build: Build, beside: Build | None = None) -> None:
        self._builds = [build, beside] if beside else [build]
        connection = await self._with_time_left()
        async with self._watching(connection):
            failure = await self._build(connection, build)
            # Build the other side now, before the device is held. A failure shows when that side is prepared.
            if beside and not failure and not beside.failure and beside not in connection.builds:
                await self._build(connection, beside)
        if build.kind != "command" and not build.corrupt:
            failure = await self._inquire(connection, build, "build", failure)
        build.failure = failure

    async def hold(self) -> None:
        while not self._builds[0].failure:
            connection = self._placement.connection
            assert connection
            try:
                async with self._watching(connection):
                    await self._placement.hold(connection)
                break
            except IdleHost as idle:
                await self._placement.arrive(self._builds, idle.host)
                await self.prepare(*self._builds)
        before = self._place_before_renewal
        self._place_before_renewal = ""
        # This counts as a loss, or a comparison that is longer than a job would start over for ever.
        if before and before != self.place:
            raise Lost("its job was near its time limit, and the next one got another device")

    async def release(self, *, wholly: bool = False) -> None:
        if wholly:
            await self._placement.leave()
        else:
            await self._placement.release(wholly=False)

    async def close(self) -> None:
        self._drop_inquiry()
        await self._placement.leave()

    async def run(
        self, build: Build, extra: Mapping[str, str], timeout: float, known: Calibration | None
    ) -> Measurement:
        gateway = urlsplit(extra.get("ANTHROPIC_BASE_URL", ""))
        self._pool.supply.gateway_port = gateway.port or 0
        async with self._built(build) as (connection, number):
            result, touched, installs = await connection.agent.run(
                self._placement.number, number, dict(extra), gateway.netloc, timeout, known
            )
        connection.has_run = True
        self._pool.longest_step = max(self._pool.longest_step, result.seconds)
        build.touched |= touched
        build.installs |= installs
        result = _headed(result, self._where(connection))
        config = self._pool.config
        incorrect = result.score == 0 and not (config.zero_is_valid or config.allow_zero_baseline)
        failure = result if result.failure or incorrect else None
        if not failure:
            self._pool.proven.add(connection.machine)
        if build.corrupt or result.disturbed:
            return result
        return await self._inquire(connection, build, "eval", failure) or result

    async def keep_leftovers(self, build: Build) -> dict[str, str]:
        async with self._built(build) as (connection, number):
            return await connection.agent.keep_leftovers(number)

    async def untouched_leftovers(self, build: Build) -> list[str]:
        async with self._built(build) as (connection, number):
            return await connection.agent.untouched_leftovers(number)

    async def execute(
        self, build: Build, command: RemoteCommand, hear: Callable[[int, bytes], None]
    ) -> tuple[int, list[str]]:
        command.archive.seek(0)
        command.archive.truncate()
        where = (command.root, command.cwd)
        async with self._built(build) as (connection, number):
            code, remarks = await connection.agent.execute(
                self._placement.number, number, list(command.argv), *where, hear, writing_to(command.archive)
            )
        connection.has_run = True
        return code, [f"It ran on {self._where(connection)}.", *remarks]

    async def _with_time_left(self) -> NodeConnection:
        """The connection to work on. A job that is about to end is exchanged for a new one first."""
        connection = self._placement.connection or await self._placement.arrive(self._builds)
        seconds_left = connection.shell.ends_at - time.time()
        if not connection.has_run or not ends_too_soon(seconds_left, self._pool.longest_step):
            return connection
        self._place_before_renewal = self.place if self._placement.pinned else ""
        self._pool.retire(connection)
        await self._placement.leave()
        return await self._placement.arrive(self._builds, connection.host)

    async def _build(self, connection: NodeConnection, build: Build) -> Measurement | None:
        """Build it on the node. Returns its failure, if any; a failed build is discarded there."""

        async def archive(write: Write) -> None:
            assert build.archive
            with build.archive.open("rb") as file:
                await send_file(file, write)

        version = heldout_version(self._pool.workspace) if build.heldout else ""
        number = connection.builds.setdefault(build, next(numbers))
        bare = replace(build, env={}, touched=set())
        began = time.monotonic()
        build.env, failure = await connection.agent.prepare(
            self._placement.number, number, bare, version, archive
        )
        self._pool.longest_step = max(self._pool.longest_step, time.monotonic() - began)
        if not failure:
            return None
        connection.builds.pop(build, None)
        await connection.agent.discard(number)
        return _headed(failure, f"node {connection.name}")

    async def _inquire(
        self, connection: NodeConnection, build: Build, step: str, failure: Measurement | None
    ) -> Measurement | None:
        """Decide whose fault a failure is. Returns it if it is the candidate's, and raises `Retry` to try again."""
        if not (inquiry := self._inquiry) or inquiry.build is not build:
            if not failure:
                return None
            inquiry = self._inquiry = _Inquiry(build, step, failure, connection)
        if not failure and step != inquiry.step:  # the build passed, and the eval that failed comes next
            return None
        inquiry.passed.append(not failure)
        match next_step(inquiry.passed, can_return=inquiry.can_return):
            case Step.TRY_ANOTHER_NODE:
                if await self._move_off(inquiry):
                    raise Retry(f"the {step} is tried on another node")
                if connection.host.faults:
                    doubt = (
                        f"{inquiry.failure.as_failure().failure} on node {connection.name}, which is faulty"
                    )
                    inquiry.failure = replace(inquiry.failure, score=None, failure=doubt, unmeasured=True)
            case Step.TRY_THE_FIRST_AGAIN:
                with suppress(Broken):
                    await self._placement.go_to(inquiry.first.host, pinned=True)
                    raise Retry(f"the {step} is tried again where it failed")
                await self._blame_node(inquiry)
            case Step.BLAME_THE_NODE:
                await self._blame_node(inquiry)
        self._drop_inquiry()
        return inquiry.failure

    async def _move_off(self, inquiry: _Inquiry) -> bool:
        """Go to another machine. False if there is none."""
        pool = self._pool
        first = inquiry.first
        for host in await pool.others(self._need, first.host):
            with suppress(Broken):
                inquiry.other = await self._placement.go_to(host, pinned=True)
                return True
        # Another job means another wait in the queue, so ask for one only if no eval has passed on this machine.
        with suppress(Broken):
            if first.machine not in pool.proven and await pool.transport.has_another_machine(first.machine):
                inquiry.can_return = False
                pool.transport.avoided.add(first.machine)
                pool.retire(first)
                inquiry.other = await self._placement.go_to(first.host, pinned=True)
                return True
        return False

    async def _blame_node(self, inquiry: _Inquiry) -> None:
        assert inquiry.other
        self._inquiry = None
        first = inquiry.first
        if inquiry.can_return:
            first.host.avoid(_FAULTY_SECONDS * 2 ** min(first.host.faults, 8))
            first.host.faults += 1
        why = inquiry.failure.as_failure().failure
        self._pool.journal.warn(
            f"Node {first.name} fails what node {inquiry.other.name} passes ({why}). "
            "That is not held against the candidate, and the node is avoided."
        )
        await self._placement.leave()
        raise Lost(f"node {first.name} had a fault ({why})")

    def _drop_inquiry(self) -> None:
        if self._inquiry:
            self._pool.transport.avoided.discard(self._inquiry.first.machine)
        self._inquiry = None

    @asynccontextmanager
    async def _built(self, build: Build) -> AsyncIterator[tuple[NodeConnection, int]]:
        if not (connection := self._placement.connection) or build not in connection.builds:
            raise Lost("its node is gone")
        async with self._watching(connection):
            yield connection, connection.builds[build]

    @asynccontextmanager
    async def _watching(self, connection: NodeConnection) -> AsyncIterator[None]:
        try:
            yield
        except Broken as error:
            # After a Fault, such as a full disk, the connection stays open and its other measurements go on.
            if isinstance(error, Fault):
                what = f"had a fault ({error})"
            elif time.time() > connection.shell.ends_at - 1:
                what = "was lost (its job reached the time limit)"
            else:
                what = f"was lost ({error})"
            connection.host.avoid(AVOIDED_SECONDS)
            self._pool.journal.warn(f"Node {connection.name} {what}. What it was measuring is done again.")
            await self.close()
            raise Lost(f"node {connection.name} {what}") from None

    def _where(self, connection: NodeConnection) -> str:
        gpus = " ".join(map(str, self._placement.gpus))
        return f"node {connection.name}, GPU {gpus}" if gpus else f"node {connection.name}"


def _headed(result: Measurement, where: str) -> Measurement:
    return replace(result, output=f"[{where}]\n{result.output}")
