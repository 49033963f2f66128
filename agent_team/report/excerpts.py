"""Transcripts and diffs for the page, shortened so that the page of a long run still opens."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from agent_team.agents.transcript import Entry, read_entries
from agent_team.machine.git.repo import GitError, Repo
from agent_team.task.secrets import Redactor
from agent_team.units import clip

Key = TypeVar("Key")

_LONGEST = {
    "prompt": 12_000,
    "text": 8_000,
    "thinking": 4_000,
    "call": 4_000,
    "result": 3_000,
    "notice": 2_000,
}
_SHORTEST = 200
_MARKUP = 80
"""Roughly how many characters one entry's HTML tags take."""
_MARKUP_OF_A_LINE = 10


@dataclass(frozen=True)
class Line:
    style: str
    text: str
    label: str = ""
    elapsed: float = 0


def allot(wants: Mapping[Key, int], weights: Mapping[Key, int], room: int) -> dict[Key, int]:
    """Divide `room` by weight, giving none more than it wants. What is left over goes to those that want more."""
    shares = {}
    weight_left = sum(weights[key] for key in wants)
    for key in sorted(wants, key=lambda key: wants[key] / weights[key]):
        shares[key] = min(wants[key], room * weights[key] // weight_left)
        room = room - shares[key]
        weight_left = weight_left - weights[key]
    return shares


def transcript_size(folder: Path) -> int:
    """An upper bound on the characters that `transcript` needs to show every step."""
    file = folder / "transcript.jsonl"
    return 2 * file.stat().st_size if file.is_file() else 0


def transcript(folder: Path, room: int) -> list[Line]:
    """Long entries are cut first. If that is not enough, the middle of the conversation goes."""
    entries = [(entry, _body(entry)) for entry in read_entries(folder)]
    longest = max(_LONGEST.values())

    def length(entry: Entry) -> int:
        return min(_LONGEST.get(entry.kind, longest), longest)

    while longest > _SHORTEST and sum(min(len(body), length(e)) + _MARKUP for e, body in entries) > room:
        longest = max(longest // 2, _SHORTEST)
    lines = [
        Line(
            f"{entry.kind}{' failed' * entry.failed}{' inner' * bool(entry.within)}",
            clip(body, length(entry)),
            _label(entry),
            entry.elapsed,
        )
        for entry, body in entries
    ]
    sizes = [min(len(body), length(entry)) + _MARKUP for entry, body in entries]
    if sum(sizes) <= room:
        return lines
    head = _fitting(sizes, room // 2)
    tail = _fitting(sizes[::-1], room - sum(sizes[:head]))
    gap = Line("gap", f"{len(lines) - head - tail:,} steps are left out, to keep this file small.")
    return [*lines[:head], gap, *lines[len(lines) - tail :]]


def _fitting(sizes: Sequence[int], room: int) -> int:
    for count, size in enumerate(sizes):
        if (room := room - size) < 0:
            return count
    return len(sizes)


def _label(entry: Entry) -> str:
    labels = {"text": "says", "thinking": "thinks", "notice": "harness", "call": entry.tool}
    return f"{'sub-agent ' * bool(entry.within)}{'failed' if entry.failed else labels.get(entry.kind, entry.kind)}"


def _body(entry: Entry) -> str:
    if entry.kind != "call":
        return entry.text.strip("\n")
    if entry.tool == "Bash":
        return entry.action
    values = {
        k: v if isinstance(v, str) else json.dumps(v, ensure_ascii=False) for k, v in entry.input.items()
    }
    return "\n".join(
        f"{name}:\n{text}" if "\n" in text else f"{name}: {text}" for name, text in values.items()
    )


class Differ:
    def __init__(self, repo: Repo | None) -> None:
        self._repo = repo
        self._redact = Redactor(
            os.environ
        )  # the record is blanked already, but commits are as agents made them

    def patch(self, old: str, new: str, most: int) -> str | None:
        """The diff of two commits, cut off just beyond `most` characters. None if the commits are missing."""
        if not self._repo:
            return None
        try:
            flags = ("-r", "-p", "-M", "--no-ext-diff", "--no-textconv", "--no-color", "--end-of-options")
            patch = self._repo.raw("-c", "core.quotePath=false", "diff-tree", *flags, old, new)
        except GitError:
            return None
        return self._redact(patch[: 8 * most].decode(errors="replace"))[: most + 1]


def diff_size(patch: str) -> int:
    return len(patch) + _MARKUP_OF_A_LINE * (patch.count("\n") + 1)


def diff(patch: str, room: int, command: str) -> list[Line]:
    """A diff for the page. Neighbouring lines of one kind are joined, and `command` prints what does not fit."""
    texts = patch.removesuffix("\n").split("\n") if patch else []
    shown = _fitting([len(text) + 1 + _MARKUP_OF_A_LINE for text in texts], room)
    blocks: list[tuple[str, list[str]]] = []
    in_header = False
    for text in texts[:shown]:
        if text.startswith(("diff --git ", "@@")):
            in_header = text[0] == "d"
        elif in_header and text.startswith(("index ", "--- ", "+++ ")):
            continue
        style = "file" if in_header else {"+": "add", "-": "del", "@": "hunk"}.get(text[:1], "same")
        if not blocks or blocks[-1][0] != style:
            blocks.append((style, []))
        blocks[-1][1].append(text)
    rest = [Line("gap", f"The rest is left out; `{command}` shows it all.")] if shown < len(texts) else []
    return [*(Line(style, "\n".join(block)) for style, block in blocks), *rest]
