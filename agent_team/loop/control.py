"""Whether the run may go on right now: pauses, waits and the order to stop."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from agent_team.journal.events import StateChanged
from agent_team.journal.journal import Journal
from agent_team.machine.clock import Clock, Stopwatch


class Control:
    def __init__(self, journal: Journal, clock: Clock) -> None:
        self.stopping = False
        self.disk_filling = False
        """The disk goes on filling under a pause, so the commands under way have to end."""
        self.time = Stopwatch(clock.now)
        """Stands still while the run is paused."""
        self._journal = journal
        self._ended = False
        self._pauses: dict[str, str] = {}
        self._paused = ExitStack()
        self._waits: list[StateChanged] = []

    def set_paused(self, source: str, reason: str | None) -> None:
        """Each source pauses on its own; None lifts its pause."""
        if self._pauses.get(source) == reason:
            return
        self._paused.close()
        self._pauses = {key: text for key, text in {**self._pauses, source: reason}.items() if text}
        if self.paused:
            self._paused.enter_context(self.time.held())
        self._announce()

    def stop(self) -> None:
        self.stopping = True
        self._paused.close()
        self._announce()

    def end(self) -> None:
        """The run's last state is about to be written, and nothing may follow it."""
        self._ended = True

    @property
    def paused(self) -> bool:
        return bool(self._pauses) and not self.stopping

    async def passed(self) -> None:
        while self.paused:
            await asyncio.sleep(0.1)

    @contextmanager
    def waiting(self, reason: str, until: float | None) -> Iterator[None]:
        wait = StateChanged(state="waiting", reason=reason, until=until)
        self._waits.append(wait)
        self._announce()
        try:
            yield
        finally:
            self._waits.remove(wait)
            self._announce()

    async def wait(self, reason: str, until: float) -> None:
        """Wait by the wall clock, as a limit also resets while the machine sleeps."""
        with self.waiting(reason, until):
            while time.time() < until and not self.stopping:
                await asyncio.sleep(0.1)

    def _announce(self) -> None:
        if self.stopping:
            now = StateChanged(
                state="running", reason="stopping: the agents wrap up, then their work is judged"
            )
        elif self._pauses:
            now = StateChanged(state="paused", reason="; ".join(self._pauses.values()))
        else:
            now = self._waits[-1] if self._waits else StateChanged(state="running")
        last = self._journal.history.state
        if not self._ended and (now.state, now.reason, now.until) != (last.state, last.reason, last.until):
            self._journal.append(now.model_copy(update={"at": time.time()}))
