"""The loop: choose a worker, let it work, judge what it made."""

from agent_team.errors import EatError
from agent_team.journal.events import IterationFinished, IterationStarted
from agent_team.journal.ledger import LAST_TURN_REQUESTS, Share
from agent_team.loop.hooks import run_hook
from agent_team.loop.protocols import Context, Engine, NoWorker, Strategy, Work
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
        try:
            worker = await strategy.next(context)
        except NoWorker as failure:
            work = Work((), str(failure))
        else:
            if worker is None:
                return STOPPED if engine.control.stopping else _SPENT
            await run_hook(context, "pre_team", context.start)
            work = await worker.work(context)
            await run_hook(
                context, "snapshot", work.candidates[0].commit if work.candidates else context.start
            )
        await engine.referee.judge(context.n, work.candidates)
        await measure_heldout(engine.lab, engine.referee.budget)
        journal.append(IterationFinished(n=context.n, failure=work.failure))
    return reason


def out_of_money(engine: Engine) -> bool:
    ledger = engine.lab.journal.history.ledger
    return ledger.left([_agents_share(engine)]) <= max((_USEFUL_REQUESTS - 0.001) * ledger.dearest, 1e-6)


async def _why_end(engine: Engine) -> str | None:
    await engine.control.gate()
    history = engine.lab.journal.history
    last = history.last
    if last and not last.finished and last.team:  # what its agents made is still to be judged
        return None
    if engine.control.stopping:
        return STOPPED
    reason = None
    if last and last.finished:
        context = Context(engine, str(last.n), history.best_commit, ())
        if await run_hook(context, "done", history.best_commit, f"done.{history.epoch}") == 0:
            return "done.sh says that the task is done"
    if history.finished >= history.launch.settings.iterations:
        reason = "all iterations are done"
    elif out_of_money(engine):
        reason = _SPENT
    failures = history.failures_in_a_row
    if (
        last
        and last.finished
        and (failures >= BREAKER or (reason and failures and failures == history.finished))
    ):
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
    if not history.last or history.last.finished:
        n = max(history.last.n + 1 if history.last else 1, settings.first_iteration)
        left = history.ledger.left([whole])
        default = engine.lab.site.task.config.iteration_share * settings.budget_usd
        usd = max(default, left / (settings.iterations - history.finished))
        journal.append(IterationStarted(n=n, start=history.head, share_usd=usd))
    assert history.last
    started = history.last.started
    share = Share(str(started.n), started.share_usd, _FEWEST_IN_ITERATION)
    # After a task update, an iteration whose team has not begun starts from the updated head.
    begun = history.last.results or history.working
    return Context(engine, share.path, started.start if begun else history.head, (whole, share))
