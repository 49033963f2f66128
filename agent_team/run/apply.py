"""`eat apply`: bringing the best change into the user's working tree, uncommitted."""

import os

from agent_team.errors import EatError
from agent_team.journal.history import History
from agent_team.machine.git import Entry, Repo
from agent_team.machine.merge import merge_trees
from agent_team.units import some


def apply_best(repo: Repo, history: History) -> list[str]:
    """Returns the paths that changed. On a conflict nothing does. The user's index is never touched."""
    baseline, best = history.pinned.baseline_commit, history.best_commit
    earlier = repo.git("rev-list", best, f"^{baseline}").split()[1:]
    versions: set[tuple[str, Entry | None]] = {
        (change.path, change.after) for commit in earlier for change in repo.changes(baseline, commit)
    }
    paths = {change.path for change in repo.changes(baseline, best)} | {path for path, _ in versions}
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
        # A file that is just as an earlier best had it came from an earlier `eat apply`, not from the user.
        applied = {c.path: c.after for c in repo.changes(baseline, ours) if (c.path, c.after) in versions}
        merge = merge_trees(repo, repo.overlay(baseline, applied), ours, best)
        if merge.tree is None:
            raise EatError(
                f"Nothing was changed: your own changes conflict with the best in {some(merge.conflicts, 20)}. "
                "Commit them and run `git merge eat/best`, or set them aside and try again."
            )
        repo.git(work_tree, "read-tree", "-m", "-u", ours, merge.tree, index=index)
    return [change.path for change in repo.changes(ours, merge.tree)]


def _is_blocked(repo: Repo, path: str) -> bool:
    """A folder stands where the best has a file. `read-tree` refuses that unless the folder is the baseline's."""
    return (repo.root / path).is_dir() and not (repo.root / path).is_symlink()
