"""Both audits of one run, with the facts that its statement rests on."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Literal

from agent_team.cleanroom.audit.hashes import hash_source
from agent_team.cleanroom.audit.overlap.compare import OverlapAudit, compare
from agent_team.cleanroom.audit.overlap.files import File, file_of, parse_paths, read_files
from agent_team.cleanroom.audit.traces.room import is_under
from agent_team.cleanroom.audit.traces.scan import Finding, TraceAudit, audit_traces, require_history
from agent_team.errors import UsageError
from agent_team.home import JOURNAL
from agent_team.journal.events import Data, ReferencesGiven
from agent_team.journal.history import History
from agent_team.journal.lock import is_alive
from agent_team.machine.git.repo import SUBMODULE, SYMLINK, Entry, Repo

_BLOBS_AT_ONCE = 200


class Source(Data):
    """A source that a clean room had mounted."""

    path: str
    sha256: str
    """When it was mounted."""
    now: Literal["same", "changed", "missing"]


class GivenReference(Data):
    """A file or folder of `references:`, which every agent could read."""

    path: str
    sha256: str | None
    """At the time of the audit. None if it is part of the repository, or can't be read now."""


class Audit(Data):
    """All that the statement says."""

    clean: bool
    run_id: str
    name: str
    """What `--run` says; empty for the unnamed run."""
    running: bool
    journal_sha256: str
    epochs: int
    """How many versions of the task the run has had. The baseline is that of the latest."""
    baseline_commit: str | None
    best_commit: str | None
    changed: tuple[str, ...]
    sources: tuple[Source, ...]
    references: tuple[GivenReference, ...]
    forbidden: dict[str, str]
    """The hash of each forbidden source."""
    findings: tuple[Finding, ...]
    """Those that belong to neither audit."""
    traces: TraceAudit
    overlap: OverlapAudit | None


def audit_run(repo: Repo, forbidden_list: str | None, env: Mapping[str, str], name: str = "") -> Audit:
    history = require_history(repo.root, name)
    record = repo.root / history.run.record_path
    forbidden = [
        path.resolve() for path in parse_paths(forbidden_list or "", "The list of forbidden sources")
    ]
    traces = audit_traces(repo.root, history, env)
    sources = tuple(_sources(traces))
    references = tuple(_references(history))
    findings = [*_exposed(forbidden, traces), *_given(forbidden, references, repo.root)]
    baseline = best = overlap = None
    changed: dict[str, Entry] = {}
    if history.epoch:
        baseline = history.pinned.baseline_commit
        best = history.best_commit
        changed = {change.path: change.after for change in repo.changes(baseline, best) if change.after}
        if (branch := repo.resolve(history.run.best_ref)) not in (None, best):
            findings.append(
                Finding(
                    kind="room", detail=f"{history.run.best_branch} is at {branch}, not at the audited {best}"
                )
            )
    if forbidden:
        # A source that has changed since might now hold the very code in question.
        mounted = read_files([Path(source.path) for source in sources if source.now == "same"], forbidden)
        own = _committed(repo, repo.files(baseline) if baseline else {})
        overlap = compare(_committed(repo, changed), chain(own, mounted), read_files(forbidden, [repo.root]))
    return Audit(
        clean=traces.clean and not findings and (not overlap or overlap.clean),
        run_id=history.run.run_id,
        name=history.run.name,
        running=is_alive(record),
        journal_sha256=hash_source(record / JOURNAL),
        epochs=history.epoch,
        baseline_commit=baseline,
        best_commit=best,
        changed=tuple(changed),
        sources=sources,
        references=references,
        forbidden={str(path): hash_source(path) for path in forbidden},
        findings=tuple(findings),
        traces=traces,
        overlap=overlap,
    )


def _sources(traces: TraceAudit) -> Iterator[Source]:
    for path, sha256 in dict.fromkeys(pair for start in traces.starts for pair in start.sources.items()):
        now: Literal["same", "changed", "missing"]
        try:
            now = "same" if hash_source(Path(path)) == sha256 else "changed"
        except UsageError:
            now = "missing"
        yield Source(path=path, sha256=sha256, now=now)


def _references(history: History) -> Iterator[GivenReference]:
    for path in dict.fromkeys(path for given in history.all_of(ReferencesGiven) for path in given.paths):
        sha256 = None
        if Path(path).is_absolute():
            with suppress(UsageError):
                sha256 = hash_source(Path(path))
        yield GivenReference(path=path, sha256=sha256)


def _given(forbidden: Sequence[Path], references: Sequence[GivenReference], root: Path) -> Iterator[Finding]:
    for reference in references:
        given = root / reference.path
        for path in forbidden:
            if path.is_relative_to(given) or given.is_relative_to(path):
                yield Finding(kind="forbidden_source", detail=f"{path} was given as the reference {given}")


def _exposed(forbidden: Sequence[Path], traces: TraceAudit) -> Iterator[Finding]:
    shown = {path for start in traces.starts for path in (*start.visible, *start.sources)} - {"/", "/tmp"}
    for path in forbidden:
        if is_under(str(path), shown):
            yield Finding(kind="forbidden_source", detail=f"{path} lies in a folder that the room showed")


def _committed(repo: Repo, entries: Mapping[str, Entry]) -> Iterator[File]:
    """Files as git stores them: no filter runs, and no link is followed."""
    plain = [(path, entry.sha) for path, entry in entries.items() if entry.mode not in (SUBMODULE, SYMLINK)]
    for start in range(0, len(plain), _BLOBS_AT_ONCE):
        batch = plain[start : start + _BLOBS_AT_ONCE]
        output = repo.raw("cat-file", "--batch", stdin="".join(f"{sha}\n" for _, sha in batch).encode())
        at = 0
        for path, sha in batch:
            begin = output.index(b"\n", at) + 1
            size = output[at:begin].split()[-1]
            if not size.isdigit():
                raise UsageError(f"The repository lacks {path} ({sha}). Audit a complete clone.")
            yield file_of(path, output[begin : begin + int(size)])
            at = begin + int(size) + 1
