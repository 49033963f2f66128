"""The geometry of the page's charts. Places are percentages, so a chart fits any width without a script."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby

from agent_team.report.curve import Point
from agent_team.report.run import Run
from agent_team.units import show_dollars, show_score, some

_TICKS = 5
_TICKS_UPWARDS = 8
_LOG_FROM = 50
"""The ratio of the highest score to the lowest from which the axis is logarithmic."""
_CROWDED = 60


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    log: bool = False

    @classmethod
    def around(cls, values: Sequence[float]) -> "Axis":
        low = min(values)
        high = max(values)
        if low > 0 and high / low >= _LOG_FROM:
            return cls(low / 1.3, high * 1.3, log=True)
        margin = (high - low) * 0.08 or abs(high) * 0.1 or 1
        return cls(max(low - margin, 0) if low >= 0 else low - margin, high + margin)

    def place(self, value: float) -> float:
        value = min(max(value, self.low), self.high)
        scale: Callable[[float], float] = math.log if self.log else float
        return round(100 * (scale(value) - scale(self.low)) / (scale(self.high) - scale(self.low)), 2)

    def ticks(self, most: int = _TICKS, *, whole: bool = False) -> list[float]:
        if self.log:
            powers = range(math.ceil(math.log10(self.low)), math.floor(math.log10(self.high)) + 1)
            return [10.0**power for power in powers[:: math.ceil(len(powers) / most)]]
        rough = max((self.high - self.low) / most, 1 if whole else 0)
        unit = 10.0 ** math.floor(math.log10(rough))
        step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough * 0.999)
        return [step * k for k in range(math.ceil(self.low / step), math.floor(self.high / step + 1e-9) + 1)]


@dataclass(frozen=True)
class Dot:
    x: float
    y: float
    style: str
    tip: str
    link: str


@dataclass(frozen=True)
class Series:
    name: str
    color: int
    path: str
    dots: Sequence[Dot] = ()


@dataclass(frozen=True)
class Chart:
    title: str
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    series: list[Series]
    rules: Sequence[tuple[float, str]] = ()

    @property
    def crowded(self) -> bool:
        return sum(len(series.dots) for series in self.series) > _CROWDED


def anchor(run_index: int, n: int) -> str:
    return f"run-{run_index + 1}-iter-{n}" if run_index else f"iter-{n}"


def steps(places: Iterable[tuple[float, float]]) -> str:
    """An SVG path that holds each value until the next."""
    return "".join(f"H{x}V{y}" if index else f"M{x} {y}" for index, (x, y) in enumerate(places))


def x_ticks(axis: Axis) -> list[tuple[float, str]]:
    return [(axis.place(tick), f"{tick:,.0f}") for tick in axis.ticks(whole=True)]


def y_ticks(axis: Axis) -> list[tuple[float, str]]:
    ticks = axis.ticks(_TICKS_UPWARDS)
    # As many digits as it takes to tell them apart.
    digits = next((n for n in range(6, 17) if len({f"{tick:.{n}g}" for tick in ticks}) == len(ticks)), 17)
    return [(round(100 - axis.place(tick), 2), f"{tick:,.{digits}g}") for tick in ticks]


def score_chart(runs: dict[int, Run], *, by_dollars: bool, equal_usd: float | None = None) -> Chart:
    """The best score as a line, and each iteration's own as a dot. The keys are the runs' places in the page."""

    def along(point: Point) -> float:
        return point.spent_usd if by_dollars else point.iteration

    ends = {
        index: run.history.ledger.spent() if by_dollars else run.curve[-1].iteration
        for index, run in runs.items()
    }
    start = 0 if by_dollars else min(run.curve[0].iteration for run in runs.values())
    x = Axis(start, end if (end := max(ends.values())) > start else start + 1)
    y = Axis.around([score for run in runs.values() for score in _scores_in_view(run)])

    def at(position: float, score: float) -> tuple[float, float]:
        return x.place(position), round(100 - y.place(score), 2)

    series = []
    rules = []
    for index, run in runs.items():
        path = ""
        digits = run.digits
        for epoch, group in groupby(run.solved, key=lambda point: point.epoch):
            points = list(group)
            end = ends[index] if epoch == run.history.epoch else along(points[-1])
            changes = [p for k, p in enumerate(points) if not k or p.best_score != points[k - 1].best_score]
            path += steps([*(at(along(p), p.best_score) for p in changes), at(end, points[-1].best_score)])
        dots = [
            Dot(
                *at(along(point), point.score),
                "promoted"
                if point.promoted
                else "tried"
                if y.low <= point.score <= y.high
                else "tried beyond",
                f"Iteration {point.iteration}: {show_score(point.score, digits)}"
                f"{', promoted' if point.promoted else ''}; "
                f"{show_dollars(point.spent_usd)} spent; {some(point.roles)}",
                anchor(index, point.iteration),
            )
            for point in sorted(run.curve, key=lambda point: point.promoted)
            if point.kind != "baseline" and point.score is not None and (point.promoted or len(runs) == 1)
        ]
        series.append(Series(run.name, index, path, dots))
        rules += [(x.place(along(p)), "task changed") for p in run.curve[1:] if p.kind == "baseline"]
    if equal_usd is not None:
        rules.append((x.place(equal_usd), "equal spend"))
    title = f"Score against {'dollars' if by_dollars else 'iteration'}{' (log scale)' if y.log else ''}"
    return Chart(title, dollar_ticks(x) if by_dollars else x_ticks(x), y_ticks(y), series, rules)


def dollar_ticks(axis: Axis) -> list[tuple[float, str]]:
    ticks = axis.ticks()
    decimals = next((n for n in (0, 2, 3, 4) if all(math.isclose(t, round(t, n)) for t in ticks)), 6)
    return [(axis.place(tick), f"${tick:,.{decimals}f}") for tick in ticks]


def _scores_in_view(run: Run) -> list[float]:
    """One candidate that is far worse than the rest must not flatten the curve."""
    bests = [point.best_score for point in run.solved] or [0]
    reach = (max(bests) - min(bests)) / 2 or abs(bests[0]) or math.inf
    tried = (point.score for point in run.curve if point.kind == "iteration" and point.score is not None)
    return [*bests, *(score for score in tried if min(bests) - reach <= score <= max(bests) + reach)]


@dataclass(frozen=True)
class Stretch:
    first: int
    last: int
    x: float
    width: float


@dataclass(frozen=True)
class RoleRow:
    name: str
    stretches: list[Stretch]
    promotions: list[Stretch]
    iterations: int
    usd: float


@dataclass(frozen=True)
class Timeline:
    rows: list[RoleRow]
    ticks: list[tuple[float, str]]


def role_timeline(run: Run) -> Timeline | None:
    present: dict[str, list[int]] = {}
    promoted: dict[str, list[int]] = {}
    usd: dict[str, float] = {}
    teams = [it for it in run.history.iterations.values() if it.roles]
    for it in teams:
        for role in it.roles:
            present.setdefault(role, []).append(it.n)
        for role in it.promoted.roles if it.promoted else ():
            promoted.setdefault(role, []).append(it.n)
        for path in it.begun:
            role = path.rpartition("/")[2]
            usd[role] = usd.get(role, 0) + run.history.ledger.spent(path)
    if not teams:
        return None
    axis = Axis(teams[0].n - 0.5, teams[-1].n + 0.5)

    def stretches(numbers: Sequence[int]) -> list[Stretch]:
        runs = ([n for _, n in group] for _, group in groupby(enumerate(numbers), key=lambda k: k[1] - k[0]))
        return [
            Stretch(ns[0], ns[-1], axis.place(ns[0] - 0.5), round(100 * len(ns) / (axis.high - axis.low), 3))
            for ns in runs
        ]

    rows = [
        RoleRow(role, stretches(numbers), stretches(promoted.get(role, [])), len(numbers), usd.get(role, 0))
        for role, numbers in present.items()
    ]
    return Timeline(rows, x_ticks(axis))
