"""A runner opened in this process, for a task whose candidates say what the build and the eval do."""

import asyncio
import math
import os
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import AsyncExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import yaml

from agent_team.journal.events import AnyEvent, Calibration
from agent_team.journal.journal import Journal
from agent_team.journal.ledger import BudgetScope
from agent_team.loop.control import Control
from agent_team.machine.clock import Clock
from agent_team.machine.git.repo import Entry, Repo, run_git
from agent_team.machine.process.commands import Processes
from agent_team.referee.evaluator import EvalSession, Evaluator
from agent_team.run.preflight import open_evaluator, run_preflight
from agent_team.runners.protocol import Measurement, Retry

T = TypeVar("T")
Files = Mapping[str, str | bytes]
BUDGET = BudgetScope("", math.inf)
_KNOWN = Calibration(scores=(1, 2), seconds=1, device="")
_TASK = {
    ".gitignore": "/eat/log\n",
    "eat/task.md": "Raise the score.\n",
    "eat/eval.sh": "source src/eval.sh\n",
    "eat/build.sh": "source src/build.sh\n",
    "eat/cleanup.sh": "source src/cleanup.sh\n",
    "src/eval.sh": "echo SCORE: 1\n",
    "src/build.sh": "",
    "src/cleanup.sh": "",
    "src/a.txt": "1\n",
}


def commit_files(root: Path, files: Files) -> None:
    """Write and commit these, in a new repository if there is none."""
    for path, content in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(os.fsencode(content))
    for words in (("init", "-q", "-b", "main"), ("add", "-A"), ("commit", "-qm", "Start", "--allow-empty")):
        run_git(root, *words)


def make_task(root: Path, settings: Mapping[str, object], files: Files | None = None) -> None:
    config = {"editable": ["src/"], "calibration_runs": 3, "min_free_gb": 0, "grace": 1, **settings}
    commit_files(root, {**_TASK, "eat/config.yaml": yaml.safe_dump(config), **(files or {})})


class RunnerBed:
    """Measures made-up commits with the task's runner. `run` plays a coroutine in the runner's event loop."""

    def __init__(self, evaluator: Evaluator, loop: asyncio.Runner) -> None:
        self.evaluator = evaluator
        self.repo = evaluator.workspace.repo
        self.run = loop.run
        self.events: list[AnyEvent] = []
        evaluator.journal.listeners.append(self.events.append)

    def candidate(self, files: Files | None = None, **scripts: str) -> str:
        """A commit with these files, and with these scripts (`build`, `eval`, `cleanup`) in src/."""
        contents = {**(files or {}), **{f"src/{name}.sh": text for name, text in scripts.items()}}
        entries = {
            path: Entry("100644", self.repo.store(os.fsencode(text))) for path, text in contents.items()
        }
        head = self.repo.head()
        return self.repo.commit(self.repo.overlay(head, entries), "A candidate", head)

    def session(self, path: str = "1/eval") -> EvalSession:
        return EvalSession(self.evaluator, path, (BUDGET,))

    async def measuring(self, commit: str, times: int = 1, **how: Any) -> list[Measurement]:
        async with self.evaluator.built(commit, "1/eval", **how) as build, self.session() as session:
            return [await session.measure(build) for _ in range(times)]

    def measure(self, files: Files | None = None, **scripts: str) -> Measurement:
        return self.run(self.measuring(self.candidate(files, **scripts)))[0]

    async def directly(self, commit: str, timeout: float = 60) -> Measurement:
        """One run on a device, as if the eval were calibrated, and so with the check for tampering."""
        async with self.evaluator.built(commit, "1/eval") as build, self.session() as session:
            while True:
                with suppress(Retry):
                    await session.device.prepare(build)
                    if build.failure:
                        return build.failure
                    await session.device.hold()
                    return await session.device.run(build, {}, timeout, _KNOWN)

    def all_of(self, kind: type[T]) -> list[T]:
        return [event for event in self.events if isinstance(event, kind)]


@contextmanager
def open_bed(root: Path, env: Mapping[str, str]) -> Iterator[RunnerBed]:
    """The task in `root`, opened as a launch in `env` would open it."""
    repo = Repo.find(root)
    preflight = run_preflight(repo, repo.head(), None, shell=env)
    record = preflight.record
    record.mkdir(parents=True, exist_ok=True)
    stack = AsyncExitStack()
    with Clock() as clock, asyncio.Runner() as loop, closing(Journal(record)) as journal:
        name = f"bed-{uuid.uuid4().hex[:8]}"
        processes = stack.enter_context(Processes(name, clock, 1))
        opening = open_evaluator(
            preflight, journal, record, preflight.state / name, processes, Control(journal, clock)
        )
        try:
            yield RunnerBed(loop.run(stack.enter_async_context(opening)), loop)
        finally:
            loop.run(stack.aclose())


async def until(condition: Callable[[], T], seconds: float = 120) -> T:
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        await asyncio.sleep(0.1)
    return result
