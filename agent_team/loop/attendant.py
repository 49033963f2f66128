"""The engine's side of a conversation: what an agent is told, and refused, at its tool calls."""

import asyncio
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from agent_team.agents.faults import Fault
from agent_team.agents.metering import Ticket
from agent_team.agents.prices import Usage
from agent_team.agents.protocol import ToolCall
from agent_team.errors import EatError
from agent_team.journal.events import SessionOpened
from agent_team.journal.ledger import LAST_TURN_REQUESTS
from agent_team.loop.protocols import Context
from agent_team.machine.clock import Stopwatch
from agent_team.prompts import render

_LOW = 0.2


class Attendant:
    def __init__(
        self, context: Context, ticket: Ticket, timer: Stopwatch, strays: Callable[[], list[str]] | None
    ) -> None:
        """`strays` is None for an agent of whose changes nothing is kept."""
        self._context, self.ticket, self.timer, self._strays = context, ticket, timer, strays
        self._engine = context.engine
        # A new agent finds the earlier notes in its prompt; a resumed one may have missed any of them.
        resumed = context.path in context.history.sessions
        self._notes_heard = 0 if resumed else len(self._engine.notes.all())
        self._usd_at_first = context.usd_left
        self._strays_told: set[str] = set()
        self._low_told: set[str] = set()
        self._retry = ExitStack()
        self.overdrawn = not context.history.launch.gateway and not self._engine.lab.meter.affords(ticket)
        """Without the gateway, which would refuse it: the next request does not fit the budget."""

    def opened(self, session: str) -> None:
        if self._context.history.sessions.get(self._context.path) != session:
            self._context.journal.append(SessionOpened(path=self._context.path, session=session))

    def objection(self, call: ToolCall) -> str | None:
        site, memory = self._context.site, self._engine.memory
        if not call.overwrites or not call.overwrites.startswith("/"):
            return None
        target = Path(call.overwrites).resolve()
        if target == memory.learnings:
            return (
                'Other roles write LEARNINGS.md at the same time. Add to it with `eat learn "..."` in Bash.'
            )
        if target.is_relative_to(site.repo.root) and not (
            self._strays and target.is_relative_to(site.places.memory)
        ):
            return "That file is in the user's own checkout. Work in your own, at $EAT_ROOT."
        return None

    async def news(self, call: ToolCall, done: bool) -> str:
        engine, context = self._engine, self._context
        strays: list[str] = []
        if not context.history.launch.gateway:  # then only this place can hold the next request
            await engine.control.gate()
            if done and not engine.lab.meter.affords(self.ticket):
                self.overdrawn = True
                await asyncio.sleep(2)  # the session interrupts the turn meanwhile
        with suppress(EatError, OSError):  # an agent may wreck its worktree; that shows when it ends
            engine.memory.keep()
            if done and call.may_write and self._strays:
                now = await asyncio.to_thread(self._strays)
                strays = [path for path in now if path not in self._strays_told]
                self._strays_told = set(now)
        notes = engine.notes.all()
        unheard, self._notes_heard = notes[self._notes_heard :], len(notes)
        seconds = None if context.seconds is None else max(0.0, context.seconds - self.timer.elapsed())
        tight = max(_LOW * self._usd_at_first, (2 + LAST_TURN_REQUESTS) * context.history.ledger.dearest)
        low = {"money"} if context.usd_left < tight else set()
        if seconds is not None and context.seconds and seconds < _LOW * context.seconds:
            low.add("time")
        newly_low, self._low_told = low - self._low_told, self._low_told | low
        if not (unheard or strays or newly_low):
            return ""
        return render(
            "news",
            notes=unheard,
            strays=strays,
            start=context.start,
            low=newly_low,
            usd=context.usd_left,
            seconds=seconds,
        )

    def retrying(self, fault: Fault | None) -> None:
        self._retry.close()
        if fault and fault.kind == "passing":
            known = self.ticket.fault or fault
            self._retry.enter_context(self.timer.held())
            self._retry.enter_context(self._engine.control.waiting(known.detail, known.retry_at))

    def used(self, model: str, usage: Usage) -> None:
        self._engine.lab.meter.saw_message(self.ticket, model, usage)

    def totalled(self, session: str, usd: float) -> None:
        self._engine.lab.meter.saw_total(self.ticket, session, usd)
