"""Which changes to keep. It measures nothing itself: it asks for trials, and decides from their outcomes."""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

Outcome = Literal["holds", "loses", "breaks", "guard", "heldout", "untested"]
"""Of a trial without some changes: the score holds or is lower, the eval fails, a guard or the held-out
eval objects, or no evals were left."""
Why = Outcome | Literal["referred", "unproven", "asked"]

Trial = Callable[[frozenset[int]], Awaitable[Outcome]]
"""Compares the result less these changes with the whole result."""


@dataclass
class Search:
    """Takes changes out in groups, and halves a group whose removal costs something.

    Each trial is against the whole result, with all that was dropped before left out too. So small losses add
    up and are seen, where each alone would pass.
    """

    needs: Mapping[int, Collection[int]]
    """By number, the changes that each refers to. Those have lower numbers."""
    screen: Trial
    prove: Trial
    commit_of: Mapping[int, int] = field(default_factory=dict)
    """The agent's commit that made each change. A group is cut between commits first."""
    kept: dict[int, Why] = field(default_factory=dict)
    _dropped_in_turn: list[frozenset[int]] = field(default_factory=list)
    _dropped_when_kept: dict[int, frozenset[int]] = field(default_factory=dict)

    @property
    def dropped(self) -> frozenset[int]:
        return frozenset().union(*self._dropped_in_turn)

    async def run(self) -> None:
        # Highest first, so that a change is decided after all that refer to it.
        await self._sort(sorted(self.needs.keys() - self.kept.keys(), reverse=True), known_missed=True)
        # A change may have been kept only because another needed it, which has since been dropped. Try those
        # again.
        for number in sorted(self.kept, reverse=True):
            why = self.kept[number]
            if why == "referred" or (why == "breaks" and self._dropped_when_kept[number] != self.dropped):
                del self.kept[number]
                await self._sort([number])
        while self.dropped and await self.prove(self.dropped) != "holds":
            self._restore_half()

    async def _sort(self, group: Sequence[int], *, known_missed: bool = False) -> None:
        referred = {other for number in self.kept for other in self.needs[number]}
        self.kept.update(dict.fromkeys(referred.intersection(group), "referred"))
        if referred.intersection(group):
            group = [number for number in group if number not in referred]
            known_missed = False
        if not group:
            return
        if len(group) == 1 or not known_missed:
            outcome = await self.screen(self.dropped.union(group))
            if outcome == "holds":
                self._dropped_in_turn.append(frozenset(group))
                return
            if len(group) == 1 or outcome == "untested":
                self.kept.update(dict.fromkeys(group, outcome))
                self._dropped_when_kept[group[0]] = self.dropped
                return
        cut = self._cut(group)
        await self._sort(group[:cut])
        await self._sort(group[cut:], known_missed=self.dropped.issuperset(group[:cut]))

    def _cut(self, group: Sequence[int]) -> int:
        commits = [self.commit_of.get(number) for number in group]
        borders = [at for at in range(1, len(group)) if commits[at] != commits[at - 1]]
        return min(borders or range(1, len(group)), key=lambda at: abs(at - len(group) / 2))

    def _restore_half(self) -> None:
        """Put back the later half of the dropped changes. It includes all that they refer to."""
        staying = len(self._dropped_in_turn) // 2
        for group in self._dropped_in_turn[staying:]:
            self.kept.update(dict.fromkeys(group, "unproven"))
        del self._dropped_in_turn[staying:]
