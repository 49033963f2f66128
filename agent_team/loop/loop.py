"""The loop: choose a worker, let it work, judge what it made."""

from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, replace

from agent_team.errors import EatError
from agent_team.journal.events import IterationFinished, IterationStarted, Proposed, Stalled
from agent_team.journal.ledger import BudgetScope
from agent_team.journal.progress import Iteration, below
from agent_team.loop import ending
from agent_team.loop.best_profile import profile_best
from agent_team.loop.budget_shares import (
    ROLE_REQUESTS,
    Offer,
    offer_for_iteration,
    role_request_usd,
    useful_role_usd,
)
from agent_team.loop.protocols import Context, Engine, Strategy, Worker
from agent_team.loop.reading import find_reading
from agent_team.loop.strategy_calls import next_worker, reflect, work_of
from agent_team.loop.task_hooks import pre_team, run_hook
from agent_team.referee.heldout import measure_heldout
from agent_team.referee.referee import Referee


async def run_loop(engine: Engine, strategy: Strategy) -> str:
    """The run's own loop. Returns why it ended."""
    history = engine.evaluator.journal.history
    settings = history.launch.settings
    whole = Context(engine, "", history.head, (engine.referee.budget,))
    whole = replace(whole, reading=await find_reading(whole))
    reason = await Loop(whole, strategy, engine.referee, settings.iterations, settings.team_size).run()
    spent = history.ledger.spent()
    return ending.with_unspent(reason, spent, settings.budget_usd, history.run.command("resume"))


def out_of_money(context: Context, scopes: tuple[BudgetScope, ...]) -> bool:
    """Whether the loop whose own scope is the last of these can't pay for another role."""
    own = scopes[-1]
    if context.engine.evaluator.meter.is_spent(scopes):
        return True
    useful_usd = useful_role_usd(context.ledger, context.history.loop(own.path))
    return ending.too_little_left(context.ledger.left(scopes), own.usd, useful_usd)


@dataclass(frozen=True)
class Loop:
    """The run's own loop, or one in a role's place. Each step is journalled, so running it again resumes."""

    whole: Context
    """The context of the whole loop. Its last scope is the loop's own budget."""
    strategy: Strategy
    referee: Referee
    iterations: int
    team_size: int

    async def run(self) -> str:
        """Iterate until the end, and say why it came."""
        async with self.whole.closing.ended_afterwards():
            return await self._iterate()

    async def _iterate(self) -> str:
        while not (reason := await self._why_end()):
            iteration = self._open_iteration()
            worker = None
            if not iteration.proposed:
                await profile_best(self._context(iteration))
                async with self._preparing_checkouts(iteration, "role", "eval"):
                    worker = await next_worker(self.strategy, self._context(iteration))
                if not worker:
                    return self._why_no_worker()
            await self._play(self._context(iteration), worker)
        return reason

    async def _play(self, context: Context, worker: Worker | None) -> None:
        """One iteration, from the choice of its worker on. There is none if its work is already done."""
        iteration = context.iteration
        async with pre_team(context):
            if worker:
                async with self._preparing_checkouts(iteration, "eval"):
                    work = await work_of(worker, context)
                await context.closing.wait()
                context.announce()  # in case its worker had no agent
                context.journal.append(
                    Proposed(loop=self._path, n=context.n, candidates=work.candidates, failure=work.failure)
                )
            assert iteration.proposed
            candidates = iteration.proposed.candidates
            await run_hook(context, "snapshot", candidates[0].commit if candidates else context.start)
            await self.referee.judge(context.n, candidates)
            paid = any(context.ledger.spent(path) for path in iteration.results)
            idle = self._stopping and not paid and not ending.changed_a_file(iteration)
            if not idle:  # a stop that came before any work says nothing about the worker
                await reflect(self.strategy, context)
            if not self._path:
                await measure_heldout(self.referee.evaluator, self.referee.budget)
        failure = "" if iteration.promoted else iteration.proposed.failure
        context.journal.append(IterationFinished(loop=self._path, n=context.n, failure=failure, idle=idle))

    def _preparing_checkouts(self, iteration: Iteration, *kinds: str) -> AbstractAsyncContextManager[None]:
        """Cleans the next checkouts while an agent talks. An agent that has no sandbox could write in them."""
        workspace = self.whole.workspace
        if self._path or not workspace.isolated:
            return nullcontext()
        return workspace.slots.preparing(iteration.started.start, kinds)

    @property
    def _path(self) -> str:
        return self.whole.path

    @property
    def _stopping(self) -> bool:
        return self.whole.engine.control.stopping

    async def _why_end(self) -> str | None:
        await self.whole.engine.control.passed()
        loop = self.referee.loop
        last = loop.last
        if last and not last.finished and last.team:  # what its agents made is still to be judged
            return None
        if self._stopping:
            return ending.STOPPED
        reason = ending.limit_reached(self._standing())
        if not last or not last.finished:
            return reason
        context = self.whole.inner(str(last.n))
        if await run_hook(context, "done", loop.best_commit, f"done.{loop.epoch}") == 0:
            return ending.TASK_DONE
        failures = loop.failures_in_a_row
        if failures >= ending.MAX_FAILURES or (failures and reason):
            run = self.whole.history.run
            raise EatError(
                f"Every agent failed in the last {failures} iteration(s). The last failure: {last.finished.failure} "
                f"See {run.record_path}/iter_{last.path}/, fix the cause, then run `{run.command('resume')}`."
            )
        stuck = None if self._path else self._check_stall(last, may_stop=not reason)
        return reason or stuck

    def _why_no_worker(self) -> str:
        if self._stopping:
            return ending.STOPPED
        return ending.SPENT if out_of_money(self.whole, self._agents_scopes()) else ending.NO_WORKER

    def _standing(self) -> ending.Standing:
        loop = self.referee.loop
        return ending.Standing(
            iterations_left=self.iterations - loop.finished - loop.failures_in_a_row,
            out_of_money=out_of_money(self.whole, self._agents_scopes()),
            seconds_left=self._seconds_left(),
            iterations_since_gain=len(ending.without_gain(reversed(loop.iterations.values()))),
            patience=None if self._path else self.whole.config.patience,
        )

    def _check_stall(self, last: Iteration, *, may_stop: bool) -> str | None:
        """Warns once about a stretch that changes nothing, and gives the reason once the run has to stop."""
        history = self.whole.history
        told = history.all_of(Stalled)
        # Resuming is the user's answer to a stop, so the count begins anew there.
        stopped_at = max((event.n for event in told if event.stops), default=0)
        since_stop = (it for it in reversed(history.iterations.values()) if it.n > stopped_at)
        stretch = ending.without_change(since_stop)
        usd = sum(history.ledger.spent(iteration.path) for iteration in stretch)
        stall = ending.Stall(len(stretch), usd, self.referee.budget.usd)
        if not stall.warns:
            return None
        if not told or told[-1].n < stretch[-1].n:
            self.whole.journal.warn(stall.warning)
            self.whole.journal.append(Stalled(n=last.n, text=stall.warning))
        if not (stall.stops and may_stop):
            return None
        reason = (
            f"{ending.STUCK}: {stall.facts}. See the transcripts in {history.run.record_path}/iter_{last.n}/, "
            f"fix the cause or leave a note, then run `{history.run.command('resume')}`"
        )
        self.whole.journal.append(Stalled(n=last.n, text=reason, stops=True))
        return reason

    def _agents_scopes(self) -> tuple[BudgetScope, ...]:
        """The loop's scopes, less what the referee needs for the last candidates."""
        *outer, own = self.whole.scopes
        candidates = 2 * self.team_size + 1  # each role's last files and its best measured, and the merge
        reserve = min(self.referee.reserve_usd(candidates), own.usd / 2)
        return (*outer, replace(own, usd=own.usd - reserve))

    def _iterations_left(self) -> int:
        return max(1, self.iterations - self.referee.loop.finished)

    def _seconds_left(self) -> float | None:
        if self.whole.seconds is None:
            return None
        done = (iteration for iteration in self.referee.loop.iterations.values() if iteration.finished)
        return self.whole.seconds - sum(iteration.seconds_worked for iteration in done)

    def _open_iteration(self) -> Iteration:
        """The iteration under way. One that was left before it had a team begins again, with a new offer."""
        loop = self.referee.loop
        if loop.last and loop.last.team and not loop.last.finished:
            return loop.last
        n = self._next_number()
        offer = self._offer()
        spent = self.whole.ledger.spent(below(self._path, n))
        self.whole.journal.append(
            IterationStarted(
                loop=self._path,
                n=n,
                start=loop.head,
                share_usd=spent + offer.usd,
                max_share_usd=spent + offer.max_usd,
            )
        )
        return loop.iterations[n]

    def _next_number(self) -> int:
        first = 1 if self._path else self.whole.history.launch.settings.first_iteration
        last = self.referee.loop.last
        if not last:
            return first
        return max(first, last.n + 1 if last.finished else last.n)

    def _offer(self) -> Offer:
        left = self.whole.ledger.left(self._agents_scopes())
        if self._path:
            even = left / self._iterations_left()
            return Offer(even, even)
        return offer_for_iteration(
            budget_usd=self.referee.budget.usd,
            left_usd=left,
            iterations_left=self._iterations_left(),
            share=self.whole.config.iteration_share,
            request_usd=role_request_usd(self.whole.ledger, self.referee.loop),
        )

    def _context(self, iteration: Iteration) -> Context:
        granted = iteration.team.share_usd if iteration.team else None
        share = BudgetScope(iteration.path, granted or iteration.started.share_usd, ROLE_REQUESTS)
        seconds = self._seconds_left()
        return replace(
            self.whole,
            path=iteration.path,
            # After a task update, an iteration whose team has not begun starts from the updated head.
            start=iteration.started.start if iteration.begun else self.referee.loop.head,
            scopes=(*self._agents_scopes(), share),
            seconds=None if seconds is None else max(1, seconds / self._iterations_left()),
        )
