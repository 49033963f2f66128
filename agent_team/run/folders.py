"""The life of a run's folders: tidying the worktrees away, and archiving a run for a new one."""

import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from agent_team.errors import EatError
from agent_team.home import JOURNAL, NOT_A_RUNS_OWN, branch_name, record_path
from agent_team.journal.durable import LOCK, forget_run
from agent_team.journal.history import History
from agent_team.journal.journal import read_history
from agent_team.machine.files import remove
from agent_team.machine.git.repo import Repo
from agent_team.workspace.workspace import AGENTS_STATE, OTHER_AGENTS_STATE

CONSOLE_LOG = "run.log"
_OLD_MACOS_STATE = "Library/Application Support/eat"
_STAY = ("archive", *NOT_A_RUNS_OWN, LOCK, ".gitignore", CONSOLE_LOG)


def tidy(work: Path, history: History, in_use: Collection[Path]) -> None:
    """Remove every worktree whose work is saved."""
    unfinished = {started.slot for started in history.working.values()} | {
        tree.parent.name for tree in in_use
    }
    for entry in work.iterdir():
        if entry.is_dir() and entry.name not in (*unfinished, "unsaved", AGENTS_STATE, OTHER_AGENTS_STATE):
            remove(entry)
    with suppress(OSError):
        work.rmdir()


def work_folder(state: Path, history: History) -> Path:
    """Where the run's worktrees, conversations and held-out results are."""
    if history.launches and (earlier := Path(history.launch.work)).is_dir():
        # Setting another EAT_STATE_DIR moves the run, unless a role is at work. A changed default never does.
        has_new_default = earlier.parent.match(_OLD_MACOS_STATE) and state.match(".local/state/eat")
        if history.working or has_new_default:
            return earlier
    return state / history.run.run_id


def archive(repo: Repo, name: str) -> list[str]:
    """Move the run of this name and its branch aside. Returns what the user should know of it."""
    record = repo.root / record_path(name)
    branch = branch_name(name)
    label = time.strftime("%Y%m%d-%H%M%S")
    notices = []
    with suppress(EatError):  # a damaged journal is one reason to start over
        old = read_history(record)
        label = old.run.run_id if old.launches else label
        if old.working:
            notices.append(f"The archived run's unfinished work stays in the worktrees at {old.launch.work}.")
    if best := repo.resolve(f"refs/heads/{branch}"):
        repo.set_ref(f"refs/heads/eat/archive/{label}", best)
    if (record / JOURNAL).exists():
        forget_run(record)
        target = record / "archive" / label
        target.mkdir(parents=True, exist_ok=True)
        # The journal goes last, so that a crash half way leaves a run that `--new` finds again.
        for entry in sorted(record.iterdir(), key=lambda entry: entry.name == JOURNAL):
            if entry.name not in _STAY:
                entry.rename(target / entry.name)
        notices.append(f"The earlier run is archived in {record_path(name)}/archive/{label}/.")
    if best:
        repo.git("update-ref", "-d", f"refs/heads/{branch}")
        notices.append(f"The earlier {branch} is now the branch eat/archive/{label}.")
    return notices
