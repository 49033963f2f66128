"""Measuring which of the result's changes are worth keeping."""

import asyncio
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from agent_team.referee.comparison import Plan
from agent_team.referee.stats.guards import Guards
from agent_team.ship.allowance import HELDOUT_PAIRS, Allowance
from agent_team.ship.margin import MarginTest, Scores
from agent_team.ship.measuring import Measured, Measurer, Say
from agent_team.ship.result import Result
from agent_team.ship.search import Outcome, Search, Why
from agent_team.ship.shipment import Gain

_WORDS: dict[Outcome, str] = {
    "holds": "holds",
    "loses": "loses",
    "breaks": "the eval fails",
    "guard": "a guard objects",
    "heldout": "the held-out eval objects",
    "untested": "no evals are left for this",
}
_WORDS_OF_A_PROOF: dict[Outcome, str] = {**_WORDS, "loses": "not proven within the margin"}


@dataclass(frozen=True)
class MarginJudge:
    """Says whether one tree is within the margin of another, under the guards and the held-out eval."""

    measurer: Measurer
    test: MarginTest
    allowance: Allowance
    guards: Guards

    async def screen(self, new: str, old: str, kept: int) -> tuple[Outcome, Measured | None]:
        pairs = self.allowance.for_screen(self.measurer.notebook.evals, kept)
        return await self._judge("screen", new, old, self.test.screen, pairs)

    async def prove(self, new: str, old: str) -> tuple[Outcome, Measured | None]:
        pairs = self.allowance.for_proof(self.measurer.notebook.evals)
        return await self._judge("proof", new, old, self.test.prove, pairs)

    async def prove_no_worse(self, new: str, old: str) -> Gain | None:
        """The comparison, if it is within the margin and shows no loss; else None.

        The margin pays for dropping changes, and excuses no other loss.
        """
        outcome, proof = await self.prove(new, old)
        if outcome != "holds" or not proof or not (gain := proof.gain):
            return None
        may_be_equal = gain.high is not None and gain.high > 0
        return gain if gain.effect.gain >= 0 or may_be_equal else None

    async def measure(self, new: str, old: str) -> Measured | None:
        """The difference itself, whatever the margin. None if no evals are left."""
        pairs = min(self.allowance.pairs, self.allowance.for_proof(self.measurer.notebook.evals))
        return (
            await self.measurer.compare("difference", new, old, self.measurer.plan(pairs)) if pairs else None
        )

    async def passes_heldout(self, new: str, old: str) -> bool:
        if not self.allowance.has_heldout:
            return True
        plan = Plan(until=self.test.is_within, max_pairs=HELDOUT_PAIRS, guards={}, old_may_be_zero=True)
        measured = await self.measurer.compare(f"{self.test}", new, old, plan, self.test.passes_heldout)
        return not measured.failure

    async def _judge(
        self, purpose: str, new: str, old: str, rule: Callable[[Scores, int], bool | None], pairs: int
    ) -> tuple[Outcome, Measured | None]:
        if not pairs:
            return "untested", None
        plan = Plan(until=lambda scores: rule(scores, pairs) is not None, max_pairs=pairs, guards=self.guards)
        measured = await self.measurer.compare(f"{purpose} {self.test}", new, old, plan)
        if measured.failure:
            return "breaks", measured
        # Guards may have asked for more pairs than the score did. The score's first answer stands.
        answers = (rule(measured.scores[:count], pairs) for count in range(1, len(measured.scores) + 1))
        if not next((answer for answer in answers if answer is not None), False):
            return "loses", measured
        if measured.breaches:
            return "guard", measured
        return "holds" if await self.passes_heldout(new, old) else "heldout", measured


@dataclass(frozen=True)
class Sorted:
    """The changes to keep, each with the reason."""

    kept: dict[int, Why]
    proof: Measured | None
    """The kept changes against the best; None if nothing was dropped."""


async def sort_changes(
    judge: MarginJudge,
    result: Result,
    best: str,
    keep: Collection[int],
    say: Say,
) -> Sorted:
    """`best` is the tree that the remainder is proven against."""
    needs = {change.number: change.needs for change in result.changes}
    whole = result.tree(needs)
    proofs: dict[frozenset[int], Measured | None] = {}

    async def without(numbers: frozenset[int]) -> str:
        return await asyncio.to_thread(result.tree, needs.keys() - numbers)

    def report(
        what: str, outcome: Outcome, measured: Measured | None, words: Mapping[Outcome, str]
    ) -> Outcome:
        figure = (
            f", {measured.gain.effect.show()} in {measured.gain.pairs} pair(s)"
            if measured and measured.gain
            else ""
        )
        say(f"[{judge.measurer.notebook.evals} evals] {what}: {words[outcome]}{figure}")
        return outcome

    async def screen(numbers: frozenset[int]) -> Outcome:
        what = f"without {_listed(numbers - search.dropped)}"
        return report(what, *await judge.screen(await without(numbers), whole, len(search.kept)), _WORDS)

    async def prove(numbers: frozenset[int]) -> Outcome:
        outcome, proofs[numbers] = await judge.prove(await without(numbers), best)
        what = f"the {len(needs) - len(numbers)} left, against the best"
        return report(what, outcome, proofs[numbers], _WORDS_OF_A_PROOF)

    search = Search(needs, screen, prove, result.commit_of, dict.fromkeys(keep, "asked"))
    await search.run()
    return Sorted(search.kept, proofs.get(search.dropped))


def _listed(numbers: Collection[int]) -> str:
    ordered = sorted(numbers)
    if len(ordered) > 2 and ordered[-1] - ordered[0] == len(ordered) - 1:
        return f"{ordered[0]} to {ordered[-1]}"
    return ", ".join(map(str, ordered))
