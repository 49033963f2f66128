"""Cuts a team config into sections, roles and settings, though a prompt may have headings and labels of its own."""

import difflib
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from agent_team.strategies.team.config_lines import BULLET, Line, join, quote, without_bullet
from agent_team.strategies.team.config_values import READERS, bare, is_readable, setting_name

_SECTION = re.compile(
    r"(reflection|task|roles|workflow|success criteria|team budget)(?: \(.*\))?(?: ?:(.*))?", re.I
)
_ROLE = re.compile(r"(?:[0-9]{1,3}[.)] )?role(?: [0-9]{1,3})? ?(?::|[-\u2013\u2014] )(.*)", re.I)
# Lines that stand in for headings rank below all real ones.
_BOLD = 7
_PLAIN = 8
_AMOUNTS = ("Timeout", "Budget", "GPUs")
_HINTS = {
    "Budget": r"\b(cost|spend|spending)\b",
    "Owns": r"\bown(s|ed|ership)?\b",
    "Timeout": r"\bdeadline\b",
}
_UNSUPPORTED = ("max turns", "max tokens", "depends on", "runs after")


@dataclass(frozen=True)
class _Heading:
    level: int
    role: str | None
    section: str | None
    rest: str


def outline(lines: list[Line]) -> tuple[list[tuple[str, list[Line]]], dict[str, list[Line]]]:
    """Each role's name with the lines under it, and the sections by their lower-case titles."""
    headings = {at: heading for at, line in enumerate(lines) if (heading := _heading(line))}
    starts, level = _role_starts(lines, headings)
    outside = [range(starts[0] if starts else len(lines))]
    roles = []
    for start, stop in pairwise([*starts, len(lines)]):
        end = _role_end(lines, {at: headings[at] for at in range(start + 1, stop) if at in headings}, level)
        if end is None and stop == len(lines):
            end = _last_role_end(
                lines, {at: heading for at, heading in headings.items() if at > start}, level
            )
        roles.append((bare(headings[start].role or ""), lines[start + 1 : end or stop]))
        outside.append(range(end or stop, stop))
    sections: dict[str, list[Line]] = {}
    for part in outside:
        current: list[Line] = []
        depth = _PLAIN
        for at in part:
            if (heading := headings.get(at)) and heading.section and heading.level <= max(level, depth):
                current = sections.setdefault(heading.section, [])
                current.append(Line(heading.rest))
                depth = heading.level
            else:
                current.append(lines[at])
    return roles, sections


def _heading(line: Line) -> _Heading | None:
    text = line.text.strip()
    hashes = len(text) - len(text.lstrip("#"))
    title = " ".join(text.strip("#").replace("**", "").split())
    role = _ROLE.fullmatch(title)
    section = _SECTION.fullmatch(title)
    if line.code or line.indent > 3 or not (hashes or role or section):
        return None
    level = hashes or (_BOLD if text.startswith("**") else _PLAIN)
    if section:
        return _Heading(level, None, section[1].lower(), section[2] or "")
    return _Heading(level, role[1] if role else None, None, "")


def _role_starts(lines: list[Line], headings: dict[int, _Heading]) -> tuple[list[int], int]:
    """The lines that begin roles, and the deepest level at which a heading may begin a section."""
    if not (named := [at for at, heading in headings.items() if heading.role is not None]):
        return [], _PLAIN
    spans = pairwise([*named, len(lines)])
    prompted = {start for start, stop in spans if "Prompt" in map(setting_name, lines[start:stop])}
    first = min(prompted, default=named[0])
    # A reflection may discuss the last team's roles under headings of the same form.
    title = max((at for at in headings if at < first and headings[at].section == "roles"), default=-1)
    level = headings[first].level
    starts = [at for at in named if at in prompted or (at > title and headings[at].level == level)]
    if title >= 0:
        return starts, max(headings[title].level, min(level, 3) - 1)
    return starts, level - 1 if 2 < level < _BOLD else level


def _role_end(lines: list[Line], headings: dict[int, _Heading], level: int) -> int | None:
    """The first heading that comes straight after a setting."""
    for at, heading in headings.items():
        may_end = heading.level <= (level if heading.section else min(level, _BOLD - 1))
        if (
            (may_end or heading.section == "workflow")
            and not setting_name(lines[at])
            and _follows_setting(lines, at)
        ):
            return at
    return None


def _last_role_end(lines: list[Line], headings: dict[int, _Heading], level: int) -> int | None:
    """The first section after the last role. Of two headings with one title, the earlier is the prompt's own."""
    last = {}
    for at, heading in headings.items():
        has_phases = heading.section == "workflow" and "phase 1" in join(lines[at : at + 5]).lower()
        if heading.section not in (None, "task") and (heading.level <= level or has_phases):
            last[heading.section] = at
    end = min(last.values(), default=None)
    # If the settings come last of all, every heading above them is the prompt's.
    return None if _follows_setting(lines, len(lines)) and "phase" not in join(lines[end:]).lower() else end


def _follows_setting(lines: list[Line], at: int) -> bool:
    return is_readable(next(lines[above] for above in reversed(range(at)) if not lines[above].empty))


def split_role(lines: list[Line]) -> tuple[str, dict[str, str], list[str]]:
    """The prompt, the settings' values by name, and the faults. Settings stand before the prompt, or close it."""
    lines = _with_whole_values(lines)
    names = [setting_name(line) for line in lines]
    if "Prompt" not in names:
        return "", {}, ["it has no `**Prompt:**` line. Add one, followed by the role's instructions."]
    start = names.index("Prompt")
    style = lines[start].style
    last_prose = max((at for at, line in enumerate(lines) if not line.label and not line.empty), default=0)
    given = {*names[:start], *names[last_prose:]} - {""}
    values: dict[str, str] = {}
    faults = []
    before: list[Line] = []
    prompt: list[Line] = []
    for at, (line, name) in enumerate(zip(lines, names, strict=True)):
        is_inside = start < at < last_prose
        if at == start:
            prompt.append(Line(line.value))
        elif name in READERS and not is_inside and (at < start or not _is_prose(line, style)):
            if values.setdefault(name, line.value) != line.value:
                faults.append(f"{name} is given twice, with different values. Give it once.")
        else:
            (before if at < start else prompt).append(line)
            if name == "Prompt" and line.style == style:
                faults.append("it has two Prompt lines. Begin each role with `### Role: name`.")
            elif line.label and not (is_inside and name in given):
                faults += _doubts(line, name, is_inside)
    if not join(prompt):
        faults.append("its Prompt is empty. Write the role's instructions.")
    return f"{join(before)}\n\n{join(prompt)}".strip(), values, faults


def _with_whole_values(lines: Sequence[Line]) -> list[Line]:
    """Join each setting with a value that stands on the next line or, for Owns, in a list below it."""
    joined: list[Line] = []
    for line in lines:
        last = joined[-1] if joined else Line("")
        name = setting_name(last)
        if name not in READERS or line.code or line.text.startswith("#") or setting_name(line):
            goes_on = False
        elif not last.value:
            goes_on = not line.label and not (line.empty and line.text.strip())
        else:
            is_item = "\n" in last.text and BULLET.match(line.text.strip())
            goes_on = name == "Owns" and not line.empty and bool(last.value.endswith(",") or is_item)
        if goes_on:
            value = f"{last.value}\n{without_bullet(line.text)}".strip()
            joined[-1] = replace(last, text=f"{last.text}\n{line.text}", value=value)
        else:
            joined.append(line)
    return joined


def _is_prose(line: Line, style: tuple[int, bool, bool]) -> bool:
    """Whether a line with a setting's label is only the prompt's last sentence, as `- GPUs: use your own` is."""
    return (
        line.style != style and len(line.value.split()) > 2 and not is_readable(line) and not _has_value(line)
    )


def _has_value(line: Line) -> bool:
    """Whether it holds an amount or a path in a few words, readable or not."""
    value = bare(line.value)
    return len(value.split()) <= 5 and bool(
        re.search("[0-9]" if setting_name(line) in _AMOUNTS else "[0-9/]", value)
    )


def _doubts(line: Line, name: str, is_inside: bool) -> list[str]:
    """Why a labelled line that stays in the prompt may have been meant as a setting."""
    is_bold = line.style[2]
    if name in READERS and name not in ("Working Directory", "Isolation"):
        if is_inside and (
            (name in _AMOUNTS and _has_value(line)) or (is_bold and line.value and is_readable(line))
        ):
            return [
                f"more text follows {quote(line.text)}, so it may be a setting or part of the prompt. "
                "Move a setting to the end of the role; reword a line of the prompt."
            ]
    elif not name:
        near = difflib.get_close_matches(line.label.title(), READERS, n=1, cutoff=0.8)
        near += [
            meant for meant, words in _HINTS.items() if not is_inside and re.search(words, line.label.lower())
        ]
        # Inside a prompt, a line such as `Models: resnet50` is far more often prose than a misspelt setting.
        is_likely = not is_inside or (near and near[0] in (*_AMOUNTS, "Owns") and _has_value(line))
        if near and is_likely and is_readable(replace(line, label=near[0])):
            return [
                f"{quote(line.label)} is not a setting. Did you mean {near[0]}? If it is part of the prompt, reword it."
            ]
        if not is_inside and line.label.lower() in _UNSUPPORTED:
            return [f"{quote(line.label)} is not a setting. A role has {', '.join(list(READERS)[:-2])}."]
    return []
