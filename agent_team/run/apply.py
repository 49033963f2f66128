"""`eat apply`: bringing the best change into the user's working tree, uncommitted."""

import os
from collections.abc import Sequence
from itertools import takewhile

from agent_team.errors import EatError
from agent_team.journal.history import History
from agent_team.machine.git.merge import merge_trees
from agent_team.machine.git.repo import Repo
from agent_team.referee.boundary import pinned_tree
from agent_team.task.paths import PathRules
from agent_team.units import some


def apply_best(repo: Repo, history: History, rules: PathRules) -> list[str]:
    """Returns the paths that changed. On a conflict nothing does. The user's index is never touched."""
    baseline = history.pinned.baseline_commit
    best = history.best_commit
    # Leave out the task's files, in which commits from before a task update differ from the baseline.
    line = (pinned_tree(repo, c, baseline, rules) for c in repo.git("rev-list", best, f"^{baseline}").split())
    # If the run once fell back to the baseline, the commits before that are no part of the best, so skip them.
    start = repo.tree(baseline)
    earlier = list(takewhile(lambda tree: tree != start, line))[1:]
    paths = {change.path for commit in (best, *earlier) for change in repo.changes(baseline, commit)}
    work_tree = f"--work-tree={repo.root}"
    with repo.scratch_index() as index:
        repo.git("read-tree", baseline, index=index)
        blocked = [path for path in paths if _is_blocked(repo, path)]
        names = b"".join(os.fsencode(path) + b"\0" for path in sorted(paths.difference(blocked)))
        repo.git(
            work_tree,
            "update-index",
            "--add",
            "--remove",
            "--replace",
            "-z",
            "--stdin",
            stdin=names,
            index=index,
        )
        ours = repo.git("write-tree", index=index)
        # What an earlier `eat apply` or a merge brought in is not the user's own change.
        base = next((c for c in earlier if merge_trees(repo, baseline, ours, c).tree == ours), baseline)
        merge = merge_trees(repo, base, ours, best)
        if merge.tree is None:
            raise EatError(_describe_conflict(repo, history, merge.conflicts))
        repo.git(work_tree, "read-tree", "-m", "-u", ours, merge.tree, index=index)
    return [change.path for change in repo.changes(ours, merge.tree)]


def _describe_conflict(repo: Repo, history: History, conflicts: Sequence[str]) -> str:
    merge = f"`git merge {history.run.best_branch}`"
    advice = f"Run {merge} and resolve the conflict."
    uncommitted = tuple(repo.uncommitted())  # a new folder is listed as a whole
    if any(path.startswith(uncommitted) for path in conflicts):
        advice = f"Commit them and run {merge}, or set them aside and try again."
    return f"Nothing was changed: your own changes conflict with the best in {some(conflicts, 20)}. {advice}"


def _is_blocked(repo: Repo, path: str) -> bool:
    """A folder stands where the best has a file. `read-tree` refuses that unless the folder is the baseline's."""
    return (repo.root / path).is_dir() and not (repo.root / path).is_symlink()
