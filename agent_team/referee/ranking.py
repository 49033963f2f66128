"""One iteration's candidates, from their first runs to a verdict for each."""

import asyncio
import statistics
from collections.abc import AsyncIterator, Coroutine, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import TypeVar

from agent_team.journal.events import Calibrated, Candidate, Judged, Verdict
from agent_team.journal.progress import Iteration
from agent_team.machine.files import append, write_whole
from agent_team.referee import verdicts
from agent_team.referee.baseline import BrokenGuard, Unmeasurable, calibrate
from agent_team.referee.challenges import put_right, sound_contest
from agent_team.referee.comparison import Plan, compare
from agent_team.referee.contests import Contests, Ruling
from agent_team.referee.seeds import fresh_seed
from agent_team.referee.soundness import note_failures
from agent_team.referee.stats.calibration import MIN_PAIRS
from agent_team.referee.stats.guards import check_limits
from agent_team.referee.verdicts import FIRST_VALID, Screened
from agent_team.runners.protocol import Build, Measurement, RunOptions
from agent_team.units import show_score

T = TypeVar("T")


@dataclass
class _Entry:
    candidate: Candidate
    key: str
    build: Build
    first: Measurement | None = None
    playoff: str = ""
    """How it lost to one of its own parts."""


class Ranking:
    """Tries the candidates against the best, the most promising first, until one wins."""

    def __init__(self, contests: Contests, iteration: Iteration) -> None:
        self._contests = contests
        self._iteration = iteration
        self._evaluator = contests.evaluator
        self._config = contests.config
        self._loop = contests.loop
        self._path = f"{iteration.path}/eval"
        self._plan = Plan()
        self._best_holds: bool | None = None
        has_valid_best = not self._loop.from_nothing and self._evaluator.counts(self._loop.best_score)
        self._method = verdicts.choose_method(
            has_valid_best=has_valid_best,
            exact=self._evaluator.exact,
            inner=bool(self._loop.path),
            can_pair=not self._why_no_pairs(),
        )

    async def rank(self, candidates: Mapping[str, Candidate]) -> bool:
        """`candidates` are by cache key. Returns False if the best was demoted before they all had a verdict."""
        async with AsyncExitStack() as stack:
            entries = await self._build_all(candidates, stack)
            waiting = await self._screen(entries)
            self._plan = Plan(cheap_pairs=self._cheap_pairs(len(waiting)))
            waiting = await self._with_merges_first(waiting)
            begun = await stack.enter_async_context(_begun([self._contest(e) for e in self._early(waiting)]))
            early = list(begun)
            while waiting:
                entry, *waiting = waiting
                if winner := self._winner():
                    ruling = self._outranked(entry, winner, entries)
                else:
                    ruling = await (early.pop(0) if early else self._rule_on(entry))
                if not self._loop.path and await put_right(self._contests, self._path):
                    return False
                self.record(entry.candidate, entry.key, ruling)
                if not early:  # the next in line may be a part too
                    waiting = await self._with_merges_first(waiting)
        return True

    def record(self, candidate: Candidate, key: str, ruling: Ruling) -> None:
        iteration = self._iteration
        verdict = ruling.verdict
        journal = self._evaluator.journal
        record = self._evaluator.workspace.places.record
        title = f"=== {candidate.line} ({candidate.commit[:12]}): {verdict.outcome}, score {show_score(verdict.score)}"
        text = journal.redact(f"{title}\n{verdict.detail}\n\n{ruling.output.rstrip()}\n\n")
        append(record / f"iter_{iteration.path}/official_eval.txt", text)
        write_whole(record / eval_log(iteration, candidate.line), text)
        journal.append(
            Judged(loop=self._loop.path, n=iteration.n, candidate=candidate, key=key, verdict=verdict)
        )

    async def _build_all(self, candidates: Mapping[str, Candidate], stack: AsyncExitStack) -> list[_Entry]:
        """The builds last as long as `stack`. Checkouts are made side by side, but a task's scripts take turns."""
        turn = asyncio.Lock() if self._evaluator.workspace.task.has_build_scripts else nullcontext()

        async def built(key: str, candidate: Candidate) -> _Entry:
            async with turn:
                borrowed = self._contests.builds.borrow(candidate.commit, self._path)
                return _Entry(candidate, key, await stack.enter_async_context(borrowed))

        async with _begun([built(key, candidate) for key, candidate in candidates.items()]) as jobs:
            await asyncio.gather(*jobs, return_exceptions=True)  # so that one failure cuts no checkout short
            return [job.result() for job in jobs]

    def _winner(self) -> Judged | None:
        return verdicts.winner_of(self._iteration.judged.values())

    def _why_no_pairs(self) -> str:
        """Why an inner loop has to go by single runs of a noisy eval."""
        contests = self._contests
        if not self._loop.path or self._evaluator.exact:
            return ""
        if not self._evaluator.noise:
            return "the noise is not known yet"
        usd = 2 * min(contests.max_pairs, MIN_PAIRS) * contests.run_usd
        return "its share can't pay for more" if usd > contests.history.ledger.left(contests.scopes) else ""

    def _cheap_pairs(self, candidates: int) -> int:
        iteration = self._iteration
        usd = self._contests.history.ledger.spent(iteration.path)
        share = 1 / max(candidates, 1)
        return self._contests.cheap_pairs(share * iteration.seconds_worked, share * usd)

    async def _screen(self, entries: list[_Entry]) -> list[_Entry]:
        """Run each once, all with one seed. Returns those that did not fail, the most promising first."""
        goes_straight_on = self._method in ("pairs", "first_valid") and not (
            self._loop.path or self._winner()
        )
        if len(entries) == 1 and goes_straight_on and not entries[0].build.failure:
            return entries
        options = RunOptions(seed=fresh_seed())
        groups = [[entry] for entry in entries] if self._evaluator.runner.width > 1 else [entries]
        async with _begun([self._run_once(group, options) for group in groups]) as runs:
            for run in runs:
                await run
        by_line = {entry.candidate.line: entry for entry in entries}
        valid = [
            Screened(e.candidate, e.first)
            for e in entries
            if e.first and e.candidate.line not in self._iteration.judged
        ]
        return [by_line[item.candidate.line] for item in verdicts.by_promise(valid, self._config.sign)]

    async def _run_once(self, entries: list[_Entry], options: RunOptions) -> None:
        async with self._contests.session(self._path) as session:
            for entry in entries:
                entry.first = await session.measure(entry.build, options=options)
                if not self._evaluator.counts(entry.first.score):
                    self.record(
                        entry.candidate,
                        entry.key,
                        Ruling(verdicts.failed(entry.first, 1), entry.first.output),
                    )

    async def _with_merges_first(self, waiting: list[_Entry]) -> list[_Entry]:
        """Move a merge ahead of a part of it that scored better, unless it loses to that part in pairs."""
        if self._method != "pairs" or self._winner():
            return waiting
        while merge := next(iter(self._merges_behind(waiting)), None):
            leader = waiting[0]
            async with self._contests.session(self._path) as session:
                plan = replace(self._plan, guards={}, min_gain=0, max_pairs=self._contests.max_pairs)
                playoff = await compare(session, merge.build, leader.build, plan)
            if playoff.failure and not playoff.failure.unmeasured:
                loser = merge if playoff.failed_side == "new" else leader
                ruling = Ruling(verdicts.failed(playoff.failure, playoff.runs), playoff.failure.output)
                self.record(loser.candidate, loser.key, ruling)
                waiting = [entry for entry in waiting if entry is not loser]
            elif playoff.decision and playoff.decision.no_worse:
                waiting = [merge, *(entry for entry in waiting if entry is not merge)]
            else:
                merge.playoff = f"against its part {leader.candidate.line}, {playoff.describe()}"
        return waiting

    def _merges_behind(self, waiting: list[_Entry]) -> list[_Entry]:
        if not waiting:
            return []
        leader = waiting[0].candidate
        return [e for e in waiting[1:] if not e.playoff and verdicts.is_part_of(leader, e.candidate)]

    def _early(self, waiting: list[_Entry]) -> list[_Entry]:
        """Start contests side by side only when evals cost nothing: a winner cancels the rest."""
        width = self._evaluator.runner.width
        worthwhile = (
            self._method == "pairs" and width > 1 and not self._contests.run_usd and not self._winner()
        )
        # A part of a merge does not start early, since it must first be compared with that merge.
        ranks = takewhile(lambda rank: not self._merges_behind(waiting[rank:]), range(len(waiting[:width])))
        return [waiting[rank] for rank in ranks] if worthwhile else []

    def _outranked(self, entry: _Entry, winner: Judged, entries: list[_Entry]) -> Ruling:
        run = entry.first or Measurement()
        winners_run = next((e.first for e in entries if e.candidate.line == winner.candidate.line), None)
        return Ruling(verdicts.outranked(run, winner, winners_run, entry.playoff), run.output)

    async def _rule_on(self, entry: _Entry) -> Ruling:
        if self._method == "pairs":
            return await self._contest(entry)
        if self._method == "first_valid" and not self._loop.path:
            return await self._first_valid(entry)
        run = entry.first
        assert run
        assert run.score is not None
        best = self._contests.opponent
        if self._method == "first_valid":
            verdict = Verdict(
                outcome="better", score=run.score, detail=FIRST_VALID, runs=1, metrics=dict(run.metrics)
            )
        else:
            verdict = verdicts.by_single_run(
                run, best, self._config.sign, self._config.min_gain, self._why_no_pairs()
            )
        if self._method == "exact":
            guarded = self._config.guards and verdict.goes_on
            if (
                verdict.outcome == "better"
                or guarded
                or not await self._best_still_scores(best.last_measured)
            ):
                return await self._contest(entry, expected=(run.score, best.last_measured))
        expected_metrics = self._contests.history.baseline_metrics
        if breaches := check_limits(self._config.guards, [run.metrics], expected_metrics):
            verdict = verdicts.broke_guards(breaches, 1, run.metrics)
        return Ruling(verdict, run.output)

    async def _best_still_scores(self, score: float) -> bool:
        """Before an exact eval turns a candidate down: if its data has changed, every candidate may seem worse.

        The best runs again if the task links data, or if the iteration before had no gain either.
        """
        if self._best_holds is None:
            before = self._loop.iterations.get(self._iteration.n - 1)
            in_doubt = self._evaluator.workspace.task.links or (
                before and before.judged and not before.promoted
            )
            self._best_holds = True
            if in_doubt and self._plan.cheap_pairs:
                builds = self._contests.builds
                async with (
                    builds.borrow(self._loop.best_commit, self._path) as best,
                    self._contests.session(self._path) as session,
                ):
                    result = await session.measure(best)
                if self._evaluator.counts(result.score):
                    self._best_holds = result.score == score
                else:
                    await note_failures(self._contests, self._loop.best_commit, [result], self._path)
        return self._best_holds

    async def _contest(self, entry: _Entry, expected: tuple[float, float] | None = None) -> Ruling:
        plan = replace(self._plan, expected=expected)
        if self._loop.path:
            return await self._contests.against_best(entry.build, self._path, plan)
        return await sound_contest(self._contests, entry.build, self._path, plan)

    async def _first_valid(self, entry: _Entry) -> Ruling:
        """Anything valid beats a start from nothing, and is the first chance to learn the noise."""
        evaluator = self._evaluator
        try:
            calibration = await calibrate(
                evaluator, entry.candidate.commit, self._path, self._contests.budget
            )
        except BrokenGuard as error:
            return Ruling(verdicts.broke_guards(error.breaches, 1, error.result.metrics), error.result.output)
        except Unmeasurable as error:
            return Ruling(verdicts.failed(error.result, 1), error.result.output)
        # The products stay the baseline's: a candidate must not be able to add to what it may write.
        products = self._contests.history.calibration.products
        evaluator.journal.append(
            Calibrated(calibration=calibration.model_copy(update={"products": products}))
        )
        verdict = Verdict(
            outcome="better",
            score=statistics.median(calibration.scores),
            detail=FIRST_VALID,
            runs=len(calibration.scores),
            metrics=calibration.metrics,
        )
        return Ruling(verdict)


def eval_log(iteration: Iteration, line: str) -> str:
    """Where in the record one candidate's official eval is kept."""
    return f"iter_{iteration.path}/evals/{line.replace('/', '.')}.txt"


@asynccontextmanager
async def _begun(jobs: Sequence[Coroutine[None, None, T]]) -> AsyncIterator[list[asyncio.Task[T]]]:
    """Starts them all. Those that are unfinished at the end are cancelled, and waited for."""
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        yield tasks
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
