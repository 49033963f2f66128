"""The harness's own account of one iteration, for the supervisor, the next roles and the record."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from agent_team.journal.events import Judged, RoleResult
from agent_team.journal.history import History
from agent_team.journal.progress import Iteration
from agent_team.loop.measured import describe_evals
from agent_team.loop.scoreboard import metric_lines
from agent_team.prompts import render
from agent_team.referee.stats.effect import Effect

_SLOW_SECONDS = 1
_METRICS_OF_A_VERDICT = 8


@dataclass(frozen=True)
class VerdictLine:
    """One candidate's verdict, in words."""

    line: str
    outcome: str
    score: float | None
    detail: str
    metrics: Sequence[str] = ()
    """Those that differ most from the baseline's."""


@dataclass(frozen=True)
class RoleAccount:
    """One role's result, with what the harness saw of its work."""

    result: RoleResult
    usd: float
    evals: str
    slow_commands: list[tuple[str, int, float]]
    transcript: str


def verdict_line(judged: Judged, baseline_metrics: Mapping[str, float] | None = None) -> VerdictLine:
    verdict = judged.verdict
    outcome = "promoted" if verdict.outcome == "better" else verdict.outcome.replace("_", " ")
    if verdict.carried:
        outcome += ", and good enough to build on"
    baseline = baseline_metrics or {}
    changes = {
        name: Effect(baseline[name], value) for name, value in verdict.metrics.items() if name in baseline
    }
    metrics = metric_lines(changes, _METRICS_OF_A_VERDICT)
    return VerdictLine(judged.candidate.line, outcome, verdict.score, verdict.detail, metrics)


def describe_iteration(history: History, iteration: Iteration, record: Path, longest_report: int) -> str:
    """Markdown, with each role's own report cut to `longest_report` characters."""
    results = iteration.results.values()
    baseline = history.baseline_metrics if iteration.epoch == history.epoch else {}
    worked = {result.role for result in results}
    return render(
        "iteration",
        failure=iteration.finished.failure if iteration.finished else "",
        verdicts=[verdict_line(judged, baseline) for judged in iteration.judged.values()],
        flagged=iteration.advanced.flagged if iteration.advanced else (),
        merges=iteration.merges.values(),
        never_started=[role for role in iteration.roles if role not in worked],
        roles=[_role_account(history, iteration, result, record) for result in results],
        longest_report=longest_report,
    )


def team_output(history: History, iteration: Iteration, record: Path) -> str:
    """The record's page on an iteration."""
    account = describe_iteration(history, iteration, record, longest_report=30_000)
    return f"# Team output, iteration {iteration.n}\n\n{account}"


def _role_account(history: History, iteration: Iteration, result: RoleResult, record: Path) -> RoleAccount:
    below = "*/*/" if result.path in history.loops else ""  # an inner loop has many agents
    return RoleAccount(
        result=result,
        usd=history.ledger.spent(result.path),
        evals=describe_evals(iteration.evals.get(result.path, [])),
        slow_commands=[slow for slow in result.activity.slowest if slow[2] >= _SLOW_SECONDS],
        transcript=f"{record}/iter_{result.path}/{below}transcript.md",
    )
