"""Follows a run's journal from outside the harness, and keeps the details that `History` leaves out."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from agent_team.errors import EatError, UsageError
from agent_team.home import JOURNAL, NAMED_RUNS, RECORD, name_of_record
from agent_team.journal import events as e
from agent_team.journal.durable import journal_file
from agent_team.journal.history import History
from agent_team.journal.journal import parse_lines
from agent_team.journal.lock import is_alive
from agent_team.machine.git.repo import Repo
from agent_team.report.curve import Point, point_after
from agent_team.report.status import Status, status_of
from agent_team.units import digits_for, some


@dataclass
class ModelUse:
    requests: Counter[str] = field(default_factory=Counter)
    """By model."""
    tokens: Counter[str] = field(default_factory=Counter)

    @property
    def model(self) -> str | None:
        return self.requests.most_common(1)[0][0] if self.requests else None


class Run:
    """One run's record, read as far as it has been written."""

    def __init__(self, record: Path) -> None:
        self.record = record
        self._start_over(b"")

    def _start_over(self, first_line: bytes) -> None:
        self._first_line = first_line
        self._offset = 0
        self._lines = 0
        self.history = History()
        self.alive = False
        self.curve: list[Point] = []
        self.results: dict[str, e.RoleResult] = {}
        self.use: defaultdict[str, ModelUse] = defaultdict(ModelUse)
        self.default_agents: dict[str, str] = {}
        """For each path, the run's default agent at that time. A later launch may choose another."""
        self.leases: list[e.Leased] = []
        self.latest = 0.0
        """The time of the newest event."""

    def follow(self) -> Iterator[e.AnyEvent]:
        """The events that are new since the last call. Each is applied just before it is given."""
        alive = is_alive(self.record)
        content = b""
        with suppress(FileNotFoundError), journal_file(self.record).open("rb") as file:
            first_line = file.readline()
            if first_line != self._first_line or os.fstat(file.fileno()).st_size < self._offset:
                self._start_over(first_line)  # `eat run --new` has put another run here
            file.seek(self._offset)
            content = file.read()
        # Checked before and after reading, so that a run that starts or ends meanwhile does not look interrupted.
        self.alive = alive or is_alive(self.record)
        events, length = parse_lines(content, self.record / JOURNAL, self._lines + 1)
        self._offset = self._offset + length
        self._lines = self._lines + len(events)
        for event in events:
            self._apply(event)
            yield event

    def catch_up(self) -> "Run":
        for _ in self.follow():
            pass
        return self

    def status(self, *, with_heldout: bool = True) -> Status:
        return status_of(self.history, alive=self.alive, with_heldout=with_heldout)

    def folder(self, path: str) -> Path:
        return self.record / f"iter_{path}"

    def repo(self) -> Repo | None:
        """None for a record that was copied out of its repository."""
        with suppress(EatError):
            return Repo.find(self.record)
        return None

    @property
    def digits(self) -> int:
        """How many digits it takes for each promotion to show in the score."""
        return digits_for(point.best_score for point in self.curve if point.epoch == self.history.epoch)

    @property
    def solved(self) -> list[Point]:
        """The curve without the points at which there was no valid solution yet, since those can't be plotted."""
        return [point for point in self.curve if self.history.counts(point.best_score)]

    @property
    def strategy(self) -> str:
        settings = self.history.launch.settings
        return "fixed team" if settings.team else settings.strategy

    @property
    def name(self) -> str:
        return f"{self.strategy} {self.history.run.name or self.history.run.run_id}"

    def _apply(self, event: e.AnyEvent) -> None:
        match event:
            case e.RequestOpened():
                self.use[event.path].requests[event.model] += 1
            case e.RequestClosed() if opened := self.history.ledger.open.get(event.id):
                self.use[opened.path].tokens.update(event.tokens)
            case e.RoleFinished(result=result):
                self.results[result.path] = result
            case e.SessionOpened():
                self.default_agents[event.path] = self.history.launch.settings.agent.partition(",")[0]
            case e.Launched():
                self.leases.clear()
            case e.Leased(held=True):
                self.leases.append(event)
            case e.Leased():
                self.leases = [
                    x for x in self.leases if (x.path, x.node, x.gpus) != (event.path, event.node, event.gpus)
                ]
        self.history.apply(event)
        self.latest = event.at
        if point := point_after(event, self.history):
            self.curve.append(point)


def archived(record: Path) -> list[Path]:
    """The records that `--new` has moved aside, the oldest first."""
    journals = sorted((record / "archive").glob(f"*/{JOURNAL}"), key=lambda journal: journal.stat().st_mtime)
    return [journal.parent for journal in journals]


def find_record(name: str, here: Path | None) -> Path:
    """What a user means by a repository, a record, a journal, or the id of a run in the record `here`."""
    path = Path(name).expanduser()
    places = [path / RECORD, path, *([path.parent] if path.name == JOURNAL else [])]
    known = {record.name: record for record in archived(here)} if here else {}
    if here and "/" not in name:
        top = here.parents[1] if name_of_record(here) else here
        places.append(top / NAMED_RUNS / name)
    if found := next((place for place in places if journal_file(place).is_file()), known.get(name)):
        return found.resolve()
    if here and (history := Run(here).catch_up().history).launches and history.run.run_id == name:
        return here
    choices = f" Archived here: {some(known, 20)}." if known else ""
    raise UsageError(
        f"There is no run at {name!r}. Name a repository, a folder with {JOURNAL}, or a run's name or id.{choices}"
    )


def open_run(record: Path) -> Run:
    run = Run(record).catch_up()
    if not run.history.launches:
        raise EatError(f"There is no run in {record}. Start one with `eat run --budget DOLLARS`.")
    return run
