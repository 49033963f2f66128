"""A transcript's tool calls, read strictly: whatever could hide a call is a fault."""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from agent_team.agents.transcript import UNSEEN, Entry

_OPENING = '{"kind": "'
# How long a call that never got its result is taken to have run.
_CUT_OFF_SECONDS = 600


@dataclass
class Call:
    entry: Entry
    line: int
    ended: float
    result: str = ""


@dataclass
class Reading:
    calls: list[Call] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    torn: int = 0
    last_at: float = 0


def read_calls(file: Path) -> Reading:
    reading = Reading()
    try:
        if not file.is_file():  # reading a pipe would never end
            return Reading(faults=["is missing"])
        lines = file.read_text(encoding="utf-8-sig", errors="replace").split("\n")
    except OSError as error:
        return Reading(faults=[f"can't be read: {error.strerror}"])
    calls: dict[str, Call] = {}
    damaged = []
    orphans = []
    entries = 0
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        if not (entry := _entry(line)):
            if not _is_torn(line):
                damaged.append(number)
                continue
            reading.torn += 1
            if not (entry := _entry(line.rstrip("\\") + '"}}') or _entry(line + "}")):
                continue
        entries += 1
        if "at" in entry.model_fields_set:
            reading.last_at = max(reading.last_at, entry.at)
        if entry.kind == "call":
            calls[entry.call] = Call(entry, number, entry.at + _CUT_OFF_SECONDS)
            reading.calls.append(calls[entry.call])
        elif entry.kind == "result" and entry.call in calls:
            calls[entry.call].result = entry.text
            calls[entry.call].ended = entry.at
        elif entry.kind == "result":
            orphans.append(number)
        elif entry.tool == UNSEEN:
            reading.faults = ["is that of a command agent, whose tool calls EAT does not see"]
    if damaged:
        reading.faults.append(f"has {len(damaged)} unreadable line(s), the first at line {damaged[0]}")
    elif not entries:
        reading.faults.append("is empty")
    elif orphans:
        reading.faults.append(f"has {len(orphans)} result(s) without a call, the first at line {orphans[0]}")
    return reading


def _entry(line: str) -> Entry | None:
    with suppress(ValueError, RecursionError):
        return Entry.model_validate(json.loads(line))
    return None


def _is_torn(line: str) -> bool:
    """Whether it is the beginning of an entry, as a crash leaves one."""
    try:
        json.loads(line)
    except RecursionError:
        return False
    except ValueError as error:
        begins_well = line.startswith(_OPENING) or _OPENING.startswith(line)
        return begins_well and "Extra data" not in str(error) and line.count(_OPENING) <= 1
    return False
