"""An agent's program that has given its answer, and may end while the next agents start."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager


class Closing:
    """The one program of a loop that is still ending, if there is one."""

    def __init__(self) -> None:
        self._task: asyncio.Task[None] | None = None

    async def begin(self, close: Callable[[], Coroutine[None, None, None]]) -> None:
        await self.wait()
        self._task = asyncio.create_task(close())
        await asyncio.sleep(0)  # a task that is cancelled before its first step would end nothing

    async def wait(self) -> None:
        """Returns when it has ended. Cancelling this hurries it."""
        if task := self._task:
            self._task = None
            await task

    @asynccontextmanager
    async def ended_afterwards(self) -> AsyncIterator[None]:
        """However the block ends, the program does not outlive it."""
        try:
            yield
        except asyncio.CancelledError:
            if self._task:
                self._task.cancel()
            raise
        finally:
            await self.wait()
