"""The first half of `eat ship`: choosing the changes, measured on the run's own baseline."""

from dataclasses import dataclass
from typing import Literal

from agent_team.errors import EatError, UsageError
from agent_team.journal.history import History
from agent_team.ship.allowance import Allowance
from agent_team.ship.guards import guards_against_best
from agent_team.ship.margin import MarginTest, default_margin
from agent_team.ship.measuring import Measurer, Say
from agent_team.ship.request import ShipRequest
from agent_team.ship.result import Result
from agent_team.ship.search import Why
from agent_team.ship.shipment import Gain
from agent_team.ship.sorting import MarginJudge, sort_changes
from agent_team.ship.wording import show_share
from agent_team.units import show_dollars, show_duration, some


@dataclass(frozen=True)
class Choice:
    """The changes to ship, and what was measured of them."""

    result: Result
    source: Literal["best", "head"]
    test: MarginTest
    kept: dict[int, Why]
    dropped_by_hand: set[int]
    remainder: Gain | None

    @property
    def fates(self) -> dict[int, tuple[bool, Why]]:
        found: dict[int, tuple[bool, Why]] = {c.number: (False, "holds") for c in self.result.changes}
        found |= {number: (True, why) for number, why in self.kept.items()}
        return found | dict.fromkeys(self.dropped_by_hand, (False, "asked"))


async def choose(
    measurer: Measurer, history: History, request: ShipRequest, allowance: Allowance, say: Say
) -> Choice:
    workspace = measurer.evaluator.workspace
    repo = workspace.repo
    best = repo.tree(history.best_commit)
    has_head = repo.tree(history.head) != best
    result = Result(repo, history, history.head, workspace.task.rules)
    guards = guards_against_best(workspace.task.config.guards, history)
    judge = MarginJudge(measurer, _margin_test(measurer, history, request, allowance), allowance, guards)
    _announce(result, judge, history, say)

    remainder = None
    source: Literal["best", "head"] = "best"
    if has_head:
        if remainder := await judge.prove_no_worse(repo.tree(history.head), best):
            source = "head"
            say(f"The run's head is no worse than its best ({remainder.text}), so that is shipped.")
        else:
            result = Result(repo, history, history.best_commit, workspace.task.rules)
            say("The run's head is not proven as good as its best, so the best is shipped.")
    result.check_numbers("--drop", request.drop)
    result.check_numbers("--keep", request.keep)
    by_hand = result.with_dependants(request.drop)
    if both := by_hand.intersection(request.keep):
        raise UsageError(f"Change {min(both)} is given to --keep, but --drop takes it or what it needs out.")
    for report in result.reports({c.number: (True, "untested") for c in result.changes}, measurer.redact):
        say(f"{report.number:>4}. {some(report.places, 3)}")

    chosen = await sort_changes(judge, result, best, request.keep, say)
    kept = {number: why for number, why in chosen.kept.items() if number not in by_hand}
    if chosen.proof:
        remainder = chosen.proof.gain
    if not kept:
        cause = "is left" if by_hand & chosen.kept.keys() else "could be shown to gain anything"
        raise EatError(f"There is nothing to ship: no change {cause}.")
    if kept != chosen.kept:
        remainder = await _measure_rest(judge, result.tree(kept), best)
    return Choice(result, source, judge.test, kept, by_hand, remainder)


def _margin_test(
    measurer: Measurer, history: History, request: ShipRequest, allowance: Allowance
) -> MarginTest:
    noise = measurer.evaluator.noise
    level = abs(history.best_score) or 1
    # Use the whole noise, the seed's part too, since a change may draw other numbers from the same seed.
    relative_noise = noise.sd / (abs(noise.level) or level) if noise else 0
    gain = abs(history.best_score - history.pinned.baseline_score) / level
    min_gain = measurer.config.min_gain
    given = request.margin is not None
    margin = default_margin(relative_noise, gain, min_gain) if request.margin is None else request.margin
    return MarginTest(history.sign, margin, relative_noise, allowance.pairs, not (given or min_gain))


def _announce(result: Result, judge: MarginJudge, history: History, say: Say) -> None:
    evals = judge.allowance.expected(len(result.changes), exact=judge.test.noise == 0)
    calibration = history.calibration
    cost = ""
    if calibration.usd:
        left = show_dollars(max(history.launch.settings.budget_usd - history.ledger.spent(), 0))
        cost = f", and {show_dollars(evals * calibration.usd)} of the {left} left in the run's budget"
    say(
        f"The result has {len(result.changes)} change(s). Expect about {evals} evals, which take "
        f"{show_duration(evals * calibration.seconds)} beside their builds{cost}. What is kept will be proven "
        f"within {show_share(judge.test.margin)} of the best."
    )
    if known := len(judge.measurer.notebook):
        say(f"{known} comparison(s) from an earlier `eat ship` are used again where they apply.")


async def _measure_rest(judge: MarginJudge, rest: str, best: str) -> Gain | None:
    """What `--drop` costs. The user chose it, so it need not be within the margin."""
    measured = await judge.measure(rest, best)
    if measured and measured.failure:
        raise EatError(f"Nothing was written: with that change dropped, the eval fails: {measured.failure}.")
    return measured.gain if measured else None
