"""The best's branch, and the refs that keep every other commit of a run reachable."""

import asyncio

from agent_team.errors import UsageError
from agent_team.home import branch_name
from agent_team.journal.history import History
from agent_team.journal.journal import Journal
from agent_team.machine.git.repo import Repo


def run_ref(history: History, name: str) -> str:
    return f"refs/eat/{history.run.run_id}/{name}"


def before_rebase_ref(history: History, best: str) -> str:
    """The ref that keeps a best commit which `eat rebase` has replaced."""
    return run_ref(history, f"before-rebase/{best[:12]}")


def require_movable(repo: Repo, name: str = "") -> None:
    """`name` is the run's."""
    branch = branch_name(name)
    for blocker in dict.fromkeys(["eat", branch.rpartition("/")[0]]):
        if repo.resolve(f"refs/heads/{blocker}"):
            raise UsageError(
                f"A branch named `{blocker}` keeps git from making {branch}. Rename it: `git branch -m {blocker} NAME`."
            )
    if repo.checked_out(f"refs/heads/{branch}"):
        raise UsageError(
            f"{branch} is checked out, and a run has to move it. Switch to another branch first."
        )


async def restore_branch(repo: Repo, journal: Journal) -> None:
    """Put the best's branch where the journal says it is. Whatever someone else left there is kept aside."""
    if warning := await asyncio.to_thread(_move_branch, repo, journal.history):
        journal.warn(warning)


def _move_branch(repo: Repo, history: History) -> str:
    """Returns what the user should know, if anything."""
    ref = history.run.best_ref
    branch = history.run.best_branch
    best = history.best_commit
    found = repo.resolve(ref)
    if found == best:
        return ""
    if repo.checked_out(ref):
        return f"{branch} is checked out, so it was not moved. The best is {best}."
    warning = ""
    # After a promotion or a rebase the branch is still on the earlier best, and a crash may have left it there.
    if found and found not in (repo.resolve(f"{best}^"), repo.resolve(before_rebase_ref(history, found))):
        aside = run_ref(history, f"moved/{found[:12]}")
        repo.set_ref(aside, found)
        warning = (
            f"{branch} was moved to {found[:12]}, which the referee did not put there. "
            f"It is back, and that commit is at {aside}."
        )
    elif not found and history.iterations:
        warning = f"{branch} was deleted. It is back."
    repo.set_ref(ref, best)
    return warning
