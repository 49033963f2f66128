"""Turning what a role left in its worktree, and what it measured on the way, into its result."""

from agent_team.agents.transcript import summarise
from agent_team.errors import EatError
from agent_team.journal.events import RoleResult
from agent_team.loop.measured import best_measured
from agent_team.loop.protocols import Context
from agent_team.referee.boundary import Boundary
from agent_team.referee.branch import run_ref
from agent_team.units import clip

MAX_PATHS = 500
_LONGEST_MESSAGE = 2000


async def save_result(context: Context, role: str, boundary: Boundary) -> RoleResult:
    """Never fails: a worktree that can't be committed is put aside, and its best measured version remains."""
    history = context.history
    evals = context.iteration.evals.get(context.path, [])
    measured = best_measured(evals, history.sign, history.counts)
    unchanged = RoleResult(
        path=context.path,
        role=role,
        start=context.start,
        commit=context.start,
        reply=history.reported[context.path],
        measured=measured[0] if measured else "",
    )
    try:
        return await context.on_disk(lambda: _commit(context, boundary, unchanged, measured))
    except (EatError, OSError) as error:
        worktree = boundary.checkout.root
        if worktree.exists():  # the slot is about to be reused
            aside = context.workspace.places.work / "unsaved" / context.path
            aside.parent.mkdir(parents=True, exist_ok=True)
            worktree.rename(aside)
            context.journal.warn(
                f"The work of {context.path} could not be committed ({error}). It is in {aside}."
            )
        crash = {"ending": "crashed", "detail": f"its worktree is unusable: {error}"}
        return unchanged.model_copy(update={"reply": unchanged.reply.model_copy(update=crash)})


def _commit(context: Context, boundary: Boundary, unchanged: RoleResult, measured: list[str]) -> RoleResult:
    """Every commit gets a ref below the run's own, so that git keeps it. This blocks, and is safe to repeat."""
    repo = context.repo
    refs = run_ref(context.history, f"iter_{context.path}")
    message = f"iter {context.path}\n\n{clip(unchanged.reply.text, _LONGEST_MESSAGE)}"

    def keep(name: str, tree: str, message: str) -> str:
        commit = repo.commit(tree, message, context.start)
        repo.set_ref(f"{refs}/{name}", commit)
        return commit

    since = context.history.working[context.path].at - 1
    context.engine.memory.scrub_artifacts(since, context.path.partition("/")[0])
    collected = boundary.collect()
    commit = keep("result", collected.tree, message) if collected.changed else context.start
    if collected.as_left != collected.tree:
        keep("as-left", collected.as_left, f"iter {context.path}, as left")
    other_tree = next((tree for tree in map(repo.tree, measured) if tree != collected.tree), None)
    boundary.save_own_commits(f"{refs}/own")
    evals = context.iteration.evals.get(context.path, [])
    return unchanged.model_copy(
        update={
            "commit": commit,
            "measured": keep("measured", other_tree, message) if other_tree else "",
            "own_commit": repo.resolve(f"{refs}/own/work") or "",
            "activity": summarise(context.folder, [(run.began, run.ended) for run in evals]),
            "changed": collected.changed[:MAX_PATHS],
            "restored": collected.restored[:MAX_PATHS],
            "left_out": collected.left_out[:MAX_PATHS],
        }
    )
