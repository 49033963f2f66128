"""What the top of a run's page says: its figures, and what to beware of."""

from dataclasses import dataclass

from agent_team.journal.history import History
from agent_team.referee.standing import alerts
from agent_team.referee.stats.effect import Effect
from agent_team.report.status import Status
from agent_team.units import show_dollars, show_score, some


@dataclass(frozen=True)
class Tile:
    """One figure. `kind` and `style` are classes of the page's style sheet."""

    kind: str
    label: str
    figure: str
    remarks: list[str]
    style: str = ""


def tiles(history: History, status: Status, digits: int) -> list[Tile]:
    baseline = [] if history.counts(status.baseline_score) else ["no valid solution"]
    baseline.append("higher is better" if history.sign > 0 else "lower is better")
    best = [_source_of_best(history, status), f"commit {history.best_commit[:8]}"]
    return [
        Tile("baseline", "Baseline", show_score(status.baseline_score, digits), baseline),
        Tile("best", "Best", show_score(status.best_score, digits), best),
        _verified(history, status, digits),
        _heldout(history, status, digits),
        _cost(status),
    ]


def _source_of_best(history: History, status: Status) -> str:
    if not history.has_gain:
        return "still the baseline"
    if status.verified:
        return "as verified"
    return "as measured again" if status.best_commit == history.pinned.best_commit else "by its paired gains"


def _verified(history: History, status: Status, digits: int) -> Tile:
    label = "Verified gain"
    if not (verified := status.verified):
        if history.has_gain:
            return Tile(
                "verified", label, "not yet", [f"{history.run.command('verify')} measures it"], "faint"
            )
        return Tile("verified", label, "none", [no_gain(status)], "faint")
    remarks = [f"with a score of {show_score(verified.best_score, digits)}"] if verified.from_nothing else []
    if interval := verified.interval(digits):
        remarks += ["95% interval", interval]
        style = "bad" if verified.doubtful else "good"
    else:
        remarks.append(verified.why_no_interval if verified.exact else "too few pairs for an interval")
        style = ""
    if verified.doubtful:
        remarks.append("Not confirmed: the interval includes no gain")
    return Tile(
        "verified", label, "solved" if verified.from_nothing else verified.effect.show(), remarks, style
    )


def _heldout(history: History, status: Status, digits: int) -> Tile:
    label = "Held-out score"
    if not (held := status.heldout):
        return Tile("heldout", label, "none", ["no held-out result"], "faint")
    remark = f"from {show_score(held.baseline_score, digits)}"
    if held.baseline_score and held.best_score is not None and history.counts(held.best_score):
        remark += f", a gain of {Effect(held.baseline_score, held.best_score, history.sign).show()}"
    figure = "failed" if held.best_score is None else show_score(held.best_score, digits)
    return Tile("heldout", label, figure, [remark], "bad" if held.warning else "")


def _cost(status: Status) -> Tile:
    remark = f"of {show_dollars(status.budget_usd)}"
    if status.api_equivalent:
        remark += ", API-equivalent"
    if status.estimated_usd:
        remark += f"; {show_dollars(status.estimated_usd)} estimated"
    return Tile("cost", "Cost", show_dollars(status.spent_usd), [remark])


def no_gain(status: Status) -> str:
    if any(iteration.promoted for iteration in status.iterations):
        return "no promotion held under the present task"
    return "nothing was promoted"


def cautions(history: History, status: Status) -> list[str]:
    found = alerts(history)
    if status.objection:
        found.insert(0, f"Do not take this result as it is: {status.objection}.")
    if status.heldout and status.heldout.warning:
        found.append(status.heldout.warning)
    if history.epoch > 1:
        found.append(
            "The task or the device changed during the run. Scores from before and after are not comparable."
        )
    if flagged := [str(iteration.n) for iteration in status.iterations if iteration.flagged]:
        found.append(
            f"A promotion changed files that the eval calls, in iteration {some(flagged)}. Read its diff."
        )
    return found


def outcomes(history: History, status: Status) -> dict[int, str]:
    """One word for each iteration."""
    found = {iteration.n: iteration.result for iteration in status.iterations}
    for n, iteration in history.iterations.items():
        if not iteration.promoted and not iteration.finished:
            found[n] = "unfinished"
    return found
