"""The journal file: reading it, appending to it, and the lock that says a run is alive."""

import fcntl
import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from agent_team.errors import EatError
from agent_team.journal.events import FORMAT, AnyEvent, Warned
from agent_team.journal.history import History
from agent_team.machine.room import this_room

NAME = "journal.jsonl"
_LOCK = "lock"
_PROSE = frozenset({"text", "detail", "reason", "failure", "reflection", "slowest", "failing"})


@cache
def _adapter() -> TypeAdapter[AnyEvent]:
    return TypeAdapter(AnyEvent)


def _parse(file: Path) -> tuple[list[AnyEvent], int]:
    """The events, and how many bytes they take. A last line that a crash tore is left out."""
    return parse_lines(file.read_bytes() if file.exists() else b"", file)


def parse_lines(content: bytes, file: Path, first: int = 1) -> tuple[list[AnyEvent], int]:
    """The same for the part of `file` that begins with line number `first`."""
    *lines, _unfinished = content.split(b"\n")
    events, length = [], 0
    for number, line in enumerate(lines, first):
        try:
            data = json.loads(line)
            if number == 1 and isinstance(data, dict) and data.get("format", FORMAT) > FORMAT:
                raise EatError(
                    f"{file} has format {data['format']}, and this EAT reads up to {FORMAT}. Upgrade EAT."
                )
            events.append(_adapter().validate_python(data))
        except (ValueError, TypeError) as error:
            if number == first + len(lines) - 1 and not isinstance(error, ValidationError):
                break
            raise EatError(
                f"{file}, line {number}, is damaged or from a newer EAT. "
                "Restore the line, upgrade EAT, or start over with `eat run --new`."
            ) from None
        length += len(line) + 1
    return events, length


def read_events(record: Path) -> list[AnyEvent]:
    return _parse(record / NAME)[0]


def read_history(record: Path) -> History:
    return History.of(read_events(record))


def _redacted(value: object, redact: Callable[[str], str], prose: bool = False) -> object:
    """Only prose is redacted: a secret may be an everyday word, and names and paths have to stay as they are."""
    if isinstance(value, dict):
        return {key: _redacted(item, redact, key in _PROSE) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_redacted(item, redact, prose) for item in value]
    return redact(value) if prose and isinstance(value, str) else value


class Journal:
    """The writing end. Only the holder of the record's lock makes one."""

    def __init__(self, record: Path, redact: Callable[[str], str] = str) -> None:
        self.redact = redact
        self.listeners: list[Callable[[AnyEvent], None]] = []
        self._warned: set[str] = set()
        events, self._length = _parse(record / NAME)
        self.history = History.of(events)
        self._fd = os.open(record / NAME, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
        os.ftruncate(self._fd, self._length)
        folder = os.open(record, os.O_RDONLY)
        os.fsync(folder)
        os.close(folder)
        for closing in self.history.ledger.unsettled():
            self.append(closing)

    def append(self, event: AnyEvent) -> None:
        """Once this returns, the event survives a power cut."""
        data = _redacted(event.model_dump(), self.redact)
        line = json.dumps(data, separators=(",", ":"), allow_nan=False).encode() + b"\n"
        try:
            written = 0
            while written < len(line):
                written += os.write(self._fd, line[written:])
            os.fsync(self._fd)
        except OSError as error:
            os.ftruncate(self._fd, self._length)
            raise EatError(f"Cannot write the journal: {error}. Mend that, then `eat resume`.") from None
        self._length += len(line)
        stored = _adapter().validate_python(data)  # so that the live state equals a replay's
        self.history.apply(stored)
        for listener in self.listeners:
            listener(stored)

    def warn(self, text: str) -> None:
        """Journal a warning, once for each launch."""
        if text not in self._warned:
            self._warned.add(text)
            self.append(Warned(text=text))

    def close(self) -> None:
        os.close(self._fd)


def make_record(record: Path) -> None:
    record.mkdir(parents=True, exist_ok=True)
    (record / ".gitignore").write_bytes(b"*\n")


def require_idle(record: Path) -> None:
    if is_alive(record):
        raise _busy(record)


def lock_holder(record: Path) -> str:
    """Who owns the record, in words; empty if nobody does."""
    return (record / _LOCK).read_text(errors="replace").strip() if is_alive(record) else ""


def _busy(record: Path) -> EatError:
    holder = lock_holder(record)
    return EatError(
        f"A run is already going in this repository ({holder}). See `eat status`, or end it with `eat stop`."
    )


@contextmanager
def locked(record: Path) -> Iterator[None]:
    """Own the record. The kernel drops the lock when the process dies, however it dies."""
    make_record(record)
    with (record / _LOCK).open("a+") as file:
        # `is_alive` holds the lock for an instant, so one refusal proves nothing.
        for _ in range(10):
            if _try_lock(file.fileno(), fcntl.LOCK_EX):
                break
            time.sleep(0.02)
        else:
            raise _busy(record)
        file.truncate(0)
        since = time.strftime("%Y-%m-%d %H:%M")
        # A room numbers its processes apart, so its pid would name a stranger outside.
        who = f"the clean room {room.sockets}" if (room := this_room()) else f"pid {os.getpid()}"
        print(f"{who} on {os.uname().nodename}, since {since}", file=file, flush=True)
        yield


def is_alive(record: Path) -> bool:
    try:
        with (record / _LOCK).open() as file:
            return not _try_lock(file.fileno(), fcntl.LOCK_SH)
    except FileNotFoundError:
        return False


def _try_lock(fd: int, kind: int) -> bool:
    try:
        fcntl.flock(fd, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
