"""Profiling each new best once, for the supervisor and the next roles."""

from agent_team.journal.events import Profiled
from agent_team.loop.protocols import Context
from agent_team.loop.scoreboard import profile_of
from agent_team.referee.profile import has_profile, profile_commit


async def profile_best(context: Context) -> None:
    """Profile a new best as the next iteration begins. So the run's last best, which no agent sees, is skipped."""
    commit = context.history.best_commit
    if context.loop.path or not has_profile(context.task) or profile_of(context.history, commit):
        return
    name = f"profile_{commit[:12]}"
    folder = context.engine.memory.artifacts / name
    text = await profile_commit(context.engine.evaluator, commit, f"{context.path}/profile", folder)
    if folder.exists():
        text += f"\nThe raw profile is in $EAT_MEMORY/artifacts/{name}/."
    context.journal.append(Profiled(commit=commit, text=text))
