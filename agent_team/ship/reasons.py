"""Finding, for each piece of the result, the commit in which an agent made it and said why."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from agent_team.journal.events import RoleResult
from agent_team.journal.history import History
from agent_team.journal.progress import Iteration
from agent_team.machine.git.repo import Entry, Repo
from agent_team.referee.branch import run_ref
from agent_team.ship.split.blocks import lines_of
from agent_team.ship.split.pieces import Piece, read_entry

_EMPTY_WORDS = re.compile(
    r"\W*(wip|tmp|temp|x|fix|update|changes?|checkpoint|done|try \d*)?\W*", re.IGNORECASE
)


@dataclass(frozen=True)
class Step:
    """One of an agent's own commits, or all that it did in one turn."""

    order: int
    author: str
    """Such as `iteration 7, rewriter`."""
    reason: str
    before: str
    after: str
    counted: bool
    """Whether its role contributed to a version that the run continued from."""


def agents_steps(repo: Repo, history: History) -> list[Step]:
    """Oldest first. An agent's own commits come before its result, which holds them all."""
    steps: list[Step] = []
    winners = {str(n): _roles_that_went_on(iteration) for n, iteration in history.iterations.items()}
    for result in _results(history):
        number = result.path.partition("/")[0]
        author = f"iteration {number}, {result.role}"
        counted = not winners[number].isdisjoint(result.path.split("/"))
        for before, after, reason in _commits(repo, history, result):
            steps.append(Step(len(steps), author, reason, before, after, counted))
    return steps


def _roles_that_went_on(iteration: Iteration) -> set[str]:
    """Those of the promoted candidate, and of any that the next team may have started from."""
    judged = iteration.judged.values()
    candidates = [iteration.promoted, *(one.candidate for one in judged if one.verdict.goes_on)]
    return {role for candidate in candidates if candidate for role in candidate.roles}


def _results(history: History) -> list[RoleResult]:
    loops = [*history.loops.values(), history]
    results = [r for loop in loops for it in loop.iterations.values() for r in it.results.values()]
    return sorted(results, key=lambda result: int(result.path.partition("/")[0]))


def _commits(repo: Repo, history: History, result: RoleResult) -> Iterator[tuple[str, str, str]]:
    """The commit before, the commit, and the reason."""
    ref = run_ref(history, f"iter_{result.path}")
    report = result.reply.text.strip()
    if own := repo.resolve(f"{ref}/own/work"):
        log = repo.raw("log", "-z", "--reverse", "--no-merges", "--format=%P %H %B", own, f"^{result.start}")
        for entry in filter(None, log.decode(errors="replace").split("\0")):
            parent, commit, message = entry.split(" ", 2)
            if parent:
                yield parent, commit, report if _EMPTY_WORDS.fullmatch(message) else message.strip()
    for whole in (repo.resolve(f"{ref}/measured"), repo.resolve(result.commit)):
        if whole and whole != result.start:
            yield result.start, whole, report


def attribute(repo: Repo, steps: Sequence[Step], pieces: Sequence[Piece]) -> dict[Piece, Step]:
    """The step that wrote most of each piece's lines. A piece that none of them wrote is missing."""
    by_path: dict[str, list[Piece]] = {}
    for piece in pieces:
        by_path.setdefault(piece.path, []).append(piece)
    wanted = {piece: _marked(piece.removed, piece.added) for piece in pieces}
    best: dict[Piece, tuple[tuple[int, bool], Step]] = {}
    for step in steps:
        for file in repo.changes(step.before, step.after):
            written = _written(repo, file.before, file.after) if file.path in by_path else set()
            for piece in by_path.get(file.path, ()):
                shared = len(wanted[piece] & written)
                rank = (shared, step.counted)
                # On a tie the earlier step wins: an agent's own commit, or else the first agent to write the
                # lines.
                if (shared or not wanted[piece]) and (piece not in best or rank > best[piece][0]):
                    best[piece] = rank, step
    return {piece: step for piece, (_, step) in best.items()}


def _written(repo: Repo, before: Entry | None, after: Entry | None) -> set[str]:
    old = Counter(lines_of(read_entry(repo, before)))
    new = Counter(lines_of(read_entry(repo, after)))
    return _marked(list(old - new), list(new - old))


def _marked(removed: Sequence[str], added: Sequence[str]) -> set[str]:
    lines = [f"-{line.strip()}" for line in removed] + [f"+{line.strip()}" for line in added]
    return {line for line in lines if len(line) > 1}
