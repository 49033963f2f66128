"""Compares in two steps: sets aside code that the allowed sources have, then matches the rest to the forbidden."""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal

from agent_team.cleanroom.audit.overlap.blocks import Index, Run, evidence, is_telling, same_words
from agent_team.cleanroom.audit.overlap.files import File, parse_paths, read_files
from agent_team.cleanroom.audit.overlap.idioms import BOILERPLATE
from agent_team.cleanroom.audit.overlap.tokens import Code, pieces_of, words_of
from agent_team.errors import UsageError
from agent_team.journal.events import Data
from agent_team.units import clip

_POINTS_TO_REPORT = 28
_POINTS_TO_EXCUSE = 16
_SHORTEST_EXCUSED_LINE = 20
_SHORTEST_LINE = 40
_MIN_TELLING_WORDS = 3
_LONG_LINE_TOKENS = 20
_FILES_OF_AN_IDIOM = 5

Kind = Literal["exact", "reformatted", "edited", "renamed"]


class Place(Data):
    file: str
    line: int
    end_line: int
    text: str
    """The first line."""


class Copy(Data):
    kind: Kind
    candidate: Place
    forbidden: Place
    tokens: int


class Side(Data):
    files: int = 0
    lines: int = 0
    skipped: int = 0
    """Binary files, data and licences."""


class OverlapAudit(Data):
    clean: bool
    findings: tuple[Copy, ...]
    candidate: Side
    allowed: Side
    forbidden: Side


def compare_paths(candidate: str, allowed: str, forbidden: str) -> OverlapAudit:
    """Each argument is a comma list of files and folders; `allowed` may be empty."""
    sides = [
        parse_paths(candidate, "CANDIDATE"),
        parse_paths(allowed, "ALLOWED"),
        parse_paths(forbidden, "FORBIDDEN"),
    ]

    def files(side: list[Path]) -> Iterator[File]:
        return read_files(side, [path for other in sides if other is not side for path in other])

    audit = compare(*map(files, sides))
    if not audit.candidate.files:
        raise UsageError(f"CANDIDATE ({candidate}) holds no source file, so there is nothing to audit.")
    return audit


def compare(candidate: Iterable[File], allowed: Iterable[File], forbidden: Iterable[File]) -> OverlapAudit:
    counts: tuple[Counter[str], ...] = (Counter(), Counter(), Counter())
    comparison = _Comparison(list(_read(candidate, counts[0])))
    for name, text in BOILERPLATE.items():
        comparison.allow(next(pieces_of(name, text)))
    for code in _read(allowed, counts[1]):
        comparison.allow(code)
    for code in _read(forbidden, counts[2]):
        comparison.forbid(code)
    if not counts[2]["files"]:
        raise UsageError("FORBIDDEN holds no source file, so a pass would prove nothing. Check the path.")
    findings = comparison.findings()
    ours, fair, foul = (Side(**count) for count in counts)
    return OverlapAudit(clean=not findings, findings=findings, candidate=ours, allowed=fair, forbidden=foul)


def _read(files: Iterable[File], count: Counter[str]) -> Iterator[Code]:
    for file in files:
        if file.text is None:
            count["skipped"] += 1
            continue
        count.update(files=1, lines=file.text.count("\n") + (file.text[-1:] not in ("", "\n")))
        yield from pieces_of(file.name, file.text)


class _Comparison:
    """One comparison under way. It must be given all allowed code before any forbidden code."""

    def __init__(self, candidate: list[Code]) -> None:
        self._index = Index(candidate)
        self._lines: defaultdict[str, list[tuple[Code, int]]] = defaultdict(list)
        """The candidate's lines that have not been found in an allowed source so far."""
        for code in candidate:
            for row, line in enumerate(code.squeezed_lines()):
                if len(line) >= _SHORTEST_EXCUSED_LINE:
                    self._lines[line].append((code, row))
        self._blocks: list[tuple[int, Copy]] = []
        self._first_seen: dict[str, Place] = {}
        self._files_with: Counter[str] = Counter()

    def allow(self, theirs: Code) -> None:
        for line in self._lines.keys() & theirs.squeezed_lines():
            for ours, row in self._lines.pop(line):
                self._index.excuse(ours, *_tokens_in(ours, row))
        # Search at every token here, or a match could be found in a forbidden source and missed in an allowed one.
        for ours, block in self._index.blocks(theirs, thorough=True):
            fresh = [run for run in block if 0 in self._index.excused[ours][run.ours : run.our_end]]
            is_copy = fresh and evidence(ours, theirs, block, None, _POINTS_TO_EXCUSE)
            for run in fresh:
                if is_copy or same_words(ours, theirs, run):
                    self._index.excuse(ours, run.ours, run.our_end)

    def forbid(self, theirs: Code) -> None:
        rows = {line: row for row, line in enumerate(theirs.squeezed_lines()) if line in self._lines}
        for line, row in rows.items():
            self._first_seen.setdefault(line, _place(theirs, row, row))
            self._files_with[line] += 1
        for ours, block in self._index.blocks(theirs):
            excused = self._index.excused[ours]
            # Score each run by itself too, since chance matches beside a copy lower the whole block's score.
            for part in [block, *([run] for run in block if len(block) > 1)]:
                if points := evidence(ours, theirs, part, excused, _POINTS_TO_REPORT):
                    self._blocks.append((points, _copy(ours, theirs, _trimmed(part, excused))))

    def findings(self) -> tuple[Copy, ...]:
        """For each part of the candidate, its strongest match."""
        reported: defaultdict[str, set[int]] = defaultdict(set)
        found = []
        blocks = (copy for _, copy in sorted(self._blocks, key=lambda pair: -pair[0]))
        for copy in (*blocks, *self._single_lines()):
            lines = set(range(copy.candidate.line, copy.candidate.end_line + 1))
            if 2 * len(lines - reported[copy.candidate.file]) > len(lines):
                reported[copy.candidate.file] |= lines
                found.append(copy)
        return tuple(sorted(found, key=lambda copy: (copy.candidate.file, copy.candidate.line)))

    def _single_lines(self) -> Iterator[Copy]:
        for line, theirs in self._first_seen.items():
            if len(line) < _SHORTEST_LINE or self._files_with[line] >= _FILES_OF_AN_IDIOM:
                continue
            for ours, row in self._lines[line]:
                start, end = _tokens_in(ours, row)
                is_new = 2 * self._index.excused[ours][start:end].count(0) > end - start
                if is_new and _is_distinctive(words_of(ours.lines[row])):
                    yield Copy(
                        kind="exact", candidate=_place(ours, row, row), forbidden=theirs, tokens=end - start
                    )


def _is_distinctive(words: list[str]) -> bool:
    telling = {word for word in words if is_telling(word)}
    return len(telling) + (len(words) >= _LONG_LINE_TOKENS) >= _MIN_TELLING_WORDS


def _tokens_in(code: Code, row: int) -> tuple[int, int]:
    return bisect_left(code.rows, row), bisect_right(code.rows, row)


def _trimmed(block: list[Run], excused: bytearray) -> list[Run]:
    """The block from its first token that counts to its last."""
    start = excused.index(0, block[0].ours, block[-1].our_end)
    end = excused.rindex(0, block[0].ours, block[-1].our_end) + 1
    cut = ((run, max(run.ours, start), min(run.our_end, end)) for run in block)
    return [
        Run(first, run.theirs + first - run.ours, last - first) for run, first, last in cut if first < last
    ]


def _copy(ours: Code, theirs: Code, block: list[Run]) -> Copy:
    our_rows = ours.rows[block[0].ours], ours.rows[block[-1].our_end - 1]
    their_rows = theirs.rows[block[0].theirs], theirs.rows[block[-1].their_end - 1]
    kind: Kind = "edited"
    if not all(same_words(ours, theirs, run) for run in block):
        kind = "renamed"
    elif len(block) == 1:
        kind = (
            "exact" if _inner_lines(ours, *our_rows) == _inner_lines(theirs, *their_rows) else "reformatted"
        )
    return Copy(
        kind=kind,
        candidate=_place(ours, *our_rows),
        forbidden=_place(theirs, *their_rows),
        tokens=sum(run.length for run in block),
    )


def _inner_lines(code: Code, first: int, last: int) -> list[str]:
    """Without the two outer lines, which a match may cover in part."""
    lines = [line.strip() for line in code.lines[first : last + 1] if line.strip()]
    return lines[1:-1] or lines


def _place(code: Code, first: int, last: int) -> Place:
    text = clip(code.lines[first].strip(), 200)
    return Place(file=code.name, line=code.first_line + first, end_line=code.first_line + last, text=text)
