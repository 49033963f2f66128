"""Checks the time that a program reports against the time that passed outside it."""

from __future__ import annotations

from .settings import Clocks

_JITTER = 0.02  # seconds
# A figure under this share of the run is the time of one repeat, and says nothing of the whole.
_LEAST_SHARE = 0.05


def overstatement(now: Clocks, original: Clocks, *, calibrates: bool) -> float:
    """By what factor the reported gain is greater than the outside clock allows; 1 if it is not.

    A harness that `calibrates` chooses its own number of repeats, so its totals vary by themselves.
    """
    untimed = original["wall"] - original["claimed"]
    growth = now["wall"] - now["claimed"] - untimed
    saving = original["claimed"] - now["claimed"]
    is_total = original["claimed"] >= _LEAST_SHARE * original["wall"]
    is_large = saving > (0.75 if calibrates else 0.1) * original["claimed"]
    # The timed part got shorter but the run did not, so the figure is false or the work has only moved.
    if is_total and is_large and growth > max(saving / 2, untimed / 10, _JITTER):
        return 1 + growth / max(now["claimed"], 1e-12)
    # A benchmark that loops for a set time runs longer if the candidate has slowed its clock.
    allowed = original["wall"] + 1 if calibrates else original["wall"] / 2 + _JITTER
    if growth > allowed:
        return max(1, now["wall"] / original["wall"])
    return 1
