"""The decisions of timing: how many calls to time together, which clock to use, and when to stop."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

MAX_CALLS = 1024
MAX_BATCH_BYTES = 32 << 20
MAX_SINGLE_CALLS = 4
STEADY = 0.01
"""The standard error of the median, as a share of it, at which the repeats end."""
_BATCH_SECONDS = 0.01
_BATCH_HAND_OVERS = 100  # so that a candidate which shortens the hand-over gains under 1%
_MAX_JUDGING_SECONDS = 0.5  # for making and checking one batch
_MAX_SUBTRACTED = 0.1  # of a batch's time
# Room for noise, so that the bound from single calls does not raise an honest time.
_SINGLE_CALL_SHARE = 0.99
_ROUND_TRIP_SLACK = 1.5
_GPU_SLACK = 3  # in hand-overs; each further output adds a launch to the hand-over
_MAX_REPEATS = 4  # times the least number
_MAX_EXTRA_SECONDS = 3


@dataclass(frozen=True)
class CpuOverhead:
    """What the judge's clock shows for an empty call, measured before the candidate is loaded."""

    hand_over: float
    """For a batch, which starts with a frozen driver and a flushed cache."""
    round_trip: float
    """For a single call, to a driver that is waiting for it."""

    def seconds(self, batch_seconds: float) -> float:
        """A batch's time without the hand-over. Subtracting much would magnify any change in the hand-over."""
        return batch_seconds - min(self.hand_over, _MAX_SUBTRACTED * batch_seconds)

    def is_short(self, seconds: float) -> bool:
        """Whether a batch that was given this time still has a part of the hand-over in it."""
        return _MAX_SUBTRACTED * (seconds + self.hand_over) < self.hand_over

    def lower_bound(self, fastest_single_call: float) -> float:
        """The least time that a call can honestly take, if it gets no other call's inputs."""
        return _SINGLE_CALL_SHARE * fastest_single_call - _ROUND_TRIP_SLACK * self.round_trip


class Clocks(NamedTuple):
    """One call's seconds on a GPU: by the driver's events, and by the judge's clock."""

    inside: float
    outside: float


@dataclass(frozen=True)
class GpuOverhead:
    """What the two clocks show for an empty call, measured before the candidate is loaded."""

    hand_over: float
    """What the judge's clock shows beyond the events."""
    events: float

    @classmethod
    def of(cls, empty_calls: Sequence[Clocks]) -> GpuOverhead:
        hand_over = statistics.median(max(0, outside - inside) for inside, outside in empty_calls)
        return cls(hand_over, statistics.median(inside for inside, _ in empty_calls))

    def seconds(self, clocks: Clocks) -> float:
        """A candidate can replace the events, so their time counts only if the judge's clock agrees."""
        agrees = 0 <= clocks.outside - clocks.inside <= _GPU_SLACK * self.hand_over
        measured = clocks.inside if agrees else clocks.outside - self.hand_over
        measured = max(measured, self.events)  # no call is faster than an empty one
        return max(measured - self.events, measured / 2)


def batch_size(call_seconds: float, judging_seconds: float, call_bytes: int, hand_over: float) -> int:
    """How many calls to time together on a CPU. `judging_seconds` is what making and checking one call takes."""
    wanted = math.ceil(max(_BATCH_SECONDS, _BATCH_HAND_OVERS * hand_over) / call_seconds)
    affordable = int(_MAX_JUDGING_SECONDS / max(judging_seconds, 1e-6))
    fitting = MAX_BATCH_BYTES // max(1, call_bytes)
    return max(1, min(wanted, affordable, fitting, MAX_CALLS))


def uncertainty(times: Sequence[float]) -> float:
    """The standard error of the median, as a share of it. A few outliers do not change it."""
    median = statistics.median(times)
    deviation = 1.4826 * statistics.median(abs(time - median) for time in times)
    return 1.2533 * deviation / math.sqrt(len(times)) / median


def is_enough(times: Sequence[float], least: int, extra_seconds: float) -> bool:
    """Whether to stop repeating. `extra_seconds` is how long ago the `least` number of times was reached."""
    if len(times) < least:
        return False
    exhausted = len(times) >= _MAX_REPEATS * least or extra_seconds >= _MAX_EXTRA_SECONDS
    return exhausted or uncertainty(times) <= STEADY
