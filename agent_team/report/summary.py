"""The answer of `eat status`, without reading a long journal: from the live harness, or as it was last kept."""

import json
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agent_team.home import eat_command
from agent_team.journal.durable import durable_folder, journal_file
from agent_team.journal.lock import is_alive
from agent_team.machine.files import write_whole
from agent_team.run.operator import ask_run

if TYPE_CHECKING:
    from agent_team.journal.history import History
    from agent_team.machine.git.repo import Repo

_KEPT = ".status.json"
_PATIENCE = 3

Summary = dict[str, Any]
"""`status` as data, and `text`."""


def summarise(history: "History", *, alive: bool = True) -> Summary:
    from agent_team.report.status import status_of
    from agent_team.report.status_text import describe

    status = status_of(history, alive=alive)
    return {"status": status.model_dump(), "text": describe(status)}


def with_head(summary: Summary, repo: "Repo") -> Summary:
    """The summary with what only the repository can say: whether the user's HEAD has left the run's start."""
    status = summary["status"]
    if not (baseline := status.get("baseline_commit")):
        return summary
    trees = {repo.resolve(f"{commit}^{{tree}}") for commit in ("HEAD", baseline)}
    if len(trees) == 1 or None in trees:
        return summary
    ship = eat_command(status["name"], "ship")
    rebase = eat_command(status["name"], "rebase")
    row = f"HEAD has moved since the run's start, {baseline[:12]}. `{ship}` builds on it; `{rebase}` moves the run."
    rows, gap, table = summary["text"].partition("\n\n iter ")
    return {"status": status | {"head_moved": True}, "text": f"{rows}\n{'base':<10} {row}{gap}{table}"}


def quick_summary(record: Path) -> Summary | None:
    if is_alive(record):
        return ask_run(record, {"ask": "status"}, _PATIENCE)
    with suppress(OSError, ValueError, KeyError, TypeError):
        kept = json.loads((durable_folder(record) / _KEPT).read_bytes())
        if kept["stamp"] == stamp(record):
            found: Summary = kept.get("summary") or json.loads(Path(kept["elsewhere"]).read_bytes())
            return found
    return None


def stamp(record: Path) -> list[int]:
    """A value that changes whenever the journal or EAT's code does, and so marks a kept summary as stale."""
    files = (journal_file(record), Path(__file__).with_name("status.py"))
    return [n for file in files if file.exists() for n in (file.stat().st_size, file.stat().st_mtime_ns)]


def keep_summary(record: Path, history: "History", read_at: list[int]) -> Summary:
    """Sum up a run that is not alive. `read_at` is the stamp from before `history` was read."""
    summary = summarise(history, alive=False)
    with suppress(OSError):
        kept: dict[str, Any] = {"summary": summary}
        # Agents can read the record, so held-out scores are kept elsewhere.
        if summary["status"]["heldout"]:
            write_whole(elsewhere := Path(history.launch.work, _KEPT), json.dumps(summary))
            kept = {"elsewhere": str(elsewhere)}
        write_whole(durable_folder(record) / _KEPT, json.dumps(kept | {"stamp": read_at}))
    return summary
