"""Keeps the record's backup in git's folder current during a run, and restores the record if it is deleted."""

import asyncio
import time
from contextlib import suppress
from pathlib import Path

from agent_team.errors import EatError
from agent_team.journal.durable import back_up, restore
from agent_team.journal.journal import Journal

_TICK_SECONDS = 0.5
# Removing a large record takes a while, and may take away files that were just brought back.
_REMOVAL_SECONDS = 5
# A record with very many files is looked through less often.
_MAX_SHARE_OF_TIME = 0.02
_RESTORED = (
    "{}/ was removed, and is back. If `git stash -a` took it, `git stash pop` will restore your own files, "
    "say that these exist already, and keep the stash for you to drop."
)


async def keep_record(record: Path, journal: Journal) -> None:
    """Runs until it is cancelled."""
    file = journal.file
    settled: set[str] = set()
    missed = False
    next_backup = 0.0
    while True:
        await asyncio.sleep(_TICK_SECONDS)
        with suppress(OSError, EatError):  # whatever is wrong with the disk, the next event meets it too
            file.sync()
            file.keep_reserve()
            if not file.is_shown():
                if missed:  # one tick later, so that the command which removes it can finish
                    file.repair()
                missed = not missed
            elif file.restored_at and time.monotonic() - file.restored_at < _REMOVAL_SECONDS:
                await asyncio.to_thread(restore, record)
                journal.warn(_RESTORED.format(journal.history.run.record_path))
            elif time.monotonic() >= next_backup:
                finished = {f"iter_{n}" for n, it in journal.history.iterations.items() if it.finished}
                began = time.monotonic()
                await asyncio.to_thread(back_up, record, settled)
                next_backup = began + (time.monotonic() - began) / _MAX_SHARE_OF_TIME
                settled = _settled(finished)


def _settled(finished: set[str]) -> set[str]:
    """The record's entries that no longer change. The final backup looks at these too."""
    return {"archive", *finished, *(f"memory/artifacts/{name}" for name in finished)}
