"""The checkouts of one launch: handing them out, and cleaning the idle ones ahead of their next use."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress

from agent_team.errors import EatError
from agent_team.machine.git.checkout import Checkout
from agent_team.machine.process.commands import happened

_HEAD_START_SECONDS = 0.06
"""So that the agent's own start does not have to share the harness with the preparing."""


class Slots:
    """Hands out checkouts by kind, reusing folders so that a reset only rewrites what changed."""

    def __init__(self, make: Callable[[str], Checkout]) -> None:
        self._make = make
        self._taken: set[str] = set()
        self._released: dict[str, Checkout] = {}

    def take(self, kind: str) -> Checkout:
        names = (f"{kind}-{n}" for n in range(1, len(self._taken) + 2))
        return self.claim(next(name for name in names if name not in self._taken))

    def claim(self, name: str) -> Checkout:
        self._taken.add(name)
        return self._released.pop(name, None) or self._make(name)

    def release(self, checkout: Checkout) -> None:
        self._taken.discard(checkout.slot.name)
        self._released[checkout.slot.name] = checkout

    @asynccontextmanager
    async def preparing(self, commit: str, kinds: Sequence[str]) -> AsyncIterator[None]:
        """While the block runs, prepare the released checkouts of these kinds at `commit`, one after another.

        The block's end waits for the one under way, so that nothing of this runs beside what follows.
        """
        names = [name for kind in kinds for name in sorted(self._released) if name.startswith(f"{kind}-")]
        ended = asyncio.Event()
        working = asyncio.create_task(self._prepare(commit, names, ended))
        try:
            yield
            ended.set()
            await working
        finally:
            working.cancel()

    async def _prepare(self, commit: str, names: Sequence[str], ended: asyncio.Event) -> None:
        await happened(ended, within=_HEAD_START_SECONDS)
        for name in names:
            if ended.is_set():
                return
            if name in self._released and not self._released[name].prepared_at:
                checkout = self.claim(name)
                with suppress(EatError, OSError):  # its next reset meets the same fault, and reports it
                    await asyncio.to_thread(checkout.prepare, commit)
                self.release(checkout)  # not if cancelled, as the thread may still be at work
