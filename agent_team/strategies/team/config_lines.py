"""Finds the team config in a reply, and says of each line whether it is code, a heading or a label."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

BEGIN = "---BEGIN TEAM_CONFIG---"
END = "---END TEAM_CONFIG---"
BULLET = re.compile(r"(?:[-*+\u2022]|[0-9]{1,3}[.)])\s+")

_MARKER = re.compile(r"(begin|end)[ _]team\\?[ _]config", re.IGNORECASE | re.ASCII)
_FENCE = re.compile(r"(?:[-*+] |[0-9]{1,3}[.)] )?(`{3,}+|~{3,}+)([^`]*)")
_LABEL = re.compile(r"(\*{0,3}|_{1,2})([A-Za-z][A-Za-z _-]{0,30}?)( \([^()]{1,40}\))?(\1)? ?:(.*)")


@dataclass(frozen=True)
class Line:
    """One line of the config. As in `**Timeout:** 45 minutes`, it may have a label and a value."""

    text: str
    code: bool = False
    label: str = ""
    value: str = ""
    style: tuple[int, bool, bool] = (0, False, False)
    """A label's indent, and whether it has a bullet and is bold."""

    @property
    def indent(self) -> int:
        return len(self.text) - len(self.text.lstrip())

    @property
    def empty(self) -> bool:
        """Blank, or a horizontal rule."""
        bare = self.text.strip()
        return not bare or (not self.code and len(bare) >= 3 and not bare.strip("-*_= "))


def quote(text: str) -> str:
    """A model's own words, short enough for a fault."""
    text = text.strip()
    return repr(text if len(text) <= 80 else text[:80] + "...")


def join(lines: Sequence[Line]) -> str:
    """The text of these lines, without the blanks and rules around it."""
    filled = [at for at, line in enumerate(lines) if not line.empty]
    kept = lines[filled[0] : filled[-1] + 1] if filled else []
    return textwrap.dedent("\n".join(line.text for line in kept)).strip()


def without_bullet(text: str) -> str:
    text = text.strip()
    return text[bullet.end() :] if (bullet := BULLET.match(text)) else text


def find_block(reply: str, *, markers_required: bool) -> tuple[str, list[str]]:
    """The text before the reply's last block, and the block's lines. An earlier one is a quotation or a draft."""
    lines = re.split(r"\r\n?|\n", reply.removeprefix("\ufeff"))
    span = begin = None
    fences: list[str] = []
    for at, line in enumerate(lines):
        marker = _MARKER.fullmatch(line.strip().strip("-=*`#> \u2013\u2014"))
        if (begin is not None and _is_code(line, fences)) or not marker:
            continue
        if marker[1].lower() == "begin":
            begin = at
        elif begin is None:
            raise ValueError(f"{END} has no {BEGIN} before it. Write each once, alone on a line.")
        else:
            span = (begin, at)
            begin = None
    if begin is not None:
        raise ValueError(
            f"The team config does not end. Close every code fence in it, then write {END} alone on a line."
        )
    if not span and markers_required:
        raise ValueError(f"There is no team config. Put it between {BEGIN} and {END}, each alone on a line.")
    if not span:
        return "", lines
    first, last = span
    before = "\n".join(lines[:first]).strip().split("\n")
    if _is_fence(before[-1]) and sum(map(_is_fence, before)) % 2:
        before.pop()  # it opens a fence around the block
    return "\n".join(before).strip(), lines[first + 1 : last]


def read_lines(block: Sequence[str]) -> Iterator[Line]:
    lines = textwrap.dedent("\n".join(block)).strip("\n").split("\n")
    if any("\0" in line for line in lines):
        raise ValueError("The team config holds a NUL character. Remove it.")
    if len(lines) > 1 and _is_fence(lines[0]) and _is_fence(lines[-1]):
        lines = lines[1:-1]
    fences: list[str] = []
    for line in lines:
        yield Line(line, code=True) if _is_code(line, fences) else _labelled(line)
    if fences:
        raise ValueError(f"A code fence ({fences[0][:10]}) in the team config is never closed. Close it.")


def _is_fence(line: str) -> bool:
    return bool(_FENCE.fullmatch(line.strip()))


def _is_code(line: str, fences: list[str]) -> bool:
    """Whether the line belongs to a code fence. It keeps `fences`, the open ones, up to date.

    Models nest fences of one length, which CommonMark does not allow, so here "```sh" always opens one.
    """
    match = _FENCE.fullmatch(line.strip())
    if not match or (fences and not match[1].startswith(fences[-1])):
        return bool(fences)
    if fences and not match[2]:
        fences.pop()
    else:
        fences.append(match[1])
    return True


def _labelled(line: str) -> Line:
    text = without_bullet(line)
    place = (Line(line).indent, text != line.strip())
    if text.lstrip("#").strip("* :").lower() == "prompt":
        return Line(line, label="Prompt", style=(*place, text.startswith(("*", "#"))))
    if not (match := _LABEL.fullmatch(text.lstrip("# ") if text.startswith("##") else text)):
        return Line(line)
    emphasis, label, aside, closed, value = match.groups()
    if emphasis and not closed:
        value = value.removeprefix(emphasis) if value.startswith(emphasis) else value.removesuffix(emphasis)
    label = label.strip()
    value = value.strip()
    if aside and "time" in label.lower() and value.replace(".", "").isdigit():
        value += aside  # as in `Timeout (seconds): 90`
    return Line(line, label=label, value=value, style=(*place, bool(emphasis)))
