"""The audits in words, as Markdown that also reads well in a terminal."""

import re
import shlex
import time
from collections.abc import Iterator

from agent_team.cleanroom.audit.hashes import FILE_COMMAND, FOLDER_COMMAND
from agent_team.cleanroom.audit.overlap.compare import OverlapAudit, Place, Side
from agent_team.cleanroom.audit.traces.scan import Finding, TraceAudit
from agent_team.cleanroom.audit.whole import Audit
from agent_team.home import JOURNAL, branch_name, record_path
from agent_team.units import some

_MAX_LISTED = 200
_TITLES = {
    "web_tool": "Web tool",
    "network": "Network command",
    "forbidden_source": "Forbidden source",
    "outside_path": "Path outside the room",
    "source_write": "Write to a mounted source",
    "denied_request": "Request denied by the proxy",
    "transcript": "Transcript",
    "room": "Record",
}


def _code(text: str) -> str:
    """An agent's text as a one-line code span, so that it can't pass for the statement's own words."""
    shown = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text) or " "
    ticks = "`" * (1 + max(map(len, re.findall("`+", shown)), default=0))
    return f"{ticks} {shown} {ticks}" if len(ticks) > 1 else f"`{shown}`"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _verdict(findings: int) -> str:
    return _count(findings, "finding") if findings else "no findings"


def _listed(items: list[str]) -> Iterator[str]:
    if items:
        more = [f"- {len(items) - _MAX_LISTED:,} more; `--json` has all."] if items[_MAX_LISTED:] else []
        yield "\n".join([*items[:_MAX_LISTED], *more])


def _finding(finding: Finding) -> str:
    lines = [f"- **{_TITLES[finding.kind]}**: {_code(finding.detail)}"]
    if finding.path:
        agent = "a sub-agent of role" if finding.sub_agent else "role"
        who = f"iteration {finding.iteration}, {agent} {_code(finding.role or '')}"
        if finding.line:
            where = _code(f"iter_{finding.path}/transcript.jsonl:{finding.line}")
            who += f", call {_code(finding.call or '')} ({where}): {_code(finding.action or '')}"
        lines.append(f"  - {who}")
    elif finding.kind == "denied_request":
        lines.append("  - The times match no single agent's call.")
    return "\n".join(lines)


def _setting(audit: TraceAudit) -> str:
    if audit.clean_room:
        return f"Every launch of the run was in the clean room {_code(audit.room or '')}."
    if audit.starts:
        return "**Only a part of this run was in a clean room.**"
    if any(finding.kind == "room" for finding in audit.findings):
        return "**The record does not show that this run was in a clean room.**"
    return (
        "**This run was not in a clean room.** Nothing kept its agents from the network or from other files."
    )


def _traces(audit: TraceAudit) -> Iterator[str]:
    scanned = f"Scanned {_count(audit.calls, 'tool call')} in {_count(audit.transcripts, 'transcript')}"
    pattern = (
        f"Forbidden names: {_code(audit.forbidden_re)}."
        if audit.forbidden_re
        else "`EAT_FORBIDDEN_RE` was not set, so no names were searched for."
    )
    torn = ""
    if audit.torn_lines:
        torn = f" {_count(audit.torn_lines, 'line')} torn by a crash could be read only in part."
    yield f"{scanned}: {_verdict(len(audit.findings))}. {pattern}{torn}"
    yield from _listed([_finding(finding) for finding in audit.findings])


def _hosts(audit: TraceAudit) -> Iterator[str]:
    if allowed := sorted({host for start in audit.starts for host in start.allowed_hosts}):
        yield f"The proxy passed only {', '.join(map(_code, allowed))}."
    if not audit.hosts:
        yield "No log shows which hosts were reached."
    elif not audit.starts:
        yield f"From the log in {_code(audit.room or '')}, which may not cover this run:"
    yield from _listed(
        [f"- {_code(h.address)}: {h.allowed:,} allowed, {h.denied:,} denied" for h in audit.hosts]
    )


def _place(place: Place) -> str:
    lines = f"{place.line}-{place.end_line}" if place.end_line > place.line else place.line
    return _code(f"{place.file}:{lines}")


def _side(side: Side) -> str:
    skipped = f", {side.skipped:,} binary, data or licence skipped" if side.skipped else ""
    return f"{_count(side.lines, 'line')} ({_count(side.files, 'file')}{skipped})"


def _overlap(audit: OverlapAudit) -> Iterator[str]:
    yield (
        f"Compared {_side(audit.candidate)} with forbidden sources of {_side(audit.forbidden)}, "
        f"less what allowed sources of {_side(audit.allowed)} hold: {_verdict(len(audit.findings))}."
    )
    yield from _listed(
        [
            f"- **{copy.kind.capitalize()}**: {_place(copy.candidate)} matches {_place(copy.forbidden)}"
            f" ({_count(copy.tokens, 'token')})\n  - {_code(copy.candidate.text)}"
            + ("" if copy.forbidden.text == copy.candidate.text else f"\n  - {_code(copy.forbidden.text)}")
            for copy in audit.findings
        ]
    )


def describe_traces(audit: TraceAudit) -> str:
    return "\n\n".join(["# Trace audit", _setting(audit), *_traces(audit), "## Hosts", *_hosts(audit)])


def describe_overlap(audit: OverlapAudit) -> str:
    return "\n\n".join(["# Overlap audit", *_overlap(audit)])


def statement(audit: Audit) -> str:
    return "\n\n".join(_statement(audit))


def _statement(audit: Audit) -> Iterator[str]:
    traces = audit.traces
    overlap = audit.overlap
    total = len(audit.findings) + len(traces.findings) + (len(overlap.findings) if overlap else 0)
    yield f"# Audit of the run {_code(audit.run_id)}"
    scope = "" if overlap else " No overlap audit was made."
    going = " The run is still going, so this covers only what it has done so far." if audit.running else ""
    yield f"**{_verdict(total).capitalize()}.** {_setting(traces)}{scope}{going}"
    yield from _listed([_finding(finding) for finding in audit.findings])
    facts = ["- The run has no baseline yet."]
    if audit.baseline_commit and audit.best_commit:
        facts = [
            f"- Baseline: {_code(audit.baseline_commit)}",
            f"- Best (`{branch_name(audit.name)}`): {_code(audit.best_commit)}",
            f"- Files added or changed: {_code(some(audit.changed, 20)) if audit.changed else 'none'}",
        ]
    if audit.epochs > 1:
        facts.append(
            f"- The task was pinned {audit.epochs} times. Code in its latest baseline counts as allowed."
        )
    facts.append(f"- SHA-256 of `{record_path(audit.name)}/{JOURNAL}`: `{audit.journal_sha256}`")
    for start in traces.starts[:_MAX_LISTED]:
        when = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(start.at))
        facts.append(f"- Sandbox started {when}: {_code(shlex.join(start.command))}")
    yield from ("## Commits and record", "\n".join(facts), "## Sources", *_sources(audit))
    if traces.starts:
        visible = sorted({path for start in traces.starts for path in start.visible})
        packages = sorted({name for start in traces.starts for name in start.packages})
        yield f"Everything that was visible inside: {', '.join(map(_code, visible))}."
        yield f"Among it, the packages of EAT's own interpreter: {', '.join(map(_code, packages)) or 'none on record'}."
    yield from ("## Hosts", *_hosts(traces), "## Trace audit", *_traces(traces), "## Overlap audit")
    if overlap:
        yield from _overlap(overlap)
    else:
        yield "No overlap audit was made: name the forbidden sources with `--forbidden` or `EAT_FORBIDDEN`."
    yield "Neither audit can show what a model remembers from its training."


def _sources(audit: Audit) -> Iterator[str]:
    states = {
        "same": "",
        "changed": ". **It has changed since**, so it excuses no overlap",
        "missing": ". **It can't be read now**, so it excuses no overlap",
    }
    lines = [
        f"- Mounted {_code(source.path)}: {_code(source.sha256)}{states[source.now]}"
        for source in audit.sources
    ]
    for reference in audit.references:
        now = f", now `{reference.sha256}`" if reference.sha256 else ""
        lines.append(f"- Given to every agent as a reference: {_code(reference.path)}{now}")
    lines += [f"- Forbidden {_code(path)}: `{sha256}`" for path, sha256 in audit.forbidden.items()]
    if not audit.sources:
        yield "No mounted source is on record."
    if lines:
        yield "\n".join(lines)
        yield f"To check a hash: `{FILE_COMMAND}`, or `{FOLDER_COMMAND}`"
