"""The loop: choose a worker, let it work, judge what it made."""

from agent_team.errors import EatError
from agent_team.journal.events import IterationFinished, IterationStarted, Proposed
from agent_team.journal.ledger import LAST_TURN_REQUESTS, Share
from agent_team.loop.hooks import run_hook
from agent_team.loop.protocols import Context, Engine, Strategy
from agent_team.referee.heldout import measure_heldout

BREAKER = 3
STOPPED = "stopped on request"
_SPENT = "the budget is spent"
_USEFUL_REQUESTS = 2 + LAST_TURN_REQUESTS
_FEWEST_IN_ITERATION = 12


async def run_loop(engine: Engine, strategy: Strategy) -> str:
    """Iterate until the run ends, and say why it did."""
    journal = engine.lab.journal
    while not (reason := await _why_end(engine)):
        context = _open_iteration(engine)
        iteration = journal.history.at(context.path)
        if not iteration.proposed:
            if not (worker := await strategy.next(context)):
                return STOPPED if engine.control.stopping else _SPENT
            await run_hook(context, "pre_team", context.start)
            work = await worker.work(context)
            journal.append(Proposed(n=context.n, candidates=work.candidates, failure=work.failure))
        assert iteration.proposed
        candidates = iteration.proposed.candidates
        await run_hook(context, "snapshot", candidates[0].commit if candidates else context.start)
        await engine.referee.judge(context.n, candidates)
        await measure_heldout(engine.lab, engine.referee.budget)
        worked = any(journal.history.ledger.spent(path) or r.changed for path, r in iteration.results.items())
        idle = engine.control.stopping and not worked
        journal.append(IterationFinished(n=context.n, failure=iteration.proposed.failure, idle=idle))
    return reason


def out_of_money(engine: Engine) -> bool:
    ledger = engine.lab.journal.history.ledger
    return ledger.left([_agents_share(engine)]) <= max((_USEFUL_REQUESTS - 0.001) * ledger.dearest(), 1e-6)


async def _why_end(engine: Engine) -> str | None:
    await engine.control.passed()
    history = engine.lab.journal.history
    last = history.last
    if last and not last.finished and last.team:  # what its agents made is still to be judged
        return None
    if engine.control.stopping:
        return STOPPED
    if last and last.finished:
        context = Context(engine, str(last.n), history.best_commit, ())
        if await run_hook(context, "done", history.best_commit, f"done.{history.epoch}") == 0:
            return "done.sh says that the task is done"
    failures, reason = history.failures_in_a_row, None
    if history.finished + failures >= history.launch.settings.iterations:
        reason = "all iterations are done"
    elif out_of_money(engine):
        reason = _SPENT
    if last and last.finished and (failures >= BREAKER or (failures and reason)):
        raise EatError(
            f"Every agent failed in the last {failures} iteration(s). The last failure: {last.finished.failure} "
            f"See eat/log/iter_{last.n}/, mend the cause, then run `eat resume`."
        )
    return reason


def _agents_share(engine: Engine) -> Share:
    team_size = engine.lab.journal.history.launch.settings.team_size
    return Share("", engine.referee.budget.usd - engine.referee.reserve_usd(team_size + 1))


def _open_iteration(engine: Engine) -> Context:
    journal, history = engine.lab.journal, engine.lab.journal.history
    settings, whole = history.launch.settings, _agents_share(engine)
    last = history.last
    # One that was left before it had a team begins again, with a share from today's budget.
    if not last or last.finished or not last.team:
        n = max(last.n + bool(last.finished) if last else 1, settings.first_iteration)
        left = history.ledger.left([whole])
        default = engine.lab.site.task.config.iteration_share * settings.budget_usd
        usd = max(default, left / (settings.iterations - history.finished))
        journal.append(
            IterationStarted(n=n, start=history.head, share_usd=history.ledger.spent(str(n)) + usd)
        )
    assert history.last
    started = history.last.started
    share = Share(str(started.n), started.share_usd, _FEWEST_IN_ITERATION)
    # After a task update, an iteration whose team has not begun starts from the updated head.
    begun = history.last.results or history.working
    return Context(engine, share.path, started.start if begun else history.head, (whole, share))
