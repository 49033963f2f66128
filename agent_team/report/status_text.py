"""Where a run stands, as the text of `eat status`."""

import time
from collections.abc import Iterator

from agent_team.report.status import IterationStatus, Status, describe_gain
from agent_team.units import clip, digits_for, show_dollars, show_score, some

_SHOWN_ITERATIONS = 10
_SHOWN_WARNINGS = 6
_SHOWN_METRICS = 12

Row = tuple[str, str]
"""A label and its text."""


def describe(status: Status) -> str:
    digits = digits_for(status.bests)
    rows = [*_progress(status), *_scores(status, digits), *_metrics(status), *_work(status)]
    if status.objection:
        rows.append(("beware", status.objection))
    rows += [("warning", warning) for warning in status.warnings[-_SHOWN_WARNINGS:]]
    lines = [f"{label:<10} {text}" for label, text in rows]
    if status.iterations:
        lines.append(f"\n{'iter':>5} {'score':>12} {'cost':>9}  {'result':<9} team")
    lines += [_iteration(iteration, digits) for iteration in status.iterations[-_SHOWN_ITERATIONS:]]
    return "\n".join(lines)


def _progress(status: Status) -> Iterator[Row]:
    state = f"{status.state}: {status.reason}" if status.reason else status.state
    if status.until:
        state += f" (until {time.strftime('%Y-%m-%d %H:%M:%S', time.localtime(status.until))})"
    yield "state", state
    yield "iteration", status.progress
    spent = f"{show_dollars(status.spent_usd)} of {show_dollars(status.budget_usd)}"
    if status.api_equivalent:
        spent += ", API-equivalent"
    if status.cap != "hard":
        spent += "; the cap is best-effort"
    if status.estimated_usd:
        spent += f"; {show_dollars(status.estimated_usd)} of it estimated"
    yield "spent", spent
    if parts := status.spending.rows():
        yield "spent on", ", ".join(f"{label} {show_dollars(usd)}" for label, usd in parts)


def _scores(status: Status, digits: int) -> Iterator[Row]:
    def span(baseline: float | None, best: float | None) -> str:
        return f"{show_score(baseline, digits)} at the start, {show_score(best, digits)} at best"

    if status.best_commit:
        better = "higher" if status.direction == "maximize" else "lower"
        branch = f"{status.best_branch} is {status.best_commit[:12]}"
        yield "score", f"{span(status.baseline_score, status.best_score)} ({better} is better); {branch}"
    if status.verified:
        yield "verified", describe_gain(status.verified)
    if status.heldout:
        yield "held-out", span(status.heldout.baseline_score, status.heldout.best_score)


def _metrics(status: Status) -> Iterator[Row]:
    for name, metric in list(status.metrics.items())[:_SHOWN_METRICS]:
        text = f"{name}: {show_score(metric.baseline, 4)}"
        if metric.best != metric.baseline:
            text += f" to {show_score(metric.best, 4)}"
            text += f", {status.metric_changes[name]}" if name in status.metric_changes else ""
        yield "metric", text
    if (more := len(status.metrics) - _SHOWN_METRICS) > 0:
        yield "metric", f"and {more:,} more, in --json and in the report"


def _work(status: Status) -> Iterator[Row]:
    if status.working:
        yield "working", some(status.working, 20)
    for path, behind in status.queue.items():
        yield "queued", f"{path}, behind {some(behind)}"
    if status.diagnosis:
        yield "diagnosis", clip(" ".join(status.diagnosis.split()), 600)
    if status.guidance:
        leaders = sorted(status.guidance, key=lambda guidance: -guidance.elo)
        yield "guidance", some([f"{guidance.id} {guidance.elo:.0f}" for guidance in leaders], 5)


def _iteration(iteration: IterationStatus, digits: int) -> str:
    score = show_score(iteration.score, digits)
    cost = show_dollars(iteration.cost_usd)
    line = f"{iteration.n:>5} {score:>12} {cost:>9}  {iteration.result:<9} {some(iteration.roles)}"
    if iteration.outdated:
        line += " (earlier eval)"
    if iteration.flagged or iteration.suspicious:
        line += " (flagged)"
    return line
