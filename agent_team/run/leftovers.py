"""What a run leaves behind, with the runs that `--new` archived in its record, and removing all of it."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from agent_team.errors import EatError, UsageError
from agent_team.home import JOURNAL, NAMED_RUNS, NOT_A_RUNS_OWN, branch_name, record_path
from agent_team.journal.durable import LOCK, durable_folder, restore_if_lost
from agent_team.journal.events import Launched
from agent_team.journal.history import History
from agent_team.journal.journal import read_history
from agent_team.journal.lock import locked, require_idle
from agent_team.machine.files import remove, walk
from agent_team.machine.git.repo import Repo
from agent_team.run.takeover import branch_owner, require_no_live_original

_RUN_ID = re.compile(r"\d{6}-[0-9a-f]{6}")
_BRANCH_KINDS = ("best", "ship")


@dataclass(frozen=True)
class Leftover:
    """One thing that `eat clean` would remove."""

    kind: Literal["record", "worktrees", "branch", "refs"]
    place: str
    bytes: int | None = None
    remark: str = ""


def find_leftovers(repo: Repo, name: str) -> list[Leftover]:
    record = repo.root / record_path(name)
    restore_if_lost(record)
    found = []
    if entries := _own_entries(record):
        remark = "the journal, transcripts and memory"
        found.append(Leftover("record", f"{record_path(name)}/", sum(map(_bytes_in, entries)), remark))
    histories = _histories(record)
    for history in histories:
        run_id = history.run.run_id
        remark = "holds unfinished work" if history.working else "conversations and held-out results"
        found += [Leftover("worktrees", str(f), _bytes_in(f), remark) for f in _work_folders(history)]
        if refs := _refs(repo, f"refs/eat/{run_id}/"):
            found.append(
                Leftover("refs", f"refs/eat/{run_id}/", remark=f"{len(refs)} of the agents' commits")
            )
    for branch in _branches(repo, name, histories):
        merged = repo.git("branch", "--list", "--merged", "HEAD", branch)
        found.append(Leftover("branch", branch, remark="" if merged else "not merged into HEAD"))
    return found


def remove_leftovers(repo: Repo, name: str, *, keep_branches: bool) -> list[str]:
    """Returns what the user should know. The record goes last, so that a second try finds what is left."""
    record = repo.root / record_path(name)
    require_idle(record)
    require_no_live_original(record)
    leftovers = find_leftovers(repo, name)
    branches = [item.place for item in leftovers if item.kind == "branch"]
    for branch in branches:
        if repo.checked_out(f"refs/heads/{branch}"):
            raise UsageError(
                f"{branch} is checked out, so nothing was removed. Switch to another branch first."
            )
    notices = []
    with locked(record):
        label = next((history.run.run_id for history in _histories(record)), None)
        for branch in branches:
            if keep_branches:
                notices += _keep(repo, branch, label)
            else:
                repo.git("update-ref", "-d", f"refs/heads/{branch}")
        for item in leftovers:
            if item.kind == "worktrees":
                remove(Path(item.place))
            elif item.kind == "refs":
                orders = "".join(f"delete {ref}\n" for ref in _refs(repo, item.place))
                repo.git("update-ref", "--stdin", stdin=os.fsencode(orders))
        for folder in (durable_folder(record), record):
            _empty(folder)
    return notices


def _keep(repo: Repo, branch: str, label: str | None) -> list[str]:
    """Move a branch to where it does not stand in the way of the next run of that name."""
    if branch.startswith("eat/archive/"):
        return [f"{branch} is kept."]
    commit = repo.git("rev-parse", f"refs/heads/{branch}")
    kind = branch.rpartition("/")[2]
    target = f"eat/archive/{label or commit[:12]}" + ("" if kind == "best" else f"-{kind}")
    repo.set_ref(f"refs/heads/{target}", commit)
    repo.git("update-ref", "-d", f"refs/heads/{branch}")
    return [f"{branch} is kept as {target}."]


def _empty(folder: Path) -> None:
    """Remove a record, except what belongs to other runs, and then its parent folders if they are empty."""
    with suppress(OSError):
        (folder / NAMED_RUNS).rmdir()
    entries = list(folder.iterdir()) if folder.is_dir() else []
    kept = {entry.name for entry in entries}.intersection(NOT_A_RUNS_OWN)
    if kept - {NAMED_RUNS}:  # a named run's record has its own .gitignore
        kept.add(".gitignore")
    for entry in sorted(entries, key=lambda entry: entry.name in (JOURNAL, ".gitignore", LOCK)):
        if entry.name not in kept:
            remove(entry)
    with suppress(OSError):
        folder.rmdir()
        if folder.parent.name == NAMED_RUNS:
            folder.parent.rmdir()
            folder.parents[1].rmdir()


def _own_entries(record: Path) -> list[Path]:
    if not record.is_dir():
        return []
    return [entry for entry in record.iterdir() if entry.name not in (*NOT_A_RUNS_OWN, LOCK, ".gitignore")]


def _histories(record: Path) -> list[History]:
    """The run's history, then those of its archive.

    Names in a journal become paths to remove, so a journal with unsafe names is skipped.
    """
    found = []
    for folder in (record, *sorted((record / "archive").glob("*"))):
        with suppress(EatError, OSError):
            history = read_history(folder)
            if history.launches and _RUN_ID.fullmatch(history.run.run_id):
                found.append(history)
    return found


def _work_folders(history: History) -> list[Path]:
    folders = dict.fromkeys(Path(launch.work) for launch in history.all_of(Launched))
    return [folder for folder in folders if folder.name == history.run.run_id and folder.is_dir()]


def _branches(repo: Repo, name: str, histories: list[History]) -> list[str]:
    candidates = [f"eat/archive/{history.run.run_id}" for history in histories]
    # Without a journal here, a branch of this name is somebody else's, such as one that was fetched.
    if (repo.root / record_path(name) / JOURNAL).exists() and not branch_owner(repo, name):
        candidates[:0] = [branch_name(name, kind) for kind in _BRANCH_KINDS]
    return [branch for branch in candidates if repo.resolve(f"refs/heads/{branch}")]


def _refs(repo: Repo, prefix: str) -> list[str]:
    return repo.git("for-each-ref", "--format=%(refname)", prefix).splitlines()


def _bytes_in(path: Path) -> int:
    if path.is_symlink() or not path.is_dir():
        return path.lstat().st_size
    total = 0
    with suppress(OSError):  # a live run is changing it
        for _, entry in walk(path):
            total += entry.stat(follow_symlinks=False).st_size
    return total
