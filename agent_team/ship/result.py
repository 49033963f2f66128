"""A run's result as numbered changes, each with its agent's reason."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Mapping

from agent_team.errors import EatError, UsageError
from agent_team.journal.history import History
from agent_team.machine.git.merge import merge_trees
from agent_team.machine.git.repo import Repo
from agent_team.ship.chain import Link
from agent_team.ship.reasons import agents_steps, attribute
from agent_team.ship.search import Why
from agent_team.ship.shipment import ChangeReport
from agent_team.ship.split.needs import group_changes
from agent_team.ship.split.pieces import Diff
from agent_team.ship.wording import one_line, places_of, reason_of, title_of
from agent_team.task.paths import PathRules
from agent_team.units import some


class Result:
    """What one commit of the run changes in the baseline, less the task's own files."""

    def __init__(self, repo: Repo, history: History, commit: str, rules: PathRules) -> None:
        self._repo = repo
        self._baseline = history.pinned.baseline_commit
        files = [file for file in repo.changes(self._baseline, commit) if rules.may_edit(file.path)]
        self.diff = Diff(repo, self._baseline, files)
        self._steps = attribute(repo, agents_steps(repo, history), self.diff.pieces)
        orders = {piece: step.order for piece, step in self._steps.items()}
        self.changes = group_changes(self.diff.pieces, lambda piece: orders.get(piece, math.inf))
        self.commit_of = {change.number: orders.get(change.own[0], -1) for change in self.changes}
        """By number, the agent's commit that began each change."""

    def tree(self, numbers: Collection[int]) -> str:
        """The baseline with these changes."""
        chosen = (change for change in self.changes if change.number in numbers)
        return self.diff.tree({piece for change in chosen for piece in change.pieces})

    def with_dependants(self, numbers: Collection[int]) -> set[int]:
        return {c.number for c in self.changes if c.number in numbers or not c.needs.isdisjoint(numbers)}

    def check_numbers(self, option: str, numbers: Collection[int]) -> None:
        if unknown := [number for number in numbers if not 1 <= number <= len(self.changes)]:
            raise UsageError(f"{option} {unknown[0]}: the changes are numbered 1 to {len(self.changes)}.")

    def require_editable(self, numbers: Collection[int], rules: PathRules, rebase_command: str) -> None:
        """The user may have protected a file since, perhaps because the agents' edits to it were not honest."""
        chosen = [change for change in self.changes if change.number in numbers]
        closed = [
            (c.number, piece.path) for c in chosen for piece in c.pieces if not rules.may_edit(piece.path)
        ]
        if closed:
            paths = some(sorted({path for _, path in closed}), 20)
            involved = some(list(dict.fromkeys(str(number) for number, _ in closed)), 20)
            raise EatError(
                f"Nothing was written: the task at your HEAD no longer lets {paths} be edited, as change(s) "
                f"{involved} do. `--drop N` leaves a change out, and `{rebase_command}` takes them out of the run."
            )

    def links_on(self, head: str, kept: Mapping[int, Why]) -> list[Link]:
        """The kept changes, one after the other, on top of `head`. Raises if they conflict with it."""
        whole = merge_trees(self._repo, self._baseline, head, self.tree(kept))
        if not whole.tree:
            raise EatError(self._conflict(whole.conflicts, kept))
        # Changes without which the eval fails go first, since any other change may depend on them.
        needed = [change for change in self.changes if kept.get(change.number) == "breaks"]
        first = {number for change in needed for number in (change.number, *change.needs)}
        order = sorted(kept, key=lambda number: (number not in first, number))
        links: list[Link] = []
        done = 0
        for count in range(1, len(order) + 1):
            tree = merge_trees(self._repo, self._baseline, head, self.tree(order[:count])).tree
            if tree:
                is_new = tree != (links[-1].tree if links else self._repo.tree(head))
                links += [Link(tuple(order[done:count]), tree)] if is_new else []
                done = count
        return links

    def _conflict(self, paths: Collection[str], kept: Collection[int]) -> str:
        involved = [c for c in self.changes if c.number in kept and any(p.path in paths for p in c.pieces)]
        named = [f"{change.number} ({places_of(change.own)[0]})" for change in involved]
        return (
            f"Nothing was written: your commits since the run began conflict with the result in {some(paths, 20)}. "
            f"The changes there are {some(named, 20)}. `--drop N` ships the result without one of them."
        )

    def reports(
        self, fates: Mapping[int, tuple[bool, Why]], redact: Callable[[str], str]
    ) -> list[ChangeReport]:
        """`fates` says of each change whether it is kept, and why."""
        steps = {
            change.number: list(dict.fromkeys(self._steps[p] for p in change.own if p in self._steps))
            for change in self.changes
        }
        reasons = {number: reason_of([redact(step.reason) for step in own]) for number, own in steps.items()}
        uses = Counter((reason, fates[number][0]) for number, reason in reasons.items())
        reports = []
        for change in self.changes:
            kept, why = fates[change.number]
            reason = reasons[change.number]
            places = places_of([*change.own, *(p for p in self.diff.pieces if p in change.pieces)])
            reports.append(
                ChangeReport(
                    number=change.number,
                    title=title_of(reason, places, reason_is_shared=uses[reason, kept] > 1),
                    reason=reason,
                    author="; ".join(dict.fromkeys(step.author for step in steps[change.number])),
                    files=sorted({one_line(piece.path) for piece in change.pieces}),
                    places=places,
                    kept=kept,
                    why=why,
                )
            )
        return reports
