"""What there is to say about the best: its gain, its metrics, and any reason to distrust it."""

from collections.abc import Sequence

from agent_team.journal.events import Demoted, SeenWrong, Verified
from agent_team.journal.history import History
from agent_team.referee.stats.effect import Effect, estimate_effect


def current_verification(history: History) -> Verified | None:
    verified = history.verified
    return verified if verified and verified.commit == history.best_commit else None


def shown_gain(history: History) -> Effect:
    """The gain to show: the verified one if there is one, else the product of the promotions' paired ratios."""
    if not (verified := current_verification(history)):
        return Effect(history.pinned.baseline_score, history.best_score, history.sign)
    return Effect(verified.baseline_score, verified.best_score, history.sign, verified.low, verified.high)


def metric_changes(history: History) -> dict[str, Effect]:
    """From the baseline (`old`) to the best (`new`), for each metric that both have. Verified figures lead."""
    baseline = history.baseline_metrics
    changes = {
        name: Effect(baseline[name], value)
        for name, value in history.best_metrics.items()
        if name in baseline
    }
    if verified := current_verification(history):
        changes |= {name: estimate_effect(pairs) for name, pairs in verified.metrics.items()}
    return changes


def metric_values(history: History) -> dict[str, tuple[float | None, float | None]]:
    """The baseline's and the best's value of every metric. None stands for one that its eval did not print."""
    names = history.baseline_metrics | history.best_metrics
    values = {name: (history.baseline_metrics.get(name), history.best_metrics.get(name)) for name in names}
    return values | {name: (change.old, change.new) for name, change in metric_changes(history).items()}


def alerts(history: History) -> list[str]:
    """What the user and the supervisor must hear about the bests under the present task."""
    found = [describe_demotion(demoted) for demoted in history.demotions]
    for before, best in zip(history.bests, history.bests[1:], strict=False):
        if best.suspicious:
            found.append(describe_suspicion(best.n, best.suspicious, before.commit, best.commit))
    if history.doubts:
        found.append(f"The best was seen to fail: {describe_doubts(history.doubts)}.")
    return found


def objection(history: History) -> str:
    """Why the best should not be taken as it is; empty if there is no reason."""
    doubts = history.doubts
    if history.in_doubt or len(doubts) > 1 or any(doubt.incorrect for doubt in doubts):
        return f"the best was seen wrong: {describe_doubts(doubts)}"
    verified = current_verification(history)
    if verified and (
        verified.gain < 0 if verified.exact else verified.high is not None and verified.high < 0
    ):
        return f"the best is proven worse than the baseline: {shown_gain(history).describe()}"
    return ""


def describe_doubts(doubts: Sequence[SeenWrong]) -> str:
    last = doubts[-1]
    which = "one run" if len(doubts) == 1 else f"the last of {len(doubts)} failed runs"
    return f"in {which}, with EAT_SEED={last.seed}, {last.detail}"


def describe_demotion(demoted: Demoted) -> str:
    return (
        f"The best, {demoted.name} ({demoted.commit[:12]}), was demoted: {demoted.reason}. "
        f"The run went back to {demoted.best_name}."
    )


def describe_suspicion(n: int, factor: float, before: str, after: str) -> str:
    return (
        f"The promotion of iteration {n} gained {Effect(1, factor).show()} in one step, which looks too good: "
        f"it may skip the work or exploit the eval. Read `git diff {before[:12]} {after[:12]}`."
    )
