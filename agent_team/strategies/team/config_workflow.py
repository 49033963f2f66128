"""Reads the Workflow section of a team config into phases."""

import re
from dataclasses import dataclass, field

from agent_team.strategies.team.config_block import Line, quote
from agent_team.strategies.team.config_labels import BULLET
from agent_team.strategies.team.config_values import without_asides

_PHASE = re.compile(r"(?:phase|stage) ?([0-9]{1,6})(?: ?(?:[:.)\u2013\u2014-]|$)(.*))", re.IGNORECASE)
_REMARK = re.compile(r":|\. | --? |[\u2013\u2014]")
_BETWEEN = re.compile(r"[,;+&|]| and | with ", re.IGNORECASE)
_PARALLEL = re.compile(r" (?:runs? )?(?:in parallel|side by side|alone|together|again)$", re.IGNORECASE)
_IN_TURN = (
    r"sequentially|serially|in (?:sequence|series|turn|that order|order(?! to))|one (?:after|at a|by one)"
)
_FORM = "`- Phase 1: role_a, role_b`"


@dataclass
class _Phase:
    number: int
    line: Line
    rest: str
    below: list[Line] = field(default_factory=list)


def read_workflow(lines: list[Line], roles: list[str]) -> tuple[tuple[tuple[str, ...], ...], list[str]]:
    """The phases and the faults. Roles that no phase names form a last phase."""
    known = {name.lower(): name for name in roles}
    written, faults = _phases(lines)
    phases: list[tuple[str, ...]] = []
    previous = -1
    for phase in written:
        where = f"Workflow, phase {phase.number}"
        if phase.number <= previous:
            faults.append(f"{where}: it follows phase {previous}. List each phase once, in order.")
        previous = phase.number
        names = _members(phase, known)
        if not names:
            faults.append(f"{where}: it names no role. Write it like {_FORM}.")
        faults += [
            f"{where}: {quote(name)} is not a role. List only role names, with commas between: "
            f"{', '.join(roles[:20])}."
            for name in names
            if name.lower() not in known
        ]
        members = [known[name.lower()] for name in names if name.lower() in known]
        if len(set(members)) < len(members):
            faults.append(f"{where}: it names a role twice. A role runs once in a phase.")
        if len(set(members)) > 1 and (ordering := _ordering(phase, members)):
            faults.append(
                f"{where}: {quote(ordering.text)} asks for an order, but the roles of a phase run side by "
                "side. Give each step its own phase, or reword the line."
            )
        phases.append(tuple(members))
    scheduled = {name for phase in phases for name in phase}
    left = tuple(name for name in roles if name not in scheduled)
    if not faults:
        faults = _overlooked(lines, written, left, several=len(roles) > 1)
    return (*phases, left) if left else tuple(phases), faults


def _plain(line: Line) -> str:
    text = line.text.replace("*", "").replace("`", "").replace("\\_", "_").strip("# \t")
    return without_asides(text[bullet.end() :] if (bullet := BULLET.match(text)) else text)


def _phases(lines: list[Line]) -> tuple[list[_Phase], list[str]]:
    phases: list[_Phase] = []
    faults = []
    for line in lines:
        text = _plain(line)
        match = _PHASE.fullmatch(text)
        # Commentary under a phase may speak of phases too.
        nested = bool(phases) and line.indent > phases[0].line.indent + 1
        if match and not nested:
            phases.append(_Phase(int(match[1]), line, match[2]))
        elif not nested and re.match(r"phases? ?[0-9]\w{0,3} ?:", text, re.IGNORECASE):
            faults.append(f"Workflow: {quote(line.text)} is not a phase. Write it like {_FORM}.")
        elif phases:
            phases[-1].below.append(line)
    return phases, faults


def _names(text: str) -> list[str]:
    names = (_PARALLEL.sub("", part.strip().rstrip(".")).strip("\"'[] ") for part in _BETWEEN.split(text))
    return [name for name in names if name]


def _members(phase: _Phase, known: dict[str, str]) -> list[str]:
    """The names in a phase, which may stand after a title, before a remark, or in a list below."""
    lists = [names for part in _REMARK.split(phase.rest) if (names := _names(part))]
    for names in lists:
        if any(name.lower() in known for name in names):
            return names
    if lists and [name.lower() for name in lists[0]] in (["all"], ["all roles"], ["everyone"]):
        return list(known.values())
    if lists and not phase.line.text.startswith("#") and not phase.rest.endswith(":"):
        return lists[0]
    bullets = [line for line in phase.below if BULLET.match(line.text.strip())]
    items = [_plain(line) for line in bullets if line.indent == bullets[0].indent]
    heads = [_REMARK.split(re.sub(r"(?i)^roles?:", "", item), maxsplit=1)[0] for item in items]
    return [name for head in heads for name in _names(head)] or (lists[0] if lists else [])


def _ordering(phase: _Phase, members: list[str]) -> Line | None:
    """The line, if any, that tells a phase's roles to take turns."""
    name = rf"(?:{'|'.join(map(re.escape, members))})(?![\w'-])"
    beside = (
        rf"{_IN_TURN}|(?:sequential|serial)(?! \w)|not (?:in )?parallel"
        rf"|(?:then|after|before|followed by|waits for) {name}|{name} (?:goes |runs )?(?:first|last)(?! \w)"
    )
    # Commentary also says how each role works ("one at a time"), so there only plain orders count.
    below = (
        rf"(?<!phases )(?:runs?|go|execute) (?:them |these )?(?:{_IN_TURN})|^\W*(?:{_IN_TURN}|sequential)\W*$"
        rf"|(?:after|once|when) {name} (?:finishes|ends|is done|has finished)|(?:runs|starts) after {name}"
    )
    for line, words in [(phase.line, beside), *((line, below) for line in phase.below)]:
        if re.search(rf"(?<!\w)(?:{words})", re.sub(r"[*`\\]", "", line.text), re.IGNORECASE):
            return line
    return None


def _overlooked(
    lines: list[Line], written: list[_Phase], left: tuple[str, ...], *, several: bool
) -> list[str]:
    """Faults for an order that the workflow states in words, which running the defaults would ignore."""
    if not written:
        words = {word for line in lines for word in re.findall(r"[\w-]+", line.text.lower())}
        order = {"then", "after", "before", "first", "last", "not", "sequential", "sequentially", "serially"}
        parallel = words & {"parallel", "none"} and not words & order
        if several and any(not line.empty for line in lines) and not parallel:
            return [f"Workflow: it has no phase. Write one line for each, like {_FORM}."]
        return []
    stated = [line.text.lower() for line in lines if _plain(line).lower().startswith(("phase", "stage"))]
    words = {word for text in stated for word in re.findall(r"[\w-]+", text)}
    return [
        f"Workflow: {quote(name)} is mentioned but is in no phase's list. Write each phase like {_FORM}."
        for name in left
        if name.lower() in words
    ]
