"""What a role is told: the rules that all roles share, and its own assignment."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from agent_team.loop.protocols import Context
from agent_team.loop.recap import verdict_line
from agent_team.loop.scoreboard import describe_standing
from agent_team.prompts import render
from agent_team.referee.intake import RESULT
from agent_team.task.config.guards import Guard
from agent_team.units import show_score

if TYPE_CHECKING:
    from agent_team.loop.role import RoleWorker

_LEARNINGS_CHARACTERS = 12_000


def describe_task(context: Context) -> str:
    """The task, the repository's instructions, the references and the rules on paths. Every agent gets this."""
    task = context.task
    room = context.workspace.room
    return render(
        "task",
        text=task.text,
        instructions=context.reading.instructions,
        references=[reference.shown for reference in context.reading.references],
        editable=task.config.editable,
        protected=[f"{task.folder}/", *task.config.protect],
        links=task.links,
        guards={pattern: describe_guard(guard) for pattern, guard in task.config.guards.items()},
        room=room,
    )


def describe_guard(guard: Guard) -> str:
    limits = []
    if guard.max is not None:
        limits.append(f"at most {show_score(guard.max)}")
    if guard.min is not None:
        limits.append(f"at least {show_score(guard.min)}")
    if guard.max_increase is not None:
        limits.append(f"at most {100 * guard.max_increase:g}% above the baseline")
    if guard.max_decrease is not None:
        limits.append(f"at most {100 * guard.max_decrease:g}% below the baseline")
    return " and ".join(limits)


def describe_owns(patterns: Sequence[str]) -> str:
    """Empty if they set no limit."""
    return "no file" if tuple(patterns) == ("!*",) else ", ".join(patterns)


def role_rules(context: Context) -> str:
    """The system prompt. It is the same for all roles, so that it is cached, and compaction leaves it alone."""
    config = context.config
    return render(
        "role_rules",
        task=describe_task(context),
        better="Higher" if config.sign > 0 else "Lower",
        zero_is_incorrect=not config.zero_is_valid,
        remote=context.engine.evaluator.runner.remote is not None,
        eval_usd=config.eval_cost,
        max_new_files=RESULT.new_files,
        max_file_mb=RESULT.file_bytes // 2**20,
        max_total_mb=RESULT.total_bytes // 2**20,
    )


def role_prompt(role: "RoleWorker", context: Context, seconds: float, *, takes_over: bool) -> str:
    engine = context.engine
    history = context.history
    previous = next((it for it in reversed(context.loop.iterations.values()) if it.finished), None)
    judged = previous.judged.values() if previous and previous.epoch == history.epoch else ()
    return render(
        "role",
        role=role,
        n=context.n,
        path=context.path,
        iteration_path=context.iteration.path,
        start=context.start,
        owns=[describe_owns(patterns) for patterns in (*context.owns, role.owns) if patterns],
        seconds=seconds,
        usd=context.usd_left,
        briefs=filter(None, [context.brief, context.active_guidance and context.active_guidance.brief]),
        standing=describe_standing(history, context.loop, engine.referee.noise_text()),
        previous_path=previous.path if previous else None,
        verdicts=[verdict_line(item) for item in judged],
        learnings=engine.memory.recent(_LEARNINGS_CHARACTERS),
        notes=engine.notes.standing(),
        takes_over=takes_over,
    )
