"""Exclusive use of GPUs, or of the CPU slot, shared fairly by all runs on the machine."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace

from agent_team.errors import EatError, UsageError
from agent_team.machine.gpu.devices import Gpu
from agent_team.machine.gpu.driver import DriverError, Monitor
from agent_team.machine.gpu.lease_queue import (
    ASLEEP_SECONDS,
    Queue,
    QueueEntry,
    Stranger,
    ahead_of,
    lease_folder,
    open_to,
)
from agent_team.machine.gpu.sharing import Measurement, Occupancy, with_names

CPU = "cpu"


@dataclass(frozen=True)
class Blocker:
    """Somebody who holds up the queue."""

    who: str
    pid: int | None
    device: str  # "GPU 0" or "cpu"
    since: float  # Unix time


def _pause(elapsed: float) -> float:
    """Look often at first, for short jobs, and seldom later, since looking takes CPU from a measurement."""
    return min(max(elapsed / 10, 0.01), 0.25)


def _label(gpu: Gpu) -> str:
    return f"GPU {gpu.label}"


class Lease:
    """Devices that are held, and what was seen on them during the last watch."""

    def __init__(self, gpus: Sequence[Gpu], monitor: Monitor | None = None) -> None:
        self.gpus = tuple(gpus)
        self.device = " + ".join(sorted({gpu.name for gpu in gpus})) or CPU
        self.disturbed: str | None = None
        self.unwatched: str | None = None  # why the last watch could not see the GPUs all the time
        self._monitor = monitor

    async def watch(self, root_pid: int) -> None:
        """Until cancelled, note any process on the leased GPUs that does not descend from `root_pid`."""
        self.disturbed = self.unwatched = None
        measurement = Measurement(root_pid)
        started = time.monotonic()
        while self._monitor and not self.disturbed:
            try:
                readings = await self._monitor.read(gpu.uuid for gpu in self.gpus)
            except DriverError as error:
                self.unwatched = str(error)
                await asyncio.sleep(5)  # each new try starts a process
                continue
            labelled = {_label(gpu): readings[gpu.uuid] for gpu in self.gpus}
            self.disturbed = await asyncio.to_thread(measurement.intruder, labelled)
            await asyncio.sleep(2 * _pause(time.monotonic() - started))
        await asyncio.Event().wait()


class Leases:
    """One run's way into the queue. Use it from one event loop at a time."""

    def __init__(self, gpus: Sequence[Gpu], env: Mapping[str, str]) -> None:
        self._gpus = tuple(gpus)
        self._env = dict(env)
        self._queue = Queue(lease_folder(env))
        self._occupancy: defaultdict[str, Occupancy] = defaultdict(Occupancy)
        self._sleepers: set[asyncio.Event] = set()

    @asynccontextmanager
    async def take(
        self,
        who: str,
        *,
        among: Sequence[Gpu] | None = None,
        count: int = 1,
        on_wait: Callable[[tuple[Blocker, ...]], None] | None = None,
    ) -> AsyncIterator[Lease]:
        """Wait for `count` GPUs out of `among`, or for the CPU slot if there are none to choose from.

        Leases don't nest: a holder that asks again for the same device waits for itself.
        """
        choices = {gpu.uuid: gpu for gpu in (self._gpus if among is None else among)}
        self._check(tuple(choices.values()), count)
        labels = {uuid: _label(gpu) for uuid, gpu in choices.items()} or {CPU: CPU}
        entry = QueueEntry(who, wanted=tuple(labels), count=count if choices else 1)
        monitor = Monitor(self._gpus[0].vendor, self._env) if choices else None
        keeping = asyncio.create_task(self._keep_published())
        try:
            with self._queue.joined(entry):
                keys = await self._wait(entry, labels, monitor, on_wait)
                self._wake()
                yield Lease([choices[key] for key in keys if key in choices], monitor)
        finally:
            keeping.cancel()
            self._wake()
            if monitor:
                await monitor.close()

    async def _keep_published(self) -> None:
        while True:
            await asyncio.sleep(1)
            with suppress(EatError):  # a waiter meets the same error in its own next step
                self._queue.restore()

    def _check(self, choices: Sequence[Gpu], count: int) -> None:
        for gpu in choices:
            if gpu not in self._gpus:
                raise UsageError(f"{_label(gpu)} is not one of this run's GPUs; add it to --gpus or EAT_GPUS")
        if choices and not 1 <= count <= len(choices):
            listed = ", ".join(_label(gpu) for gpu in choices)
            raise UsageError(f"can't lease {count} GPUs out of {listed}; ask for 1 to {len(choices)}")

    async def _wait(
        self,
        entry: QueueEntry,
        labels: Mapping[str, str],
        monitor: Monitor | None,
        on_wait: Callable[[tuple[Blocker, ...]], None] | None,
    ) -> list[str]:
        started = time.monotonic()
        told: tuple[Blocker, ...] = ()
        while True:
            self._queue.restore()
            others = self._queue.others(entry)
            unleased = open_to(entry, others, time.time())
            strangers = await self._strangers(entry, unleased, monitor) if monitor and unleased else ()
            busy = {stranger.key for stranger in strangers}
            keys = [key for key in unleased if key not in busy][: entry.count]
            if len(keys) == entry.count and self._queue.claim(entry, keys):
                return keys
            now = time.time()
            if strangers != entry.strangers or abs(now - entry.awake) > ASLEEP_SECONDS / 10:
                entry = replace(entry, strangers=strangers, awake=now)
                self._queue.update(entry)
            blockers = _in_the_way(entry, others, labels, now)
            if on_wait and blockers and blockers != told:
                on_wait(told := blockers)
            await self._sleep(_pause(time.monotonic() - started))

    async def _strangers(
        self, entry: QueueEntry, uuids: Sequence[str], monitor: Monitor
    ) -> tuple[Stranger, ...]:
        try:
            readings = await monitor.read(uuids)
        except DriverError:
            return ()  # the queue alone still keeps runs apart, and the lease's watch reports the fault
        first_seen = {(known.key, known.who, known.pid): known.since for known in entry.strangers}
        found = sorted(
            (
                (uuid, user.who, user.pid)
                for uuid, usage in readings.items()
                for user in self._occupancy[uuid].users(with_names(usage), time.monotonic())
            ),
            key=str,
        )
        return tuple(Stranger(*stranger, first_seen.get(stranger, time.time())) for stranger in found)

    async def _sleep(self, seconds: float) -> None:
        """Other processes are polled, but a change in this one wakes its waiters at once."""
        self._sleepers.add(woken := asyncio.Event())
        alarm = asyncio.get_running_loop().call_later(seconds, woken.set)
        try:
            await woken.wait()
        finally:
            alarm.cancel()
            self._sleepers.discard(woken)

    def _wake(self) -> None:
        for sleeper in self._sleepers:
            sleeper.set()


def _in_the_way(
    entry: QueueEntry, others: Sequence[QueueEntry], labels: Mapping[str, str], now: float
) -> tuple[Blocker, ...]:
    """For each wanted device: its holder, else the strangers on it, else the first waiter it is kept for."""
    ahead = ahead_of(entry, others, now)
    blockers: list[Blocker] = []
    for key, label in labels.items():
        leased = [
            Blocker(other.who, other.pid, label, other.since) for other in others if key in other.holding
        ]
        # Only the first in line for a GPU asks the driver; the rest read its entry.
        first = next((waiter for waiter in ahead if key in waiter.reserved(now)), entry)
        used = [Blocker(s.who, s.pid, label, s.since) for s in first.strangers if s.key == key]
        kept = [Blocker(f"{first.who} (ahead in the queue)", first.pid, label, first.since)]
        blockers += leased or used or (kept if first is not entry else [])
    return tuple(blockers)
