"""The end of a run: head's contest, the confirmation of the best, and the verification of its gain."""

from agent_team.journal.events import Candidate, Challenged, Confirmed, Judged
from agent_team.journal.history import History
from agent_team.referee.baseline import Unmeasurable
from agent_team.referee.challenges import challenge, put_right
from agent_team.referee.comparison import Plan
from agent_team.referee.contests import Contests
from agent_team.referee.heldout import measure_heldout
from agent_team.referee.promotion import tree_key
from agent_team.referee.soundness import first_failure, note_failures, planned_runs
from agent_team.referee.stats.calibration import MIN_PAIRS
from agent_team.referee.verify import verify

_PATH = "verify"


async def conclude(contests: Contests, heldout_again: bool) -> None:
    """Run the closing steps. If the best is demoted, repeat them for the one that takes its place."""
    history = contests.history
    evaluator = contests.evaluator
    await put_right(contests, _PATH)
    await _contest_head(contests)
    await put_right(contests, _PATH)
    while history.has_gain:
        await _confirm(contests)
        if await put_right(contests, _PATH):
            continue
        await measure_heldout(evaluator, contests.budget, again=heldout_again)
        try:
            await verify(evaluator, contests.budget, top_up=True, builds=contests.builds)
        except Unmeasurable as error:
            if await put_right(contests, _PATH):
                continue
            evaluator.journal.warn(
                f"The gain could not be verified: {error.result.failure}. Try `{history.run.command('verify')}`."
            )
        return


async def _contest_head(contests: Contests) -> None:
    """Each of head's small gains went unproven, but their sum may be provable, and is worth more pairs."""
    history = contests.history
    evaluator = contests.evaluator
    repo = evaluator.workspace.repo
    tree = repo.tree(history.head)
    if tree == repo.tree(history.best_commit) or not history.counts(history.best_score):
        return
    judged = _last_judged(history)
    if evaluator.exact and not (judged and judged.verdict.carried):  # its exact verdict is the last word
        return
    key = tree_key(evaluator, tree)
    if any(
        event.key == key and event.verdict.outcome != "unmeasured" for event in history.all_of(Challenged)
    ):
        return
    if contests.affordable(2 * MIN_PAIRS) < 2 * MIN_PAIRS:
        return
    since = [it for it in history.iterations.values() if it.n > history.bests[-1].n]
    seconds = sum(iteration.seconds_worked for iteration in since)
    usd = sum(history.ledger.spent(iteration.path) for iteration in since)
    plan = Plan(
        max_pairs=contests.affordable(2 * contests.max_pairs) // 2,
        cheap_pairs=contests.cheap_pairs(seconds, usd),
        thorough=True,
    )
    candidate = judged.candidate if judged else Candidate(line="head", commit=history.head, roles=("head",))
    await challenge(contests, candidate, "head", _PATH, plan)


def _last_judged(history: History) -> Judged | None:
    """The verdict that made head. None if a task update has given it another commit since."""
    judged = (item for it in reversed(history.iterations.values()) for item in it.judged.values())
    return next((item for item in judged if item.candidate.commit == history.head), None)


async def _confirm(contests: Contests) -> None:
    """Run the best many more times, since a program that fails one time in ten often passes a verdict's few runs."""
    history = contests.history
    commit = history.best_commit
    if history.confirmed or not (runs := planned_runs(contests)):
        return
    async with contests.builds.borrow(commit, _PATH) as build, contests.session(_PATH) as session:
        failure = await first_failure(session, build, runs)
    if failure:
        await note_failures(contests, commit, [failure], _PATH)
    else:
        contests.evaluator.journal.append(Confirmed(commit=commit, runs=runs))
