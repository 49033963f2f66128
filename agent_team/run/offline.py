"""Measuring outside a run, for `eat eval`, `eat verify` and `eat doctor`. What that costs is booked."""

import math
import tempfile
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, closing, contextmanager
from pathlib import Path

from agent_team.home import RECORD
from agent_team.journal.events import Charged, Warned
from agent_team.journal.history import History
from agent_team.journal.journal import Journal
from agent_team.journal.ledger import BudgetScope
from agent_team.journal.lock import locked
from agent_team.loop.control import Control
from agent_team.machine.clock import Clock
from agent_team.machine.files import remove
from agent_team.machine.git.repo import Repo
from agent_team.machine.process.commands import Processes
from agent_team.referee.evaluator import Evaluator
from agent_team.run.operator import tell_run
from agent_team.run.preflight import Preflight, open_evaluator
from agent_team.run.unbooked import owe


def working_commit(repo: Repo, task_folder: str, *, only_task: bool) -> str:
    """An unreferenced commit: HEAD with the task folder as it is on disk and, unless `only_task`, all edits."""
    head = repo.head()
    with repo.scratch_index() as index:
        repo.git("read-tree", head, index=index)
        work_tree = f"--work-tree={repo.root}"
        if not only_task:
            repo.git(work_tree, "add", "--update", index=index)
        listed = ("ls-files", "-z", "--modified", "--others", "--exclude-standard", "--exclude=__pycache__/")
        private = (f":!{task_folder}/heldout", f":!{RECORD}")
        paths = repo.raw(work_tree, *listed, "--", task_folder, *private, index=index)
        repo.git(work_tree, "update-index", "--add", "--remove", "-z", "--stdin", stdin=paths, index=index)
        tree = repo.git("write-tree", index=index)
    return head if tree == repo.tree(head) else repo.commit(tree, "the working tree", head)


def belongs_to_run(preflight: Preflight, history: History) -> bool:
    return bool(history.epoch) and history.pinned.fingerprint == preflight.task.fingerprint


@contextmanager
def scratch_folder(preflight: Preflight) -> Iterator[Path]:
    preflight.state.mkdir(parents=True, exist_ok=True)
    work = Path(tempfile.mkdtemp(prefix="once-", dir=preflight.state))
    try:
        yield work
    finally:
        remove(work)


@asynccontextmanager
async def lone_evaluator(preflight: Preflight, journal: Journal, work: Path) -> AsyncIterator[Evaluator]:
    with Clock() as clock, Processes(work.name, clock, preflight.task.config.grace) as processes:
        async with open_evaluator(
            preflight, journal, work, work, processes, Control(journal, clock)
        ) as evaluator:
            yield evaluator


@asynccontextmanager
async def side_evaluator(
    preflight: Preflight, history: History, warn: Callable[[str], None], *, book: bool
) -> AsyncIterator[tuple[Evaluator, BudgetScope]]:
    """An evaluator beside the run, with a journal of its own.

    With `book`, it spends from the run's budget. Without, the next launch books what it spent.
    """
    left = history.launch.settings.budget_usd - history.ledger.spent() if book else math.inf
    with scratch_folder(preflight) as work, closing(Journal(work, preflight.redactor)) as journal:
        journal.listeners.append(lambda event: warn(event.text) if isinstance(event, Warned) else None)
        try:
            async with lone_evaluator(preflight, journal, work) as evaluator:
                yield evaluator, BudgetScope("", left)
        finally:
            usd = journal.history.ledger.spent()
            if usd and book:
                _charge(preflight.record, usd)
            elif usd:
                owe(preflight, usd)


def _charge(record: Path, usd: float) -> None:
    if not tell_run(record, {"ask": "charge", "usd": usd}):
        with locked(record), closing(Journal(record)) as journal:
            journal.append(Charged(path="operator", usd=usd, source="eval"))
