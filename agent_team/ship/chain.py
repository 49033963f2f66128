"""The branch's commits on top of the user's HEAD: each correct by itself, and measured against its parent."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from agent_team.errors import EatError
from agent_team.machine.git.repo import AUTHOR_EMAIL, AUTHOR_NAME, Entry, Repo
from agent_team.ship.allowance import Allowance
from agent_team.ship.guards import limits_only
from agent_team.ship.measuring import Measured, Measurer, Say
from agent_team.ship.shipment import Gain


@dataclass(frozen=True)
class Link:
    """A commit that is not written yet."""

    changes: tuple[int, ...]
    tree: str


@dataclass(frozen=True)
class OnHead:
    """Measures trees that stand on the user's HEAD, with the task as it is there."""

    measurer: Measurer
    allowance: Allowance
    base: str
    """HEAD's tree."""
    lent: dict[str, Entry | None]
    """The task's files, if HEAD has none."""
    from_nothing: bool

    def measurable(self, tree: str) -> str:
        workspace = self.measurer.evaluator.workspace
        return workspace.repo.overlay(tree, self.lent)

    async def compare(self, purpose: str, new: str, old: str, pairs: int) -> Measured:
        plan = self.measurer.plan(pairs)
        if self.from_nothing and old == self.base:
            guards = limits_only(self.measurer.config.guards)
            plan = replace(plan, old_may_be_zero=True, guards=guards)
        return await self.measurer.compare(purpose, self.measurable(new), self.measurable(old), plan)

    async def verify(self, tip: str) -> Measured:
        return await self.compare("verification", tip, self.base, self.allowance.pairs)

    async def measure_links(self, links: Sequence[Link], whole: Gain, say: Say) -> list[tuple[Link, Gain]]:
        """A link that is not correct by itself, or that no evals are left for, becomes part of the next."""
        done: list[tuple[Link, Gain]] = []
        waiting: tuple[int, ...] = ()
        for at, link in enumerate(links):
            waiting += link.changes
            parent = done[-1][0].tree if done else self.base
            is_last = link is links[-1]
            pairs = self.allowance.for_commit(self.measurer.notebook.evals, len(links) - at)
            if link.tree == parent or not pairs or (is_last and not done):
                continue
            measured = await self.compare("commit", link.tree, parent, pairs)
            if is_last and measured.failure:
                raise EatError(f"The result passed its verification, and then failed: {measured.failure}.")
            if measured.gain and (is_last or not measured.breaches):
                done.append((Link(waiting, link.tree), measured.gain))
                say(f"[{self.measurer.notebook.evals} evals] commit {len(done)}: {measured.gain.text}")
                waiting = ()
        if not done or done[-1][0].tree != links[-1].tree:
            return [(Link(tuple(number for link in links for number in link.changes), links[-1].tree), whole)]
        return done


def write_commit(repo: Repo, tree: str, parent: str, message: str) -> str:
    """In the user's own name, since it is theirs to send in."""
    name = _setting(repo, "user.name", AUTHOR_NAME)
    email = _setting(repo, "user.email", AUTHOR_EMAIL)
    return repo.commit(tree, f"{message.strip()}\n", parent, author=f"{name} <{email}>")


def _setting(repo: Repo, key: str, default: str) -> str:
    value = repo.git("config", "--default", "", "--get", key)
    return " ".join(value.replace("<", " ").replace(">", " ").split()) or default
