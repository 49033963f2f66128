"""A whole eval: every workload's time, its share of the device's peaks, the rivals' times, and the score."""

from __future__ import annotations

import statistics
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from . import lazy, peaks
from .arrays import Arrays
from .child import ChildProcess
from .errors import Rejected, Unmeasured
from .judge import Judge, Timing
from .problem import Problem, Sizes
from .timing import STEADY, CpuOverhead, GpuOverhead, uncertainty
from .workload import Workload

_QUICK_REPEATS = 3
_SHOWN_LINES = 40


@dataclass(frozen=True)
class Settings:
    """What EAT's variables ask of one eval."""

    seed: int
    quick: bool
    checks_problem: bool
    driver_env: Mapping[str, str]


def printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text)


class Scoring:
    """Measures the workloads, and prints what it finds."""

    def __init__(
        self, problem: Problem, arrays: Arrays, workloads: Mapping[str, Sizes], settings: Settings
    ) -> None:
        self._problem = problem
        self._arrays = arrays
        self._workloads = workloads
        self._settings = settings
        self._metrics: dict[str, float] = {}

    def score(self) -> float:
        """The geometric mean, over the workloads, of the work done per second."""
        with self._judge("candidate") as (judge, child):
            timings = self._time_candidate(judge)
            if child.orphans and not self._arrays.on_gpu:
                print(
                    "The times include a search for processes that left the candidate's group. "
                    "Start none with setsid or start_new_session."
                )
        self._arrays.drop_flush_buffer()
        for name, timing in timings.items():
            self._describe(name, timing, judge.overhead)
        if not self._settings.quick:
            for rival, path in self._problem.rivals(self._arrays.device).items():
                self._time_rival(rival, path, timings)
        for name, value in self._metrics.items():
            print(f"METRIC {printable(name)}={value:.6g}")
        return statistics.geometric_mean(self._rate(name, timing) for name, timing in timings.items())

    @contextmanager
    def _judge(self, mark: str) -> Iterator[tuple[Judge, ChildProcess]]:
        child = ChildProcess(self._arrays, self._settings.driver_env)
        try:
            yield Judge(self._problem, self._arrays, child), child
        finally:
            # Marked line by line, so that nothing which it prints can be read as a score or a metric.
            for line in child.close().splitlines()[-_SHOWN_LINES:]:
                print(f"{mark}| {printable(line)}")

    def _time_candidate(self, judge: Judge) -> dict[str, Timing]:
        problem = self._problem
        arrays = self._arrays
        clock = "device events" if arrays.on_gpu else "batches of calls"
        print(
            f"{arrays.hardware}, {problem.library} {arrays.library.__version__}. Each time is a median, from "
            f"{clock}, and leaves out {judge.overhead.hand_over * 1e3:.3f} ms of hand-over."
        )
        judge.load(problem.candidate)
        width = max(map(len, [*self._workloads, "workload"]))
        print(
            f"{'workload':{width}}  {'ms':>10}  {'fastest':>10}  {'slowest':>10}  {'error':>7}  {problem.unit}/s"
        )
        timings = {}
        warnings = []
        for name in self._workloads:
            workload = self._workload(name)
            if self._settings.checks_problem:
                arrays.drop_flush_buffer()
                warnings.append(lazy.check_strength(workload, lazy.SECONDS / len(self._workloads)))
                workload.count_calls_afresh()
            timing = timings[name] = self._measure(judge, workload, self._settings.quick)
            del workload  # before the next is made, as its weights may fill much of the device
            times = (timing.seconds, min(timing.times), max(timing.times))
            shown = "  ".join(f"{1e3 * seconds:10.4f}" for seconds in times)
            print(f"{name:{width}}  {shown}  {timing.error:7.1e}  {self._rate(name, timing):.6g}", flush=True)
        for warning in filter(None, warnings):
            print(f"EAT_WARNING: {printable(warning)}")
        return timings

    def _measure(self, judge: Judge, workload: Workload, quick: bool) -> Timing:
        problem = self._problem
        if quick:
            return judge.measure(workload, 1, min(problem.repeats, _QUICK_REPEATS), until_steady=False)
        return judge.measure(workload, problem.warmups, problem.repeats, until_steady=True)

    def _describe(self, name: str, timing: Timing, overhead: CpuOverhead | GpuOverhead) -> None:
        sizes = self._workloads[name]
        self._metrics[f"time/{name}"] = timing.seconds
        spread = uncertainty(timing.times)
        facts = [f"{len(timing.times)} times, of {timing.batch} call(s) each"]
        if spread > STEADY:
            facts.append(f"not steady: the median's standard error is {spread:.1%}")
        if isinstance(overhead, GpuOverhead):
            self._metrics[f"outside_time/{name}"] = statistics.median(timing.outside)
        elif timing.seconds > timing.median:
            facts.append(
                f"a call takes {1e3 * timing.median:.4f} ms in a batch, but longer alone, and that counts"
            )
        elif overhead.is_short(timing.median * timing.batch):
            facts.append("the batches are so short that a part of the hand-over stays in the time")
        if moved := self._problem.stated("bytes_moved", sizes):
            peak = peaks.bandwidth(self._arrays)
            share = self._metrics[f"bandwidth_share/{name}"] = moved / timing.seconds / peak
            facts.append(f"{share:.1%} of the measured bandwidth, {peak / 1e9:,.1f} GB/s")
        if operations := self._problem.stated("operations", sizes):
            peak = peaks.arithmetic(self._arrays, self._problem.operation_type or timing.dtype)
            share = self._metrics[f"compute_share/{name}"] = operations / timing.seconds / peak
            facts.append(f"{share:.1%} of the measured arithmetic peak, {peak / 1e9:,.0f} GFLOP/s")
        print(f"Workload {name}: {'; '.join(facts)}.")

    def _time_rival(self, rival: str, path: str, timings: Mapping[str, Timing]) -> None:
        """A rival is timed and checked like the candidate, but it never changes the score."""
        try:
            with self._judge(rival) as (judge, _):
                judge.load(path)
                for name, own in timings.items():
                    seconds = self._measure(judge, self._workload(name), quick=True).seconds
                    self._metrics[f"{rival}_time/{name}"] = seconds
                    print(
                        f"Workload {name}: {rival} takes {1e3 * seconds:.4f} ms, and the candidate "
                        f"{1e3 * own.seconds:.4f} ms. The candidate is {seconds / own.seconds:.2f}x as fast."
                    )
        except (Rejected, Unmeasured) as error:
            print(f"No further time for {rival}: {printable(str(error))}")

    def _workload(self, name: str) -> Workload:
        return Workload(self._problem, self._arrays, name, self._workloads[name], self._settings.seed)

    def _rate(self, name: str, timing: Timing) -> float:
        return self._problem.work(self._workloads[name]) / timing.seconds
