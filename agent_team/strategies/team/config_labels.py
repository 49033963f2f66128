"""Tells a role's settings from its prompt, which may hold lines that look like settings."""

import difflib
import re
from dataclasses import dataclass

from agent_team.strategies.team.config_block import Line, join, quote
from agent_team.strategies.team.config_values import READERS

BULLET = re.compile(r"(?:[-*+\u2022]|[0-9]{1,3}[.)])\s+")
_LABEL = re.compile(r"(\*{0,3}|_{1,2})([A-Za-z][A-Za-z _-]{0,30}?)( \([^()]{1,40}\))?(\1)? ?:(.*)")
_NAMES = {name.lower(): name for name in (*READERS, "Prompt")} | {
    "gpu": "GPUs",
    "time limit": "Timeout",
    "start from": "Starts From",
    "working dir": "Working Directory",
    "system prompt": "Prompt",
}


@dataclass(frozen=True)
class Label:
    """A line such as `**Timeout:** 45 minutes`."""

    name: str  # in its proper spelling, if it is a known one
    value: str
    style: tuple[int, bool, bool]  # indent, bulleted, bold

    @property
    def readable(self) -> bool:
        """Whether this is a setting with a value that makes sense for it."""
        if self.name not in READERS:
            return False
        try:
            READERS[self.name](self.value)
        except ValueError:
            return False
        return True


def read_label(line: Line) -> Label | None:
    if line.code:
        return None
    text = line.text.strip()
    if bullet := BULLET.match(text):
        text = text[bullet.end() :]
    if text.lstrip("#").strip("* :").lower() == "prompt":
        return Label("Prompt", "", (line.indent, bool(bullet), text.startswith(("*", "#"))))
    match = _LABEL.fullmatch(text.lstrip("# ") if text.startswith("##") else text)
    if not match:
        return None
    emphasis, written, aside, closed, value = match.groups()
    if emphasis and not closed:
        value = value.removeprefix(emphasis) if value.startswith(emphasis) else value.removesuffix(emphasis)
    name, value = _NAMES.get(re.sub("[_-]", " ", written.lower()).strip(), written), value.strip()
    if name == "Timeout" and aside and value.replace(".", "").isdigit():
        value += " " + aside.strip(" ()").removeprefix("in ")  # Timeout (seconds): 90
    return Label(name, value, (line.indent, bool(bullet), bool(emphasis)))


def split_role(lines: list[Line]) -> tuple[str, dict[str, str], list[str]]:
    """The prompt, the settings' values by name, and the faults, in the lines under a role's heading."""
    labels = _labels(lines)
    start = next((i for i, (label, _) in labels.items() if label.name == "Prompt"), None)
    if start is None:
        return "", {}, ["it has no `**Prompt:**` line. Add one, followed by the role's instructions."]
    taken, faults = _settings(lines, labels, start)
    values: dict[str, str] = {}
    for label in (labels[i][0] for i in taken):
        if values.setdefault(label.name, label.value) != label.value:
            faults.append(f"{label.name} is given twice, with different values. Give it once.")
    dropped = {j for i in taken for j in range(i, labels[i][1])}
    before = join([lines[i] for i in range(start) if i not in dropped])
    after = [lines[i] for i in range(start + 1, len(lines)) if i not in dropped]
    prompt = join([Line(labels[start][0].value, code=False), *after])
    if not prompt:
        faults.append("its Prompt is empty. Write the role's instructions.")
    return f"{before}\n\n{prompt}".strip(), values, faults


def _labels(lines: list[Line]) -> dict[int, tuple[Label, int]]:
    """Each label by its line, with the line after its value: a value may go on below, or be a list."""
    found = {}
    i = 0
    while i < len(lines):
        label, end = read_label(lines[i]), i + 1
        if label and label.name in READERS:
            parts = [label.value] if label.value else []
            while end < len(lines) and _continues(label, parts, lines[end]):
                if text := lines[end].text.strip():
                    parts.append(text[bullet.end() :] if (bullet := BULLET.match(text)) else text)
                end += 1
            label = Label(label.name, "\n".join(parts), label.style)
        if label:
            found[i] = (label, end)
        i = end
    return found


def _continues(label: Label, parts: list[str], line: Line) -> bool:
    other = read_label(line)
    if line.code or line.text.startswith("#") or (other and other.name in _NAMES.values()):
        return False
    if not parts:
        return not other and not (line.empty and line.text.strip())
    if line.empty or label.name != "Owns":
        return False
    return parts[-1].endswith(",") or (not label.value and bool(BULLET.match(line.text.strip())))


def _settings(
    lines: list[Line], labels: dict[int, tuple[Label, int]], start: int
) -> tuple[list[int], list[str]]:
    """Which labels are settings: those before the prompt and those that close it."""
    style = labels[start][0].style
    covered = {j for i, (_, end) in labels.items() for j in range(i, end)}
    prose = (i for i in range(start, len(lines)) if i not in covered and not lines[i].empty)
    last_prose = max(prose, default=start)
    taken = [i for i, (label, _) in labels.items() if i < start and label.name in READERS]
    given = {labels[i][0].name for i in taken}
    faults = []
    closing = True  # only settings follow
    for i, (label, _) in reversed(labels.items()):
        inside = start < i < last_prose
        if label.name not in READERS:
            if i > start and label.name == "Prompt" and label.style == style:
                faults.append("it has two Prompt lines. Begin each role with `### Role: name`.")
            if not inside and (near := _misspelt(label)):
                faults.append(f"{quote(label.name)} is not a setting. Did you mean {near}?")
            closing = False
        elif i > start and closing and not inside and not _is_prose(label, style):
            taken.append(i)
            given.add(label.name)
        elif i > start and label.name not in given and label.style == style and label.readable:
            given.add(label.name)
            if not inside:
                taken.append(i)
            elif READERS[label.name] is not str:
                faults.append(
                    f"more text follows {quote(lines[i].text)}, so it may be a setting or part of the "
                    "prompt. Move a setting to the end of the role; reword a line of the prompt."
                )
    return sorted(taken), faults[::-1]


def _is_prose(label: Label, style: tuple[int, bool, bool]) -> bool:
    """`- GPUs: use only your own` ends a prompt; it is no broken setting."""
    return label.style != style and len(label.value.split()) > 2 and not label.readable


def _misspelt(label: Label) -> str | None:
    near = difflib.get_close_matches(label.name.title(), READERS, n=1, cutoff=0.8)
    return near[0] if near and Label(near[0], label.value, label.style).readable else None
