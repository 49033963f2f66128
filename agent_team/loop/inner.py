"""A loop in a role's place: it runs to the end of that role's share, and its head is the role's result."""

import asyncio
from dataclasses import replace

from agent_team.errors import EatError
from agent_team.journal.events import Ending, LoopOpened, Reply, RoleFinished, RoleResult
from agent_team.journal.progress import Progress
from agent_team.loop.closing import Closing
from agent_team.loop.ending import SPENT, STOPPED, TIME_UP
from agent_team.loop.loop import Loop
from agent_team.loop.protocols import Context, Strategy
from agent_team.loop.role import RoleWorker
from agent_team.loop.role_result import MAX_PATHS
from agent_team.loop.session import Halt
from agent_team.machine.disk import is_disk_full
from agent_team.machine.files import write_whole
from agent_team.prompts import render
from agent_team.referee.boundary import repinned
from agent_team.referee.evaluator import measure_once
from agent_team.referee.referee import Referee

_ROUNDS_SHOWN = 20
_ENDINGS: dict[str, tuple[Ending, str]] = {
    STOPPED: ("stopped", STOPPED),
    SPENT: ("budget", "its share of the budget was spent"),
    TIME_UP: ("timeout", TIME_UP),
}


async def run_inner(role: RoleWorker, context: Context, strategy: Strategy) -> RoleResult:
    """Run a strategy's loop in a role's place. Every agent in it has the role's paths, GPUs, time and money."""
    if result := context.iteration.results.get(context.path):
        return result
    context.announce(role.name)
    await _open(role, context)
    ending, detail = await _iterate(role, context, strategy)
    loop = context.history.loop(context.path)
    reply = Reply(
        ending=ending,
        text=_report(loop, context.history.sign),
        detail=detail,
        seconds=sum(iteration.seconds_worked for iteration in loop.iterations.values()),
    )
    commit = _outcome(loop)
    start = await _with_present_task(context, context.start)  # so a task update is not counted as its change
    changed = tuple(change.path for change in await asyncio.to_thread(context.repo.changes, start, commit))
    result = RoleResult(
        path=context.path,
        role=role.name,
        start=context.start,
        commit=commit if changed else context.start,
        reply=reply,
        changed=changed[:MAX_PATHS],
    )
    await context.on_disk(lambda: write_whole(context.folder / "report.md", f"{reply.text}\n"))
    context.journal.append(RoleFinished(result=result))
    return result


async def _iterate(role: RoleWorker, context: Context, strategy: Strategy) -> tuple[Ending, str]:
    """Run the loop. Returns how the role ended, and the detail of that."""
    engine = context.engine
    config = context.config.ensemble
    whole = replace(
        context.told(render("inner_brief", role=role)),
        seconds=min(filter(None, (role.timeout, context.seconds)), default=None),
        owns=(*context.owns, role.owns),
        only_gpus=role.gpus,
        branches={**context.branches, **role.branches},
        effort=role.effort or context.effort,
        closing=Closing(),
    )
    referee = Referee(engine.evaluator, engine.referee.budget, context.path, context.scopes)
    try:
        reason = await Loop(whole, strategy, referee, config.inner_iterations, config.inner_size).run()
    except Halt:
        raise
    except EatError as error:
        if is_disk_full(error):  # the run waits for room, and then this loop goes on
            raise
        return "crashed", str(error)
    return _ENDINGS.get(reason, ("done", ""))


async def _open(role: RoleWorker, context: Context) -> None:
    """Score the loop's start, and again if the task has changed under it."""
    history = context.history
    outer = context.loop
    loop = history.loops.get(context.path)
    if loop and loop.epoch == history.epoch:
        return
    start = await _with_present_task(context, loop.head if loop else context.start)
    score: float | None
    if context.repo.tree(start) == context.repo.tree(outer.best_commit) and not outer.from_nothing:
        score = outer.best_score
    else:
        score = (await measure_once(context.engine.evaluator, start, context.path, context.scopes)).score
    context.journal.append(LoopOpened(path=context.path, strategy=role.agent or "", start=start, score=score))


async def _with_present_task(context: Context, commit: str) -> str:
    return await asyncio.to_thread(repinned, context.repo, context.history, commit, context.task.rules)


def _report(loop: Progress, sign: int) -> str:
    """Its rounds, and the reports behind its last gain; with no gain, those of its last round."""
    rounds = list(loop.iterations.values())
    shown = next((it for it in reversed(rounds) if it.promoted), loop.last)
    results = list(shown.results.values()) if shown else []
    if shown and shown.promoted:
        results = [result for result in results if result.role in shown.promoted.roles]
    return render(
        "inner_report",
        opened=loop.opened,
        best=loop.best_score,
        rounds=[(it, it.score(sign)) for it in rounds[-_ROUNDS_SHOWN:]],
        shown=shown,
        results=results,
    )


def _outcome(loop: Progress) -> str:
    """Its head. If that never moved, work that it could not measure is left to the outer referee."""
    assert loop.opened
    unjudged = (
        judged.candidate.commit
        for iteration in reversed(loop.iterations.values())
        for judged in iteration.judged.values()
        if judged.verdict.outcome == "unmeasured"
    )
    return next(unjudged, loop.head) if loop.head == loop.opened.start else loop.head
