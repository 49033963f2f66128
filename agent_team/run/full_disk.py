"""Resuming a run by itself when a full disk has ended one of its steps."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import TypeVar

from agent_team.errors import EatError
from agent_team.loop.control import Control
from agent_team.loop.session import Halt
from agent_team.machine.disk import WAITING_FOR_ROOM, has_no_room, is_disk_full

T = TypeVar("T")

_PAUSES = (0.1, 1, 2, 4, 8, 15, 30, 60, 120, 300)
"""Seconds before each new try. When they are used up, there is room and it does not help, so the run stops."""
_RECOVERED_SECONDS = 600
"""A try that lasts this long has got past its trouble, so the pauses begin anew."""


async def outlasting_full_disk(
    steps: Callable[[], Awaitable[T]], folders: Sequence[Path], control: Control
) -> T:
    """Run journalled steps. After a full disk, wait for room and replay them, as `eat resume` would."""
    pauses = iter(_PAUSES)
    while True:
        began = time.monotonic()
        try:
            return await steps()
        except Halt:
            raise
        except (EatError, OSError) as error:
            if time.monotonic() - began > _RECOVERED_SECONDS:
                pauses = iter(_PAUSES)
            pause = next(pauses, None)
            if pause is None or not is_disk_full(error, folders):
                raise
            with control.waiting(WAITING_FOR_ROOM, None):
                until = time.monotonic() + pause
                while time.monotonic() < until or any(map(has_no_room, folders)):
                    if control.stopping:
                        raise
                    await asyncio.sleep(0.1)
