"""Outlasting a disk that is full for a while."""

import asyncio
import errno
import os
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import TypeVar

from agent_team.errors import EatError

T = TypeVar("T")

_LITTLE_ROOM = 2**20
_BRIEF_WAIT_SECONDS = 60
_SIGNS = (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT), "Out of diskspace", "No usable temporary")
WAITING_FOR_ROOM = "a disk is full; the run goes on when there is room"


def is_disk_full(error: BaseException, folders: Iterable[Path] = ()) -> bool:
    """Whether a lack of room explains an error. Git does not always say so, hence the look at `folders`."""
    return any(sign in str(error) for sign in _SIGNS) or any(map(has_no_room, folders))


def has_no_room(folder: Path) -> bool:
    """Whether its disk is out of bytes or of inodes."""
    with suppress(OSError):
        about = os.statvfs(folder)
        return about.f_bavail * about.f_frsize < _LITTLE_ROOM or (about.f_files > 0 and about.f_favail == 0)
    return False


async def wait_briefly_for_room(folders: Sequence[Path]) -> None:
    """Wait while one of their disks is full, for a minute at most: the caller itself may have filled it."""
    deadline = time.monotonic() + _BRIEF_WAIT_SECONDS
    while any(map(has_no_room, folders)) and time.monotonic() < deadline:
        await asyncio.sleep(0.1)


async def when_there_is_room(
    action: Callable[[], T], folders: Iterable[Path], waiting: Callable[[str], AbstractContextManager[object]]
) -> T:
    """Run `action` in a thread, again and again while it fails for a full disk. It must be safe to repeat."""
    folders = list(folders)
    try:
        return await asyncio.to_thread(action)
    except (EatError, OSError) as error:
        if not is_disk_full(error, folders):
            return await asyncio.to_thread(action)  # the disk may have been full until a moment ago
    with waiting(WAITING_FOR_ROOM):
        while True:
            await asyncio.sleep(1)
            try:
                return await asyncio.to_thread(action)
            except (EatError, OSError) as error:
                if not is_disk_full(error, folders):
                    raise
