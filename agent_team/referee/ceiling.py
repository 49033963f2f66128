"""Works out how much of the measured time is editable, from one eval in which that code was slowed down."""

from dataclasses import dataclass
from typing import Literal

Clock = Literal["wall", "part", "repeat", "unknown"]
"""What is scored: the command's time, a part's or one repeat's as it reports them, or the user's own eval."""

_NEARLY_ALL = 0.9


@dataclass(frozen=True)
class Slowed:
    """One eval under the probe. The seconds are as they would have been without it."""

    factor: float
    """How many times as long the slowed code took."""
    worsening: float
    """How many times worse the score was."""
    noise: float
    """The sd of one score, as a share of it."""
    slowed: float
    """The seconds that were stretched. Outside Python, whole processes are."""
    busy: float
    """Those of them in which editable code ran."""
    waiting: float
    """The seconds in which editable code slept, or waited for a device or a thread."""
    measured: float
    """The seconds that the score is made of, or else those of the whole run."""
    clock: Clock
    may_hide_delays: bool = False
    """A CPU time does not see a pause, and the median of many short calls does not see a rare delay."""

    @property
    def seen(self) -> float:
        """The editable code's share, going by where the program was found."""
        return min(1, (self.busy + self.waiting) / self.measured) if self.measured > 0 else 0

    @property
    def responds(self) -> bool:
        return self.worsening > 1 + 3 * self.noise + 0.02

    @property
    def share(self) -> float:
        """The editable code's share of the measured time."""
        felt = self._felt(self.worsening)
        # If the score's response agrees with the samples, use the samples, which are more precise.
        if self.clock == "wall":
            return self.seen if felt >= self.seen / 4 else felt
        return self.seen if self.clock == "part" and felt >= self.seen / 2 else felt

    @property
    def most(self) -> float:
        """The largest share that the noise leaves room for."""
        felt = max(self.share, self._felt(self.worsening * (1 + 2 * self.noise)))
        return min(felt, self.seen) if self.clock in ("wall", "part") else felt

    def _felt(self, worsening: float) -> float:
        stretched = max(0, worsening - 1) / (self.factor - 1)
        # The samples cover whole processes, so they say nothing of a timed part inside one.
        editable = self.busy / self.slowed if self.slowed and self.clock == "wall" else 1
        return min(1, min(1, stretched) * editable + self.waiting / max(self.measured, 1e-9))


def ceiling(share: float) -> float:
    """The speed-up if the editable code took no time at all."""
    return 1 / (1 - share) if share < 1 else float("inf")


def judge_ceiling(probe: Slowed, provable: float) -> tuple[Literal["ok", "warn", "fail"], str]:
    """Whether faster code could win. `provable` is the smallest gain that would be promoted, as a share."""
    response = f"with the editable code {probe.factor:.3g}x slower, the score is {probe.worsening:.3g}x worse"
    is_unexplained = not probe.responds and probe.share <= probe.seen / 2
    if probe.clock == "unknown" and not probe.responds and probe.share < 0.05:
        return "warn", (
            f"{response}, which is within its noise. That code was seen running for {probe.seen:.0%} of the "
            "eval. If the score is meant to show its speed, make sure that it does before you spend money."
        )
    if is_unexplained and probe.may_hide_delays and ceiling(probe.seen) > 1 + provable:
        return "warn", (
            f"not shown: the editable code runs for {probe.seen:.0%} of the time, but {response}. That is as "
            "expected of a CPU time, or of the best or median of many short calls. Otherwise the score does "
            "not measure that code."
        )
    if probe.share >= _NEARLY_ALL:
        return (
            "ok",
            f"{response}: the editable code is nearly all of the measured time, so there is no ceiling",
        )
    shown = f"{probe.share:.0%}" if probe.share >= 0.01 else "under 1%"
    text = f"the editable code is {shown} of the measured time, so at most {ceiling(probe.share):.2f}x can be gained"
    has_set_time = is_unexplained and probe.seen > 0.25 and probe.most < probe.seen / 4
    if ceiling(probe.share) >= 1 + provable and not has_set_time:
        return "ok", f"{text} ({response})"
    if ceiling(probe.most) >= 1 + provable and not has_set_time:
        return "warn", (
            f"{text}, which is under the smallest provable gain of {provable:.1%}. But the eval is too noisy "
            "to be sure of that ceiling. Lower its noise, and run `eat doctor` again before you spend money."
        )
    remedy = (
        "The command seems to run for a set time, however fast the code is. Score the rate that it prints"
        if has_set_time
        else "Give that code more work, make more of the program editable, or score the time of its own part"
    )
    return "fail", (
        f"{text}, and the smallest provable gain is {provable:.1%}. Faster code would not win. {remedy} "
        "(`eat init --force` with --metric or --cases)."
    )
