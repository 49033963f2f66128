"""The record's lock, which says that a run is alive."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from agent_team.errors import EatError
from agent_team.machine.room import this_room

_LOCK = "lock"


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
