"""Measurements on one device: queued for, paid for, and repeated when they were void."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import (
    AbstractContextManager,
    AsyncExitStack,
    ExitStack,
    asynccontextmanager,
    contextmanager,
    nullcontext,
)
from dataclasses import dataclass, replace

from agent_team.agents.gateway import Gateway
from agent_team.agents.metering import Gate, Meter
from agent_team.journal.events import Calibration, Charged, Leased, Queued
from agent_team.journal.journal import Journal
from agent_team.journal.ledger import Share
from agent_team.machine.gpus import Gpu
from agent_team.machine.leases import Holder, Lease, Leases
from agent_team.referee.noise import estimate_noise
from agent_team.referee.runner import Build, LocalRunner, Measurement
from agent_team.task.site import Site

_RETRIES = 2
_MOST_VOID = 5
_FIRST_TIMEOUT = 6 * 3600.0

Waiting = Callable[[Sequence[str]], AbstractContextManager[object]]
"""Entered, with who holds up the queue, for as long as a lease is waited for."""


@dataclass(frozen=True)
class Lab:
    """Everything that measuring takes."""

    site: Site
    journal: Journal
    runner: LocalRunner
    leases: Leases
    meter: Meter
    gateway: Gateway
    gate: Gate

    @property
    def calibration(self) -> Calibration | None:
        history = self.journal.history
        current = history.epoch and history.pinned.fingerprint == self.site.task.fingerprint
        return history.calibration if current else None

    @property
    def exact(self) -> bool:
        """Whether the eval is known to repeat exactly. Zeros from a task that starts from nothing prove nothing."""
        scores = self.calibration.scores if self.calibration else ()
        return len(scores) > 1 and estimate_noise(scores).exact

    @property
    def device(self) -> str:
        return " + ".join(sorted({gpu.name for gpu in self.site.gpus})) or "cpu"

    @property
    def has_heldout(self) -> bool:
        return (self.site.repo.root / self.site.task.heldout / "eval.sh").is_file()

    def counts(self, score: float) -> bool:
        """Whether this is a score, and not the eval's way of saying "incorrect"."""
        return score != 0 or self.site.task.config.zero_is_valid

    @asynccontextmanager
    async def lease(
        self, path: str, among: Sequence[Gpu], count: int, waiting: Waiting = nullcontext
    ) -> AsyncIterator[Lease]:
        async with AsyncExitStack() as held:
            with ExitStack() as wait:

                def on_wait(holders: tuple[Holder, ...]) -> None:
                    behind = tuple(f"{holder.who} on {holder.device}" for holder in holders)
                    wait.close()
                    wait.enter_context(self._queued(path, behind))
                    wait.enter_context(waiting(behind))

                who = f"{path} of the run in {self.site.repo.root}"
                lease = await held.enter_async_context(
                    self.leases.take(who, among=among, count=count, on_wait=on_wait)
                )
            if gpus := tuple(gpu.index for gpu in lease.gpus):
                self.journal.append(Leased(path=path, gpus=gpus, held=True))
                held.callback(lambda: self.journal.append(Leased(path=path, gpus=gpus, held=False)))
            yield lease

    @asynccontextmanager
    async def built(
        self, commit: str, path: str, kind: str = "eval", heldout: bool = False
    ) -> AsyncIterator[Build]:
        await self.gate.passed()
        build = await self.runner.build(commit, path, kind, heldout=heldout)
        try:
            yield build
        finally:
            self.runner.discard(build)

    @contextmanager
    def _queued(self, path: str, behind: tuple[str, ...]) -> Iterator[None]:
        self.journal.append(Queued(path=path, behind=behind))
        try:
            yield
        finally:
            self.journal.append(Queued(path=path, behind=()))


class Station:
    """Takes a device at the first measurement, and keeps to that one."""

    def __init__(
        self,
        lab: Lab,
        path: str,
        shares: tuple[Share, ...],
        among: Sequence[Gpu] | None = None,
        waiting: Waiting = nullcontext,
    ) -> None:
        self._lab, self._path, self._shares, self._waiting = lab, path, shares, waiting
        self._count = lab.site.task.config.eval_gpus
        self._among = among if among and len(among) >= self._count else lab.site.gpus
        self._held = AsyncExitStack()
        self._lease: Lease | None = None

    async def __aenter__(self) -> "Station":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._release()

    async def measure(self, build: Build) -> Measurement:
        retries = voids = 0
        while not build.failure:
            naps = self._lab.site.processes.clock.naps()
            result, final = await self._once(build)
            slept = self._lab.site.processes.clock.naps() > naps and "the machine slept"
            # An eval that repeats exactly gives the same score with company as without.
            company = self._lease and not (self._lab.exact and result.score) and self._lease.disturbed
            if final:
                return result
            if void := slept or company:
                voids += 1
                if voids > _MOST_VOID:
                    return replace(result, score=None, failure=f"it was disturbed: {void}", unmeasured=True)
                await self._release()  # taking the device again waits until it is quiet
            elif result.unmeasured and retries < _RETRIES:
                retries += 1
            else:
                return result
        return build.failure

    async def _once(self, build: Build) -> tuple[Measurement, bool]:
        """One run, and whether another would be of no use."""
        lab, config = self._lab, self._lab.site.task.config
        if lab.gate.paused:  # other runs must not wait for this one's pause
            await self._release()
        await lab.gate.passed()
        if not await asyncio.to_thread(build.rewinder.rewind):
            await self._release()
            await lab.runner.rebuild(build)
        if not self._lease and (self._among or not lab.exact):
            count = self._count if self._among else 1
            self._lease = await self._held.enter_async_context(
                lab.lease(self._path, self._among, count, self._waiting)
            )
            self._among = self._lease.gpus
        no_money = Measurement(failure="the budget cannot cover another eval", unmeasured=True)
        if config.eval_cost:
            if not lab.journal.history.ledger.covers(self._shares, config.eval_cost):
                return no_money, True
            lab.journal.append(Charged(path=self._path, usd=config.eval_cost, source="eval"))
        known = lab.calibration
        timeout = config.eval_timeout or (10 * known.seconds + 300 if known else _FIRST_TIMEOUT)
        with lab.meter.ticket(self._path, self._shares, agent=False) as ticket:
            extra = lab.gateway.variables(ticket, build.env)
            result = await lab.runner.run(
                build, self._lease, extra, timeout, None if build.heldout else known
            )
        if self._lease and (blind := self._lease.unwatched):
            lab.journal.warn(f"Other users of the GPU could not be watched for during an eval: {blind}")
        if ticket.fault and ticket.fault.kind in ("budget", "fatal", "passing"):
            failure = f"its model calls failed: {ticket.fault.detail}"
            return replace(
                result, score=None, failure=failure, unmeasured=True
            ), ticket.fault.kind != "passing"
        return result, False

    async def _release(self) -> None:
        self._lease = None
        await self._held.aclose()


async def measure_once(lab: Lab, commit: str, path: str, shares: tuple[Share, ...]) -> Measurement:
    async with lab.built(commit, path) as build, Station(lab, path, shares) as station:
        return await station.measure(build)
