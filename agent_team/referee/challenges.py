"""Contests outside an iteration: the rematches after a demotion, and head's at the end of a run."""

import asyncio
from typing import Literal

from agent_team.journal.events import Candidate, Challenged, Verdict
from agent_team.referee import verdicts
from agent_team.referee.boundary import repinned
from agent_team.referee.branch import restore_branch
from agent_team.referee.comparison import Plan
from agent_team.referee.contests import Contests, Ruling
from agent_team.referee.noise_watch import noise_after
from agent_team.referee.promotion import promote, suspicious_factor, tree_key
from agent_team.referee.soundness import first_failure, note_failures, planned_runs, settle
from agent_team.runners.protocol import Build


async def sound_contest(contests: Contests, candidate: Build, path: str, plan: Plan) -> Ruling:
    """A contest of the run's own loop that also checks for a best or a candidate that only sometimes fails."""
    history = contests.history
    best = history.best_commit
    ruling = await contests.against_best(candidate, path, plan)
    await note_failures(contests, best, ruling.best_failed, path)
    verdict = ruling.verdict
    if history.demotions and verdict.outcome == "better":  # it may have inherited the flaw
        seeds = list(dict.fromkeys(history.wrong_seeds))
        async with contests.session(path) as session:
            failure = await first_failure(session, candidate, planned_runs(contests), seeds)
        if failure and not failure.unmeasured:
            return Ruling(verdicts.failed(failure, verdict.runs + session.runs), failure.output)
    return ruling


async def put_right(contests: Contests, path: str) -> bool:
    """Demote a best that proved wrong, and give those that lost to it another chance. True if the best changed."""
    history = contests.history
    before = history.best_commit
    while await settle(contests, path) or history.rematches:
        if history.rematches:
            await challenge(
                contests, history.rematches[0], "rematch", path, Plan(cheap_pairs=contests.cheap_pairs(0, 0))
            )
    return history.best_commit != before


async def challenge(
    contests: Contests, challenger: Candidate, why: Literal["head", "rematch"], path: str, plan: Plan
) -> None:
    evaluator = contests.evaluator
    history = contests.history
    repo = evaluator.workspace.repo
    commit = await asyncio.to_thread(
        repinned, repo, history, challenger.commit, evaluator.workspace.task.rules
    )
    candidate = challenger.model_copy(update={"commit": commit})
    if repo.tree(commit) == repo.tree(history.best_commit):
        verdict = Verdict(outcome="repeat", score=history.best_score, detail="it is the best already")
    else:
        async with contests.builds.borrow(commit, path) as build:
            verdict = (await sound_contest(contests, build, path, plan)).verdict
    n = history.last.n if history.last else 0
    event = Challenged(
        n=n,
        why=why,
        candidate=candidate,
        key=tree_key(evaluator, repo.tree(commit)),
        verdict=verdict,
        noise=noise_after(evaluator, [verdict]),
    )
    if verdict.outcome == "better":
        best, flagged = await promote(evaluator, n, candidate, verdict)
        suspicious = suspicious_factor(evaluator, verdict)
        event = event.model_copy(update={"best_commit": best, "flagged": flagged, "suspicious": suspicious})
    evaluator.journal.append(event)
    await restore_branch(repo, evaluator.journal)
