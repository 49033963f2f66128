"""Refusing a launch that would take over a run, or a branch, that is not its own."""

import os
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from agent_team.errors import EatError, UsageError
from agent_team.home import branch_name, eat_command, record_path
from agent_team.journal.history import History
from agent_team.journal.journal import read_history
from agent_team.journal.lock import is_alive
from agent_team.machine.git.repo import Repo
from agent_team.run.catalogue import run_names
from agent_team.run.operator import ask_run
from agent_team.task.task import Task, load_task

_NAME_ONE = "`eat run --run NAME --budget USD` gives this task a run of its own"


@dataclass(frozen=True)
class TaskOutline:
    """The parts of a task that tell it from another task."""

    folder: str
    text: str
    editable: Collection[str]


def is_another_task(old: TaskOutline, new: TaskOutline) -> bool:
    """Whether the folder differs, or both the text and all editable files do. Any smaller edit is an update."""
    if old.folder != new.folder:
        return True
    apart = bool(old.editable) and set(old.editable).isdisjoint(new.editable)
    return apart and old.text != new.text


def require_same_task(repo: Repo, commit: str, task: Task, history: History) -> None:
    if not history.epoch:  # nothing has been measured, so there is nothing to take over
        return
    old = _recorded_outline(repo, history, task)
    if old and is_another_task(old, _outline(repo, commit, task)):
        how = f"in {old.folder}/" if old.folder != task.folder else "with another goal and other files"
        raise UsageError(
            f"The run in {history.run.record_path}/ works on another task, {how}, and this launch would undo "
            f"its gain. {_NAME_ONE}, and `{history.run.command('run --new')}` archives the earlier one."
        )


def _recorded_outline(repo: Repo, history: History, task: Task) -> TaskOutline | None:
    """None if the task is unchanged, or if its commit can no longer be read."""
    if history.pinned.fingerprint == task.fingerprint and _recorded_folder(repo, history) == task.folder:
        return None
    commit = history.pinned.baseline_commit
    command = history.launch.settings.variables.get("EVAL_CMD") or None
    with suppress(EatError):
        return _outline(repo, commit, load_task(repo, commit, _recorded_folder(repo, history), command))
    return None


def _recorded_folder(repo: Repo, history: History) -> str:
    """The folder that the recorded EAT_TASK named. It need not be on disk any more."""
    name = history.launch.settings.variables.get("EAT_TASK")
    if not name:
        return "eat"
    direct = os.path.relpath((repo.root / name).resolve(), repo.root)
    is_direct = not direct.startswith("..") and repo.files(history.pinned.baseline_commit, f"{direct}/")
    return direct if is_direct else os.path.normpath(f"tasks/{name}")


def _outline(repo: Repo, commit: str, task: Task) -> TaskOutline:
    return TaskOutline(
        task.folder, task.text, [path for path in repo.files(commit) if task.rules.may_edit(path)]
    )


def require_no_live_original(record: Path) -> None:
    """Refuse to launch in a copy of a repository whose original is running.

    The copy has the same run id and address, so it would end the original's agents and remove its worktrees.
    """
    if not is_alive(record) and ask_run(record, {"ask": "status"}, timeout=10):
        raise UsageError(
            f"{record} is a copy of the record of a run that is still going in another folder. "
            f"Use it there. Here, {_NAME_ONE}."
        )


def require_no_twin(repo: Repo, name: str) -> None:
    """Refuse a name that differs from another run's only in case. On macOS they would share a folder and a branch."""
    for other in run_names(repo):
        if other != name and other.lower() == name.lower():
            raise UsageError(
                f"There is a run named {other} here. Give that name, or one that differs in more than case."
            )


def require_own_branch(repo: Repo, name: str) -> None:
    """Refuse a name that another git worktree's run has, since the two would share a branch."""
    if owner := branch_owner(repo, name):
        raise UsageError(
            f"The branch {branch_name(name)} belongs to the run in the worktree {owner}. "
            f"{_NAME_ONE}, under a name that is not in use."
        )


def branch_owner(repo: Repo, name: str) -> Path | None:
    """The other worktree whose run has the branch of this name, if one does."""
    for root in _other_worktrees(repo):
        if is_alive(root / record_path(name)):
            return root
        if theirs := _best_commit(root, name):
            ours = _best_commit(repo.root, name)
            # Both may have a run, from before such launches were refused. Then the branch's tip decides.
            if not ours or ours != theirs == repo.resolve(f"refs/heads/{branch_name(name)}"):
                return root
    return None


def require_no_foreign_branch(repo: Repo, name: str, history: History) -> None:
    branch = branch_name(name)
    if not history.epoch and repo.resolve(f"refs/heads/{branch}"):
        raise UsageError(
            f"The branch {branch} exists, but {record_path(name)}/ has no run that made it. "
            f"`{eat_command(name, 'run --new')}` keeps it under eat/archive/ and starts a run."
        )


def _other_worktrees(repo: Repo) -> list[Path]:
    if not (repo.common_dir / "worktrees").is_dir():
        return []
    lines = repo.git("worktree", "list", "--porcelain").splitlines()
    roots = [Path(line.removeprefix("worktree ")) for line in lines if line.startswith("worktree ")]
    return [root for root in roots if root.resolve() != repo.root.resolve()]


def _best_commit(root: Path, name: str) -> str | None:
    with suppress(EatError, OSError):
        return read_history(root / record_path(name)).best_commit or None
    return None
