"""Which pieces of a diff need each other. The eval may not notice a missing one, so this errs towards keeping."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter

from agent_team.ship.split.blocks import identifiers
from agent_team.ship.split.pieces import Piece
from agent_team.ship.split.python import same_code

_ASSIGNED_FIELD = re.compile(r"(?:\.|->)(\w+)\s*(?::[^=\n]+)?=(?!=)")

Graph = dict[Piece, set[Piece]]


@dataclass(frozen=True, eq=False)
class Change:
    """Pieces that go in or out together."""

    number: int
    own: tuple[Piece, ...]
    pieces: frozenset[Piece]
    """Its own, and the new helpers and imports that it uses. Another change may use those too."""
    needs: frozenset[int]
    """The numbers of the changes that it refers to, directly or not. They are all lower than its own."""


def group_changes(pieces: Sequence[Piece], order: Callable[[Piece], float] = lambda _: 0) -> list[Change]:
    """Numbered from 1, by `order` as far as their needs allow."""
    reach = _reachable(_needs(pieces))
    groups: dict[frozenset[Piece], list[Piece]] = defaultdict(list)
    for piece in sorted(pieces, key=order):
        groups[reach[piece]].append(piece)  # pieces that need each other reach the same ones
    used = {other for own in groups.values() for other in reach[own[0]].difference(own)}
    helpers = {p for own in groups.values() if own[0] in used and all(map(_only_adds, own)) for p in own}
    chosen = [own for own in groups.values() if own[0] not in helpers]

    index = {piece: at for at, own in enumerate(chosen) for piece in own}
    needed = {at: {index[p] for p in reach[own[0]] - helpers} - {at} for at, own in enumerate(chosen)}
    numbers = {at: number for number, at in enumerate(_needs_first(needed), 1)}
    return [
        Change(
            number=number,
            own=tuple(chosen[at]),
            pieces=frozenset(chosen[at]) | (reach[chosen[at][0]] & helpers),
            needs=frozenset(numbers[other] for other in needed[at]),
        )
        for at, number in numbers.items()
    ]


def _only_adds(piece: Piece) -> bool:
    return (not piece.old.strip() and not piece.old_names) or piece.kind == "import"


def _needs_first(needed: dict[int, set[int]]) -> Iterator[int]:
    sorter = TopologicalSorter(needed)
    sorter.prepare()
    ready: set[int] = set()
    while sorter.is_active():
        ready.update(sorter.get_ready())
        first = min(ready)
        ready.remove(first)
        sorter.done(first)
        yield first


def _needs(pieces: Sequence[Piece]) -> Graph:
    """For each piece, those that it can't go in without."""
    uses = _by_name(pieces, lambda piece: piece.new)
    added_uses = _by_name(pieces, lambda piece: "".join(piece.added))
    removed_uses = _by_name(pieces, lambda piece: "".join(piece.removed))
    old_uses = _by_name(pieces, lambda piece: piece.old)
    needs: Graph = {piece: set() for piece in pieces}
    ties: dict[str, Piece] = {}

    def join(piece: Piece, others: Iterable[Piece]) -> None:
        for other in others:
            needs[piece].add(other)
            needs[other].add(piece)

    for piece in pieces:
        if piece.tie:
            join(piece, [ties.setdefault(piece.tie, piece)])
        for name in _names(piece):
            # A piece that uses the name needs the piece that defines it.
            for user in _in_sight(piece, uses[name]):
                needs[user].add(piece)
            # A use that was edited too may depend on the new signature, or on the removal, so the two stay
            # together.
            if name in piece.old_names:
                join(piece, _in_sight(piece, removed_uses[name]))
            # All pieces that touch a variable stay together, such as one that fills a cache and one that
            # clears it.
            if piece.kind == "variable":
                join(piece, added_uses[name])
        for field in _ASSIGNED_FIELD.findall("".join(piece.added)):
            is_new = not old_uses[field]
            join(piece, (other for other in added_uses[field] if is_new or other.path == piece.path))
        if piece.kind == "include":
            beside = [other for other in pieces if other.path == piece.path and other.kind != "include"]
            for other in beside if piece.new else ():
                needs[other].add(piece)
            if piece.old:
                needs[piece].update(beside)
    return needs


def _names(piece: Piece) -> set[str]:
    """The names whose meaning it changes."""
    if piece.path.endswith(".py") and not piece.whole_file and same_code(piece.old, piece.new):
        return set()
    names = {*piece.old_names, *piece.new_names}
    if piece.kind == "import":
        names = set(piece.old_names).symmetric_difference(piece.new_names) or names
    return {name for name in names if not name.startswith("__")}


def _in_sight(piece: Piece, others: Iterable[Piece]) -> list[Piece]:
    """Those of the pieces that can see this one's names. An import or a loose statement serves only its own file."""
    is_local = piece.kind in ("import", "other") and not piece.whole_file
    is_passed_on = piece.path.endswith("__init__.py")
    return [other for other in others if other.path == piece.path or is_passed_on or not is_local]


def _by_name(pieces: Sequence[Piece], text: Callable[[Piece], str]) -> defaultdict[str, list[Piece]]:
    """The pieces that use each name. One that defines a name does not count as using it."""
    found = defaultdict(list)
    for piece in pieces:
        own = set() if piece.kind in ("import", "other") else {*piece.old_names, *piece.new_names}
        for name in identifiers(text(piece)) - own:
            found[name].append(piece)
    return found


def _reachable(needs: Graph) -> dict[Piece, frozenset[Piece]]:
    reach = {}
    for start in needs:
        seen = {start}
        waiting = [start]
        while waiting:
            unseen = needs[waiting.pop()] - seen
            seen |= unseen
            waiting += unseen
        reach[start] = frozenset(seen)
    return reach
