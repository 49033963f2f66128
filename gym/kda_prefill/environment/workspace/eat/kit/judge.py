"""Times one kernel on a workload, and checks every call. It never loads the kernel itself.

On a CPU the time is the judge's own, over batches of calls, and single calls give a lower bound for it.
On a GPU the time comes from the driver's events, and the judge's clock checks each one.
"""

from __future__ import annotations

import json
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from . import wire
from .arrays import Arrays
from .call import Batch, Call
from .child import ChildProcess
from .cores import CAN_PIN
from .errors import BadProblem, Rejected, Unmeasured
from .problem import Problem
from .timing import MAX_BATCH_BYTES, MAX_SINGLE_CALLS, CpuOverhead, GpuOverhead, batch_size, is_enough
from .workload import Workload

T = TypeVar("T")
_EMPTY_CALLS = 5


@dataclass
class Timing:
    """One workload's measurement, as it grows."""

    times: list[float] = field(default_factory=list)
    """The seconds of one call, from each batch."""
    batch: int = 1
    """The calls in each of those batches."""
    lower_bounds: list[float] = field(default_factory=list)
    """On a CPU, the least that one call takes, from the single calls after each batch."""
    outside: list[float] = field(default_factory=list)
    """On a GPU, the seconds of each call by the judge's clock, warm-ups too."""
    calls: int = 0
    """All the calls that were made, including warm-ups."""
    error: float = 0
    dtype: str = ""
    """The type of the largest float input."""
    fingerprints: set[int] = field(default_factory=set)
    """Checksums of the calls' inputs, collected until two differ."""

    @property
    def median(self) -> float:
        return statistics.median(self.times)

    @property
    def seconds(self) -> float:
        """In a batch a candidate could find later inputs, and compute the calls together. Single calls bound that."""
        return max(self.median, min(self.lower_bounds, default=0))


@dataclass(frozen=True)
class _Done(Generic[T]):
    """A batch that has been run and checked."""

    measured: T
    calls: int
    call_bytes: int
    judging: float
    """The seconds that making and checking the calls took."""


class Judge:
    """Measures the kernel that one driver loads."""

    def __init__(self, problem: Problem, arrays: Arrays, child: ChildProcess) -> None:
        """Waits for the driver, and times empty calls before any kernel is loaded."""
        self._problem = problem
        self._arrays = arrays
        self._child = child
        try:
            child.answer()
            child.freeze()
            self.overhead = self._time_empty_calls()
        except Rejected as error:
            raise Unmeasured(f"The driver failed before it loaded the candidate: {error}.") from None

    def load(self, path: str) -> None:
        self._ask(wire.LOAD, {"path": path, "style": self._problem.style})

    def measure(self, workload: Workload, warmups: int, repeats: int, *, until_steady: bool) -> Timing:
        self._set_up(workload)
        timing = Timing()
        for _ in range(warmups):
            _, wanted = self._time(workload, timing, 1)
        timing.batch = wanted
        least_reached = time.monotonic()
        while True:
            seconds, wanted = self._time(workload, timing, timing.batch)
            timing.times.append(seconds)
            if len(timing.times) <= repeats:
                least_reached = time.monotonic()
            if len(timing.times) >= repeats and not until_steady:
                break
            if is_enough(timing.times, repeats, time.monotonic() - least_reached):
                break
            if wanted >= 3 * timing.batch:  # the warm-up was much slower, as when it compiles
                timing.batch = wanted
                timing.times.clear()
        if len(timing.fingerprints) == 1:
            raise BadProblem(
                f"Every call of {workload.name} got the same inputs, so a kernel could keep its first answer. "
                "In `make_inputs`, draw them from `rng` and set no seed."
            )
        self._free_memory()
        return timing

    def _time_empty_calls(self) -> CpuOverhead | GpuOverhead:
        empty = Call(self._arrays, {})
        empty.expect({"out": self._arrays.zeros(1024)}, {})

        def batches(size: int) -> list[Batch]:
            return [Batch(self._arrays, self._child, [empty] * size) for _ in range(_EMPTY_CALLS)]

        if self._arrays.on_gpu:
            return GpuOverhead.of([batch.run_on_gpu(60) for batch in batches(1)])
        # The shortest, so that a busy moment now does not shorten every later time.
        hand_over = min(batch.run_together(60) for batch in batches(1))
        if not CAN_PIN:  # a round trip is then unsteady, but it is shorter than a hand-over
            return CpuOverhead(hand_over, hand_over)
        round_trip = statistics.median(batch.run_singly(60) for batch in batches(MAX_SINGLE_CALLS))
        return CpuOverhead(hand_over, round_trip)

    def _set_up(self, workload: Workload) -> None:
        """Hand the weights over. This is not timed."""
        weights = Call(self._arrays, workload.weights)
        if weights.size:
            weights.write_to(self._child.memory.first(weights.size))
        layout = {"size": weights.size, "weights": weights.inputs, "scalars": weights.scalars}
        del weights
        try:
            self._ask(wire.SET_UP, {**layout, "options": workload.options})
        except Rejected as error:
            raise Rejected(f"{workload.name}, set-up: {error}") from None
        self._free_memory()

    def _time(self, workload: Workload, timing: Timing, size: int) -> tuple[float, int]:
        """The seconds of one call, and the batch size that this suggests."""
        overhead = self.overhead
        if isinstance(overhead, GpuOverhead):
            clocks = self._run(Batch.run_on_gpu, workload, timing, 1).measured
            timing.outside.append(clocks.outside)
            return overhead.seconds(clocks), 1
        batch = self._run(Batch.run_together, workload, timing, size)
        seconds = overhead.seconds(batch.measured) / batch.calls
        if batch.calls > 1:
            singles = self._run(Batch.run_singly, workload, timing, min(batch.calls // 2, MAX_SINGLE_CALLS))
            timing.lower_bounds.append(overhead.lower_bound(singles.measured))
        return seconds, batch_size(seconds, batch.judging / batch.calls, batch.call_bytes, overhead.hand_over)

    def _run(
        self, how: Callable[[Batch, float], T], workload: Workload, timing: Timing, size: int
    ) -> _Done[T]:
        """Make up to `size` calls, run them, and check each one, even a warm-up."""
        started = time.thread_time()
        calls = [workload.new_call()]
        call_bytes = calls[0].size
        while len(calls) < size and call_bytes * len(calls) < MAX_BATCH_BYTES:
            calls.append(workload.new_call())
        self._note_inputs(calls, timing)
        judging = time.thread_time() - started

        batch = Batch(self._arrays, self._child, calls)
        try:
            measured = how(batch, self._problem.seconds)
        except Rejected as error:
            last = f" to {timing.calls + len(calls)}" if len(calls) > 1 else ""
            raise Rejected(f"{workload.name}, call {timing.calls + 1}{last}: {error}") from None

        started = time.thread_time()
        large = call_bytes > MAX_BATCH_BYTES
        if large:
            self._arrays.drop_flush_buffer()
        for index, call in enumerate(calls):
            timing.calls += 1
            try:
                found = batch.outputs(index, workload.may_change)
                timing.error = max(timing.error, workload.error(call, found))
            except Rejected as error:
                self._free_memory()
                workload.require_repeatable(call)
                raise Rejected(f"{workload.name}, call {timing.calls}: {error}") from None
        judging += time.thread_time() - started
        if large:  # the next call's reference needs the room
            self._free_memory()
        return _Done(measured, len(calls), call_bytes, judging)

    def _note_inputs(self, calls: list[Call], timing: Timing) -> None:
        floats = [slot for slot in calls[0].inputs if not slot.exact]
        if floats:
            timing.dtype = max(floats, key=lambda slot: slot.end - slot.start).dtype
        for call in calls:
            if len(timing.fingerprints) < 2:
                timing.fingerprints.add(call.fingerprint())

    def _free_memory(self) -> None:
        if not self._arrays.on_gpu:  # on a GPU, the host's memory is not what runs out
            self._child.memory.free()

    def _ask(self, kind: bytes, body: dict[str, object]) -> None:
        self._child.ask(kind, json.dumps(body).encode(), self._problem.seconds)
        self._child.freeze()
