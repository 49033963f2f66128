"""Measurements on one device: queued for, paid for, and repeated when they were void."""

import math
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, asynccontextmanager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace

from agent_team.gateway.meter import Gate, Meter
from agent_team.gateway.server import Gateway
from agent_team.journal.events import Calibration, Leased, Queued
from agent_team.journal.history import is_score
from agent_team.journal.journal import Journal
from agent_team.journal.ledger import BudgetScope
from agent_team.machine.disk import wait_briefly_for_room
from agent_team.machine.gpu.devices import Gpu
from agent_team.referee.known import Known
from agent_team.referee.seeds import fresh_seed
from agent_team.referee.stats.noise import Noise, estimate_noise
from agent_team.runners.protocol import MAX_LOSSES, Build, Lost, Measurement, Need, Retry, Runner, RunOptions
from agent_team.workspace.workspace import Workspace

_RETRIES = 2
_MAX_VOID = 5
_FIRST_TIMEOUT = 6 * 3600.0

Waiting = Callable[[Sequence[str]], AbstractContextManager[object]]
"""Entered, with who holds up the queue, for as long as a lease is waited for."""


def noise_of(calibration: Calibration) -> Noise | None:
    """None for a start from nothing, whose zeros prove nothing. An eval that calls a model is never exact."""
    if len(calibration.scores) < 2:
        return None
    noise = estimate_noise(calibration.scores, may_be_exact=not calibration.calls_model)
    return replace(noise, same_seed_sd=calibration.same_seed_sd)


@dataclass(frozen=True)
class Evaluator:
    """Everything that measuring takes."""

    workspace: Workspace
    journal: Journal
    runner: Runner
    meter: Meter
    gateway: Gateway
    gate: Gate
    known: Known = field(default_factory=Known)

    @property
    def calibration(self) -> Calibration | None:
        history = self.journal.history
        current = history.epoch and history.pinned.fingerprint == self.workspace.task.fingerprint
        return history.calibration if current else None

    @property
    def noise(self) -> Noise | None:
        """The eval's noise. None outside a run, and while a task that starts from nothing has no valid score."""
        history = self.journal.history
        if not self.calibration or not (noise := noise_of(self.calibration)):
            return None
        if not (seen := history.noise):
            return replace(noise, level=history.best_score) if noise.exact else noise
        same_seed = (
            None if noise.same_seed_sd is None or not noise.sd else noise.same_seed_sd * seen.sd / noise.sd
        )
        return Noise(seen.sd, seen.level, seen.runs, same_seed)

    @property
    def exact(self) -> bool:
        """Whether the eval repeated exactly when it was last looked at."""
        return bool(self.noise and self.noise.exact)

    @property
    def device_kind(self) -> str:
        return self.runner.device_kind

    @property
    def has_heldout(self) -> bool:
        return (self.workspace.repo.root / self.workspace.task.heldout / "eval.sh").is_file()

    def counts(self, score: float | None) -> bool:
        return is_score(score, zero_is_valid=self.workspace.task.config.zero_is_valid)

    def need(
        self, path: str, among: Sequence[Gpu], count: int, waiting: Waiting, *, timed: bool = True
    ) -> Need:
        """A device's waits and holdings go to the journal."""
        wait = ExitStack()

        def on_wait(behind: tuple[str, ...]) -> None:
            wait.close()
            if behind:
                wait.enter_context(self._queued(path, behind))
                wait.enter_context(waiting(behind))

        def on_hold(node: str, gpus: tuple[int, ...], held: bool) -> None:
            self.journal.append(Leased(path=path, gpus=gpus, held=held, node=node))

        return Need(f"{path} of the run in {self.workspace.repo.root}", count, among, timed, on_wait, on_hold)

    @asynccontextmanager
    async def built(
        self, commit: str, path: str, kind: str = "eval", heldout: bool = False, corrupt: tuple[str, ...] = ()
    ) -> AsyncIterator[Build]:
        await self.gate.passed()
        build = Build(commit, path, kind, heldout, corrupt)
        try:
            await self.runner.admit(build)
            if build.failure and build.failure.unmeasured:  # as on a full disk
                await self.runner.discard(build)
                await wait_briefly_for_room(self.workspace.written_folders)
                await self.gate.passed()
                build = Build(commit, path, kind, heldout, corrupt)
                await self.runner.admit(build)
            yield build
        finally:
            await self.runner.discard(build)

    @contextmanager
    def _queued(self, path: str, behind: tuple[str, ...]) -> Iterator[None]:
        self.journal.append(Queued(path=path, behind=behind))
        try:
            yield
        finally:
            self.journal.append(Queued(path=path, behind=()))


class EvalSession:
    """Takes a device at the first measurement, and keeps to that one for as long as it exists."""

    def __init__(
        self,
        evaluator: Evaluator,
        path: str,
        scopes: tuple[BudgetScope, ...],
        among: Sequence[Gpu] | None = None,
        waiting: Waiting = nullcontext,
    ) -> None:
        self.evaluator = evaluator
        self._path = path
        self._scopes = scopes
        self.runs = 0
        """How many measurements it has been asked for."""
        self.called_model = False
        count = evaluator.workspace.task.config.eval_gpus
        among = among if among and len(among) >= count else evaluator.workspace.gpus
        # A guarded metric may be a time, even where the score is not.
        self._timed = not evaluator.exact or bool(evaluator.workspace.task.config.guards)
        self.device = evaluator.runner.open_device(
            evaluator.need(path, among, count, waiting, timed=self._timed)
        )
        self._losses = 0
        self._place: str | None = None
        self._moved = False

    async def __aenter__(self) -> "EvalSession":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.device.close()

    @property
    def budget_usd(self) -> float | None:
        """The whole budget that it spends from; None if there is no limit."""
        return self._scopes[0].usd if self._scopes and math.isfinite(self._scopes[0].usd) else None

    def moved(self) -> bool:
        """Whether the device has changed since this was last asked, so that earlier scores don't compare."""
        moved, self._moved = self._moved, False
        return moved

    async def measure(
        self, build: Build, beside: Build | None = None, options: RunOptions | None = None
    ) -> Measurement:
        """One run. `beside` is what it will be compared with."""
        options = options or RunOptions()
        if options.seed is None:
            options = replace(options, seed=fresh_seed())
        self.runs += 1
        result = await self._undisturbed(build, beside, options)
        # Names go into the journal, which redacts prose only.
        metrics = {self.evaluator.journal.redact(name): value for name, value in result.metrics.items()}
        return replace(result, seed=options.seed, metrics=metrics)

    async def _undisturbed(self, build: Build, beside: Build | None, options: RunOptions) -> Measurement:
        retries = voids = 0
        while not build.failure:
            naps = self.evaluator.workspace.processes.clock.naps()
            try:
                result, final = await self._once(build, beside, options)
            except Retry:
                continue
            except Lost as lost:
                self._losses += 1
                if self._losses > MAX_LOSSES:
                    return Measurement(
                        failure=f"its node was lost {self._losses} times; the last time, {lost}",
                        unmeasured=True,
                    )
                continue
            slept = self.evaluator.workspace.processes.clock.naps() > naps and "the machine slept"
            # An eval that repeats exactly gives the same score whether or not other processes use the device.
            company = (self._timed or not result.score) and result.disturbed
            if final:
                return result
            if void := slept or company:
                voids += 1
                if voids > _MAX_VOID:
                    return replace(result, score=None, failure=f"it was disturbed: {void}", unmeasured=True)
                await self.device.release()  # taking the device again waits until it is quiet
            elif result.unmeasured and retries < _RETRIES:
                retries += 1
                await wait_briefly_for_room(self.evaluator.workspace.written_folders)
            else:
                return result
        return build.failure

    async def _once(
        self, build: Build, beside: Build | None, options: RunOptions
    ) -> tuple[Measurement, bool]:
        """One run, and whether another would be of no use."""
        evaluator, config, device = self.evaluator, self.evaluator.workspace.task.config, self.device
        if evaluator.gate.paused:  # other runs must not wait for this one's pause
            await device.release(wholly=True)
        await evaluator.gate.passed()
        await device.prepare(build, beside)
        if not build.failure:
            await device.hold()
        if build.failure:
            return build.failure, True
        self._moved |= self._place not in (None, device.place)
        self._place = device.place
        no_money = Measurement(failure="the budget cannot cover another eval", unmeasured=True)
        if config.eval_cost and not await evaluator.meter.charge(self._path, self._scopes, config.eval_cost):
            return no_money, True
        calibration = evaluator.calibration
        timeout = config.eval_timeout or _default_timeout(calibration)
        with evaluator.meter.token(self._path, self._scopes, agent=False) as token:
            extra = evaluator.gateway.variables(token, build.env) | options.variables()
            if build.path != self._path:  # it was kept from an earlier iteration
                iteration = self._path.partition("/")[0]
                extra["EAT_ITER"] = iteration if iteration.isdigit() else "0"
            if not options.recheck:
                extra |= evaluator.known.variables(build)
            result = await device.run(build, extra, timeout, None if build.heldout else calibration)
        self.called_model |= token.answered > 0
        if not options.partial:
            evaluator.known.note(build, result)
        if blind := result.unwatched:
            evaluator.journal.warn(f"Other users of the GPU could not be watched for during an eval: {blind}")
        if token.fault and token.fault.kind in ("budget", "fatal", "transient"):
            failure = f"its model calls failed: {token.fault.detail}"
            return replace(
                result, score=None, failure=failure, unmeasured=True
            ), token.fault.kind != "transient"
        return result, False


def _default_timeout(calibration: Calibration | None) -> float:
    if not calibration:
        return _FIRST_TIMEOUT
    return 10 * max(calibration.seconds, calibration.first_seconds) + 300


async def measure_once(
    evaluator: Evaluator, commit: str, path: str, scopes: tuple[BudgetScope, ...]
) -> Measurement:
    async with evaluator.built(commit, path) as build, EvalSession(evaluator, path, scopes) as session:
        return await session.measure(build)
