"""Finds the team config block in a reply, and tells its code from its prose."""

import re
import textwrap
from dataclasses import dataclass

BEGIN = "---BEGIN TEAM_CONFIG---"
END = "---END TEAM_CONFIG---"

_MARKER = re.compile(r"(begin|end)[ _]team\\?[ _]config", re.IGNORECASE | re.ASCII)
_FENCE = re.compile(r"(?:[-*+] |[0-9]{1,3}[.)] )?(`{3,}+|~{3,}+)([^`]*)")


@dataclass(frozen=True)
class Line:
    text: str
    code: bool  # part of a code fence, so never a heading or a label

    @property
    def indent(self) -> int:
        return len(self.text) - len(self.text.lstrip())

    @property
    def empty(self) -> bool:
        """Blank, or a horizontal rule."""
        bare = self.text.strip()
        return not bare or (not self.code and len(bare) >= 3 and not bare.strip("-*_= "))


@dataclass(frozen=True)
class Block:
    before: str
    text: str
    lines: tuple[Line, ...]


def quote(text: str) -> str:
    """A model's own words, short enough for a fault."""
    text = text.strip()
    return repr(text if len(text) <= 80 else text[:80] + "...")


def join(lines: list[Line]) -> str:
    """The text of these lines, without the blanks and rules around it."""
    filled = [i for i, line in enumerate(lines) if not line.empty]
    kept = lines[filled[0] : filled[-1] + 1] if filled else []
    return textwrap.dedent("\n".join(line.text for line in kept)).strip()


class _Fences:
    """Follows code fences line by line. Models nest fences of one length, so "```sh" always opens one."""

    def __init__(self) -> None:
        self.open: list[str] = []

    def is_code(self, line: str) -> bool:
        match = _FENCE.fullmatch(line.strip())
        if not match or (self.open and not match[1].startswith(self.open[-1])):
            return bool(self.open)
        if self.open and not match[2]:
            self.open.pop()
        else:
            self.open.append(match[1])
        return True


def find_block(reply: str, *, markers_required: bool) -> Block:
    """The reply's last block; an earlier one is a quotation or a draft. Raises ValueError if it has none."""
    lines = reply.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n").split("\n")
    span = _last_span(lines)
    if span:
        before, body = lines[: span[0]], lines[span[0] + 1 : span[1]]
    elif markers_required:
        raise ValueError(f"There is no team config. Put it between {BEGIN} and {END}, each alone on a line.")
    else:
        before, body = [], lines
    return Block(_without_open_fence(before), "\n".join([BEGIN, *body, END]), _classify(body))


def _last_span(lines: list[str]) -> tuple[int, int] | None:
    span, begin, fences = None, None, _Fences()
    for i, line in enumerate(lines):
        if begin is not None and fences.is_code(line):
            continue
        marker = _MARKER.fullmatch(line.strip().strip("-=*`#> \u2013\u2014"))
        if not marker:
            continue
        if marker[1].lower() == "begin":
            begin = i
        elif begin is None:
            raise ValueError(f"{END} has no {BEGIN} before it. Write each once, alone on a line.")
        else:
            span, begin = (begin, i), None
    if begin is not None:
        raise ValueError(
            f"The team config does not end. Close every code fence in it, then write {END} alone on a line."
        )
    return span


def _without_open_fence(lines: list[str]) -> str:
    """The text before the block, less the fence that wraps the block."""
    text = "\n".join(lines).strip()
    fences = _Fences()
    for line in lines:
        fences.is_code(line)
    rest, _, last = text.rpartition("\n")
    return rest.strip() if fences.open and _FENCE.fullmatch(last.strip()) else text


def _classify(body: list[str]) -> tuple[Line, ...]:
    text = textwrap.dedent("\n".join(body)).strip("\n")
    if "\0" in text:
        raise ValueError("The team config holds a NUL character. Remove it.")
    lines = text.split("\n")
    if len(lines) > 1 and _FENCE.fullmatch(lines[0].strip()) and _FENCE.fullmatch(lines[-1].strip()):
        lines = lines[1:-1]
    fences = _Fences()
    classified = tuple(Line(line, fences.is_code(line)) for line in lines)
    if fences.open:
        raise ValueError(
            f"A code fence ({fences.open[0][:10]}) in the team config is never closed. Close it."
        )
    return classified
