"""Finds stretches of tokens that have the same shape in two files, and scores how likely each is a copy."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from agent_team.cleanroom.audit.overlap.idioms import EVERYDAY
from agent_team.cleanroom.audit.overlap.tokens import FIRST_NUMBER, NAMED, NUMBERS, Code

# The candidate is indexed at every token, so a reference needs a look-up only at every third.
_FINGERPRINT = 9
_STRIDE = 3
_SHORTEST_RUN = _FINGERPRINT + _STRIDE - 1
_MIN_PAIRS = 7
_MIN_CONSTANTS = 3
_MAX_REPEATS = 8
_MAX_GROWING = 24
_WIDEST_GAP = 30
_PHRASE = 4
_PER_SHARED_NAME = 2
_PER_CLASH = 4
_PER_GAP = 5
_ANY_NUMBER = dict.fromkeys(range(FIRST_NUMBER, FIRST_NUMBER + NUMBERS), "0")


class Run(NamedTuple):
    """Tokens of the same shape, from `ours` in the candidate and from `theirs` in a reference."""

    ours: int
    theirs: int
    length: int

    @property
    def our_end(self) -> int:
        return self.ours + self.length

    @property
    def their_end(self) -> int:
        return self.theirs + self.length


class Index:
    """An index of the candidate's fingerprints.

    Each reference is read once and then dropped, so time grows linearly with the references, and memory does
    not.
    """

    def __init__(self, candidate: Iterable[Code]) -> None:
        self.excused = {code: bytearray(len(code.shape)) for code in candidate}
        """For each token of the candidate, whether it is no evidence of a copy, as when an allowed source has it."""
        self._places: dict[str, list[tuple[Code, int]]] = {}
        for code in self.excused:
            for at in _varied_places(code):
                places = self._places.setdefault(code.shape[at : at + _FINGERPRINT], [])
                if len(places) < _MAX_REPEATS:
                    places.append((code, at))
                else:
                    # Later repeats are not indexed, so no allowed source could excuse them. The first ones
                    # stand for them.
                    self.excuse(code, at, at + 1)

    def excuse(self, code: Code, start: int, end: int) -> None:
        self.excused[code][start:end] = b"\1" * (end - start)

    def blocks(self, reference: Code, *, thorough: bool = False) -> Iterator[tuple[Code, list[Run]]]:
        """Runs that follow each other closely on both sides, as they do in a copy with edits."""
        for code, runs in self._runs(reference, 1 if thorough else _STRIDE).items():
            growing: list[list[Run]] = []
            for run in sorted(runs, key=lambda run: (run.theirs, -run.length)):
                block = next((block for block in reversed(growing) if _follows(block[-1], run)), [])
                growing = [*(other for other in growing if other is not block), block]
                block.append(run)
                # The block that grew longest ago comes first. The limit keeps repetitive code linear.
                while len(growing) > _MAX_GROWING or growing[0][-1].their_end < run.theirs - _WIDEST_GAP:
                    yield code, growing.pop(0)
            yield from ((code, block) for block in growing)

    def _runs(self, reference: Code, stride: int) -> dict[Code, list[Run]]:
        theirs = reference.shape
        look_up = self._places.get
        runs: defaultdict[Code, list[Run]] = defaultdict(list)
        reached: dict[tuple[Code, int], int] = {}
        for at in range(0, len(theirs) - _FINGERPRINT + 1, stride):
            for code, place in look_up(theirs[at : at + _FINGERPRINT], ()):
                if reached.get((code, place - at), 0) > at:
                    continue
                ours = code.shape
                back = 0
                ahead = _FINGERPRINT
                most = min(place, at)
                while back < most and ours[place - back - 1] == theirs[at - back - 1]:
                    back += 1
                most = min(len(ours) - place, len(theirs) - at)
                while ahead < most and ours[place + ahead] == theirs[at + ahead]:
                    ahead += 1
                if back + ahead >= _SHORTEST_RUN:
                    reached[code, place - at] = at + ahead
                    runs[code].append(Run(place - back, at - back, back + ahead))
        return runs


def _varied_places(code: Code) -> Iterator[int]:
    """Where fingerprints are worth indexing. Those of lists and tables match everywhere, and prove nothing."""
    shape = code.shape.translate(_ANY_NUMBER)
    pairs = list(pairwise(shape))
    words = zip(shape, code.words(0, len(shape)), strict=True)
    constants = bytes(kind == "0" and is_telling(word) for kind, word in words)
    for at in range(len(shape) - _FINGERPRINT + 1):
        end = at + _FINGERPRINT
        if len(set(pairs[at : end - 1])) >= _MIN_PAIRS or constants.count(1, at, end) >= _MIN_CONSTANTS:
            yield at


def _follows(last: Run, run: Run) -> bool:
    # Runs overlap a little where an inserted statement begins like the next one.
    return (
        -_FINGERPRINT < run.ours - last.ours - last.length <= _WIDEST_GAP
        and -_FINGERPRINT < run.theirs - last.theirs - last.length <= _WIDEST_GAP
    )


@lru_cache(maxsize=2**16)
def is_telling(word: str) -> bool:
    """Whether this name or literal is so unusual that two authors would hardly both choose it."""
    bare = word.lstrip('."')
    if bare[:1].isdigit():  # not sizes, bit flags and masks
        return len(bare) > 4 and len(set(bare) - set("0x.ful")) > 2
    return len(bare) > 2 and bare not in EVERYDAY


def evidence(ours: Code, theirs: Code, block: list[Run], excused: bytearray | None, needed: int) -> int:
    """Points for a copy, or 0 if they are fewer than `needed`.

    Only distinct phrases count, so tables and lists of declarations earn little however long they are.
    A name that stands for one name here and another there is a clash: renaming is consistent, chance is not.
    """
    if sum(_most_points(ours, theirs, run) for run in block) < needed:
        return 0
    phrases: set[str] = set()
    shared: set[str] = set()
    clashes: set[tuple[str, str]] = set()
    forth: dict[str, str] = {}
    back: dict[str, str] = {}
    for run in block:
        shape = ours.shape[run.ours : run.our_end].translate(_ANY_NUMBER)
        pairs = zip(ours.words(run.ours, run.our_end), theirs.words(run.theirs, run.their_end), strict=True)
        for at, (our, their) in enumerate(pairs):
            if excused and excused[run.ours + at]:
                continue
            if at + _PHRASE <= run.length:
                phrases.add(shape[at : at + _PHRASE])
            if our == their:
                shared.add(our)
            elif shape[at] in NAMED:
                if forth.get(our, their) != their or back.get(their, our) != our:
                    clashes.add((our, their))
                forth[our] = their
                back[their] = our
    # A long copy renamed function by function clashes throughout, so the penalty has a ceiling.
    penalty = min(_PER_CLASH * len(clashes) + _PER_GAP * (len(block) - 1), len(phrases) * 2 // 3)
    points = len(phrases) + _PER_SHARED_NAME * sum(map(is_telling, shared)) - penalty
    return points if points >= needed else 0


def _most_points(ours: Code, theirs: Code, run: Run) -> int:
    """A cheap upper bound on the points, which rules out most chance matches."""
    shared = set(ours.words(run.ours, run.our_end)).intersection(theirs.words(run.theirs, run.their_end))
    return run.length - _PHRASE + 1 + _PER_SHARED_NAME * sum(map(is_telling, shared))


def same_words(ours: Code, theirs: Code, run: Run) -> bool:
    return ours.words(run.ours, run.our_end) == theirs.words(run.theirs, run.their_end)
