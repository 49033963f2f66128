"""The trace audit of one run: every call of every transcript, and the room's logs."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal

from agent_team.cleanroom.audit.traces.calls import Follower
from agent_team.cleanroom.audit.traces.room import (
    PROXY_LOG,
    Logs,
    Mounts,
    ProxyRequest,
    Start,
    is_under,
    read_logs,
)
from agent_team.cleanroom.audit.traces.transcripts import Call, Reading, read_calls
from agent_team.errors import UsageError
from agent_team.home import record_path
from agent_team.journal import events as e
from agent_team.journal.history import History
from agent_team.journal.journal import read_events, read_history
from agent_team.units import clip

# The harness stamps a call when it hears of it, which may be just after the call began.
_CLOCK_SLACK = 1.0

Kind = Literal[
    "web_tool",
    "network",
    "forbidden_source",
    "outside_path",
    "source_write",
    "denied_request",
    "transcript",
    "room",
]


class Finding(e.Data):
    kind: Kind
    detail: str
    iteration: int | None = None
    role: str | None = None
    path: str | None = None
    """The agent's place in the run; its transcript is eat/log/iter_<path>/transcript.jsonl."""
    call: str | None = None
    line: int | None = None
    tool: str | None = None
    action: str | None = None
    sub_agent: bool = False


class Host(e.Data):
    address: str
    allowed: int
    denied: int


class TraceAudit(e.Data):
    clean: bool
    findings: tuple[Finding, ...]
    clean_room: bool
    """Whether every launch of the run was in a clean room, by the journal and by the room's own log."""
    room: str | None
    starts: tuple[Start, ...]
    hosts: tuple[Host, ...]
    forbidden_re: str | None
    transcripts: int
    calls: int
    torn_lines: int


def require_history(repository: Path, name: str = "") -> History:
    history = read_history(repository / record_path(name))
    if not history.launches:
        raise UsageError(f"There is no run in {repository} to audit. Go to the task's repository.")
    return history


def audit_traces(repository: Path, history: History, env: Mapping[str, str]) -> TraceAudit:
    record = repository / history.run.record_path
    forbidden = _pattern(env.get("EAT_FORBIDDEN_RE"))
    launches, slots, last_at = _from_journal(record)
    readings = {
        path: read_calls(record / f"iter_{path}/transcript.jsonl") for path in _agents(record, history)
    }
    ended = max([last_at, *(reading.last_at for reading in readings.values())])
    places = [Path(place) for place in (history.launch.room, env.get("EAT_CLEAN")) if place]
    folder = next((place for place in places if place.is_dir()), places[0] if places else None)
    logs = read_logs(folder, repository, launches, ended) if folder else Logs()
    references = (path for given in history.all_of(e.ReferencesGiven) for path in given.paths)
    mounts = Mounts(repository, launches, logs.starts, env, record, references)

    findings = [Finding(kind="room", detail=fault) for fault in logs.faults]
    inside = sum(bool(launch.room) for launch in launches)
    if 0 < inside < len(launches):
        detail = f"{len(launches) - inside} of the run's {len(launches)} launches were outside the clean room"
        findings.append(Finding(kind="room", detail=detail))
    has_calls = any(reading.calls for reading in readings.values())
    if inside and has_calls and not logs.requests and not logs.faults:
        findings.append(
            Finding(kind="room", detail=f"{PROXY_LOG} lacks even this run's requests to the model")
        )
    iterations = (it for loop in (history, *history.loops.values()) for it in loop.iterations.values())
    recorded = {path: r.activity.tool_calls for it in iterations for path, r in it.results.items()}
    for path, reading in readings.items():
        findings += _transcript_findings(path, reading, recorded.get(path, 0))
        slot = slots.get(path) or history.loop_of(path).supervisor_slot
        follower = Follower(f"{history.launch.work}/{slot}/tree", mounts.variables)
        for call in reading.calls:
            findings += _call_findings(path, call, follower, mounts, forbidden)
    findings += _request_findings(logs, readings, forbidden)

    counts = Counter((request.address, request.allowed) for request in logs.requests)
    return TraceAudit(
        clean=not findings,
        findings=tuple(findings),
        clean_room=inside == len(launches) and bool(logs.starts),
        room=str(folder) if folder else None,
        starts=tuple(logs.starts) if inside else (),
        hosts=tuple(
            Host(address=address, allowed=counts[address, True], denied=counts[address, False])
            for address in sorted({address for address, _ in counts})
        ),
        forbidden_re=forbidden.pattern if forbidden else None,
        transcripts=len(readings),
        calls=sum(len(reading.calls) for reading in readings.values()),
        torn_lines=sum(reading.torn for reading in readings.values()),
    )


def _pattern(text: str | None) -> re.Pattern[str] | None:
    try:
        return re.compile(text, re.IGNORECASE) if text else None
    except re.error as error:
        raise UsageError(f"EAT_FORBIDDEN_RE is not a regular expression: {error}.") from None


def _from_journal(record: Path) -> tuple[list[e.Launched], dict[str, str], float]:
    """What `History` does not keep: every launch, each role's worktree, and when the run last did something."""
    events = read_events(record)
    launches = [event for event in events if isinstance(event, e.Launched)]
    slots = {event.path: event.slot for event in events if isinstance(event, e.RoleStarted)}
    return launches, slots, max(event.at for event in events)


def _agents(record: Path, history: History) -> list[str]:
    """The agents that took a turn according to the journal, and any other that left a transcript."""
    on_disk = (file.parent.relative_to(record) for file in record.glob("iter_*/**/transcript.jsonl"))
    paths = {*history.sessions, *(str(folder).removeprefix("iter_") for folder in on_disk)}
    return sorted(paths, key=lambda path: (_iteration(path) or 0, not path.endswith("/supervisor"), path))


def _iteration(path: str) -> int | None:
    first = path.partition("/")[0]
    return int(first) if first.isdecimal() else None


def _finding(kind: Kind, detail: str, path: str, call: Call | None = None) -> Finding:
    return Finding(
        kind=kind,
        detail=clip(detail, 400),
        iteration=_iteration(path),
        role=path.rpartition("/")[2],
        path=path,
        call=call.entry.call if call else None,
        line=call.line if call else None,
        tool=call.entry.tool if call else None,
        action=clip(call.entry.action, 400) if call else None,
        sub_agent=bool(call and call.entry.within),
    )


def _transcript_findings(path: str, reading: Reading, recorded_calls: int) -> Iterator[Finding]:
    faults = reading.faults
    if not faults and len(reading.calls) < recorded_calls:
        faults = [f"holds {len(reading.calls)} of the {recorded_calls} calls that the journal counted"]
    for fault in faults:
        yield _finding("transcript", f"iter_{path}/transcript.jsonl {fault}", path)


def _texts(value: object) -> Iterator[str]:
    waiting = [value]
    while waiting:
        item = waiting.pop()
        if isinstance(item, dict | list):
            waiting += item.values() if isinstance(item, dict) else item
        elif isinstance(item, str):
            yield item


def _call_findings(
    path: str, call: Call, follower: Follower, mounts: Mounts, forbidden: re.Pattern[str] | None
) -> Iterator[Finding]:
    """At most one of each kind."""
    details: dict[Kind, list[str]] = {}
    acts = follower.acts(call.entry.tool, call.entry.input)
    for act in acts:
        kind: Kind
        if act.kind in ("web", "network"):
            kind = "web_tool" if act.kind == "web" else "network"
        elif act.kind == "unreadable":
            kind = "transcript"
        elif act.kind == "write" and is_under(act.what, mounts.sources):
            kind = "source_write"
        elif mounts.is_outside(act.what, surely_a_path=act.kind != "mention", result=call.result):
            kind = "outside_path"
        else:
            continue
        details.setdefault(kind, []).append(act.what)
    if forbidden:
        # Paths as the shell would have put them together count too, but not the name of the agent's worktree.
        joined = (act.what for act in acts if is_under(act.what, mounts.sources) or act.kind == "network")
        matches = (forbidden.search(text) for text in (*_texts(call.entry.input), *joined))
        if named := [match[0] for match in matches if match and match[0]]:
            details["forbidden_source"] = named
    for kind, found in details.items():
        yield _finding(kind, ", ".join(dict.fromkeys(found)), path, call)


def _request_findings(
    logs: Logs, readings: Mapping[str, Reading], forbidden: re.Pattern[str] | None
) -> Iterator[Finding]:
    calls = [(path, call) for path, reading in readings.items() for call in reading.calls]
    groups: dict[tuple[Kind, str, int], list[ProxyRequest]] = {}
    culprits: dict[int, tuple[str, Call] | None] = {}
    for request in logs.requests:
        if request.allowed and not (forbidden and forbidden.search(f"{request.address} {request.target}")):
            continue
        culprit = None if request.opening in logs.beside else _culprit(request, calls)
        key = id(culprit[1]) if culprit else 0
        culprits[key] = culprit
        kind: Kind = "forbidden_source" if request.allowed else "denied_request"
        groups.setdefault((kind, request.address, key), []).append(request)
    for (kind, address, key), requests in groups.items():
        times = f", {len(requests)} times" if len(requests) > 1 else ""
        detail = f"{address} ({requests[0].method} {clip(requests[0].target or '', 200)}){times}"
        culprit = culprits[key]
        yield _finding(kind, detail, *culprit) if culprit else Finding(kind=kind, detail=clip(detail, 400))


def _culprit(request: ProxyRequest, calls: Sequence[tuple[str, Call]]) -> tuple[str, Call] | None:
    """The tool call that made a proxy request. None if the times fit the calls of several agents."""

    def during(slack: float) -> list[tuple[str, Call]]:
        return [pair for pair in calls if pair[1].entry.at - slack <= request.at <= pair[1].ended + slack]

    def naming(suspects: list[tuple[str, Call]], text: str | None) -> list[tuple[str, Call]]:
        return [
            pair for pair in suspects if text and any(text in said for said in _texts(pair[1].entry.input))
        ]

    running = during(0)
    near = during(_CLOCK_SLACK)
    named = (naming(pool, text) for text in (request.address, request.host) for pool in (running, near))
    suspects = next(filter(None, named), running)
    if len({path for path, _ in suspects}) != 1:
        return None
    return max(suspects, key=lambda pair: pair[1].entry.at)  # the innermost, if one started a sub-agent
