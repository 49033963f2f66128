"""The comparisons of `eat ship`: counted, and written down so that an interrupted one goes on where it was."""

import asyncio
import hashlib
import os
import platform
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractContextManager, AsyncExitStack, asynccontextmanager, nullcontext, suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from agent_team.errors import EatError
from agent_team.journal.history import History
from agent_team.journal.journal import read_history
from agent_team.journal.ledger import BudgetScope
from agent_team.machine.files import append, read_utf8
from agent_team.referee.comparison import Comparison, Plan, compare
from agent_team.referee.evaluator import EvalSession, Evaluator
from agent_team.referee.standing import current_verification
from agent_team.referee.stats.guards import describe_breaches
from agent_team.referee.stats.interval import typical
from agent_team.run.offline import side_evaluator
from agent_team.run.preflight import Preflight
from agent_team.runners.protocol import Build, heldout_version
from agent_team.ship.margin import Scores
from agent_team.ship.shipment import Gain
from agent_team.task.config import Config
from agent_team.units import some

Say = Callable[[str], None]

GOES_ON = "Once that is put right, the same command goes on from here."
_PATH = "0/ship"


class Measured(BaseModel):
    """What one comparison showed."""

    key: str
    runs: int
    scores: list[tuple[float, float]] = []
    gain: Gain | None = None
    cases: dict[str, Gain] = {}
    finding: str | None = None
    failure: str = ""
    """Why the new side has no valid score."""
    breaches: str = ""

    @property
    def objection(self) -> str:
        return self.failure or self.breaches


class ReferenceFailed(EatError):
    """The old side of a comparison has no valid score. The message is the eval's failure."""


class Notebook:
    """The stored comparisons of `eat ship`. One that is found here is not run again, but its evals still count."""

    def __init__(self, file: Path) -> None:
        self.evals = 0
        self._file = file
        self._known: dict[str, Measured] = {}
        for line in read_utf8(file).splitlines():
            with suppress(ValidationError):  # a line that an interruption tore
                measured = Measured.model_validate_json(line)
                self._known[measured.key] = measured

    def __len__(self) -> int:
        return len(self._known)

    def find(self, key: str) -> Measured | None:
        return self._known.get(key)

    def add(self, measured: Measured) -> None:
        self._known[measured.key] = measured
        append(self._file, f"\n{measured.model_dump_json()}\n")


class Measurer:
    """Compares trees under one version of the task."""

    def __init__(
        self, evaluator: Evaluator, budget: BudgetScope, parent: str, notebook: Notebook, say: Say
    ) -> None:
        self.evaluator = evaluator
        self.notebook = notebook
        self._budget = budget
        self._parent = parent
        self._say = say
        self._builds: dict[tuple[str, bool], tuple[Build, AsyncExitStack]] = {}

    def redact(self, text: str) -> str:
        return self.evaluator.journal.redact(text)

    @property
    def config(self) -> Config:
        workspace = self.evaluator.workspace
        return workspace.task.config

    def plan(self, pairs: int) -> Plan:
        """For a figure to publish. An eval that repeats exactly ends sooner."""
        fixed = None if self.evaluator.exact else pairs
        return Plan(pairs=fixed, max_pairs=pairs, min_gain=0, unseen_seeds=True)

    def machine(self) -> str:
        """What the evals run on, in words."""
        if self.evaluator.runner.remote:
            return f"{self.evaluator.device_kind}, through the task's remote runner"
        return f"{self.evaluator.device_kind}; {platform.system()} on {platform.machine()}, {os.cpu_count()} cores"

    async def compare(
        self, purpose: str, new: str, old: str, plan: Plan, heldout: Callable[[Scores], bool] | None = None
    ) -> Measured:
        """Compare two trees, or reuse the stored comparison.

        `purpose` is part of the stored key, so it must name whatever the plan's stopping rule depends on.
        With `heldout` the held-out eval runs, and that function says whether the new side passes.
        """
        workspace = self.evaluator.workspace
        task = [workspace.task.fingerprint, self.evaluator.device_kind, workspace.task.config.guards]
        version = heldout_version(workspace) if heldout else ""
        facts = [purpose, new, old, plan.pairs, plan.max_pairs, plan.guards, version, *task]
        key = hashlib.sha256(repr(facts).encode()).hexdigest()[:24]
        if not (measured := self.notebook.find(key)):
            measured = self._summed_up(key, await self._run(new, old, plan, bool(heldout)), heldout)
            self.notebook.add(measured)
        self.notebook.evals += measured.runs
        return measured

    async def _run(self, new: str, old: str, plan: Plan, heldout: bool) -> Comparison:
        # The next comparison usually has one of these two on its old side, so both stay built until then.
        for tree, kind in list(self._builds):
            if kind == heldout and tree not in (new, old):
                await self._builds.pop((tree, kind))[1].aclose()
        new_build = await self._built(new, heldout)
        old_build = await self._built(old, heldout)
        async with EvalSession(self.evaluator, _PATH, (self._budget,), waiting=self._waiting) as session:
            return await compare(session, new_build, old_build, plan)

    async def _built(self, tree: str, heldout: bool) -> Build:
        if (tree, heldout) not in self._builds:
            repo = self.evaluator.workspace.repo
            commit = await asyncio.to_thread(repo.commit, tree, "a trial of eat ship", self._parent)
            stack = AsyncExitStack()
            built = self.evaluator.built(commit, _PATH, "heldout" if heldout else "eval", heldout)
            self._builds[tree, heldout] = await stack.enter_async_context(built), stack
        return self._builds[tree, heldout][0]

    async def close(self) -> None:
        while self._builds:
            await self._builds.popitem()[1][1].aclose()

    def _waiting(self, behind: Sequence[str]) -> AbstractContextManager[object]:
        self._say(f"Waiting for {some(behind)}.")
        return nullcontext()

    def _summed_up(
        self, key: str, comparison: Comparison, heldout: Callable[[Scores], bool] | None
    ) -> Measured:
        if failure := comparison.failure:
            reason = self.redact(failure.failure)
            if failure.unmeasured:
                raise EatError(f"An eval could not be run: {reason}. {GOES_ON}")
            if comparison.failed_side == "old":
                raise ReferenceFailed(f"the held-out eval fails: {reason}" if heldout else reason)
            return Measured(key=key, runs=comparison.runs, failure="it fails" if heldout else reason)
        pairs = len(comparison.pairs)
        from_nothing = not any(self.evaluator.counts(old) for _, old in comparison.scores)
        if heldout:  # agents can read the record, so its scores are not written down
            passes = from_nothing or heldout(comparison.scores)
            return Measured(key=key, runs=comparison.runs, failure="" if passes else "it is worse")
        breaches = describe_breaches(comparison.breaches)
        if from_nothing:
            gain = Gain.over_nothing(typical([new for new, _ in comparison.scores]), pairs)
            return Measured(key=key, runs=comparison.runs, gain=gain, finding="better", breaches=breaches)
        return Measured(
            key=key,
            runs=comparison.runs,
            scores=comparison.scores,
            gain=Gain.of(comparison.effect, pairs),
            cases={name: Gain.of(e, pairs, e.describe_change()) for name, e in comparison.metrics.items()},
            finding=comparison.finding,
            breaches=breaches,
        )


@asynccontextmanager
async def open_measurer(
    preflight: Preflight, history: History, notebook: Notebook, say: Say
) -> AsyncIterator[Measurer]:
    """What its evals cost comes from the run's budget."""
    with_latest_spending = read_history(preflight.record)
    async with side_evaluator(preflight, with_latest_spending, say, book=True) as (evaluator, budget):
        # The evaluator has a journal of its own, from which it takes the noise and the eval's own output files.
        best = {"best_commit": history.best_commit, "best_score": history.best_score}
        evaluator.journal.append(
            history.pinned.model_copy(update=best | {"calibration": history.calibration})
        )
        if verified := current_verification(history):
            evaluator.journal.append(verified)
        measurer = Measurer(evaluator, budget, preflight.commit, notebook, say)
        try:
            yield measurer
        finally:
            await measurer.close()
