"""One agent at work: its conversation, carried through limits, faults and restarts."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, replace

from agent_team.agents.metering import Ticket
from agent_team.agents.protocol import Setup, Turn
from agent_team.agents.transcript import Transcript, read_entries
from agent_team.errors import EatError
from agent_team.journal.events import Ending, Reply
from agent_team.journal.ledger import LAST_TURN_REQUESTS
from agent_team.loop.attendant import Attendant
from agent_team.loop.desk import Desk
from agent_team.loop.protocols import Context
from agent_team.machine.checkout import Checkout
from agent_team.machine.clock import Stopwatch
from agent_team.machine.files import remove, walk
from agent_team.machine.gpus import Gpu, showing_only
from agent_team.machine.sockets import serving
from agent_team.prompts import render
from agent_team.referee.boundary import Boundary
from agent_team.task.site import Access
from agent_team.units import show_duration

_LAST_TURN_SECONDS = 180
_INTERRUPT_SECONDS = 10
_LONGEST_BACKOFF = 300
_MOST_RESTARTS = 2
_MOST_TOOL_OUTPUT = 256 * 2**20


class Halt(EatError):
    """No agent can go on until the user has mended something."""


@dataclass(frozen=True)
class Seat:
    """Who sits where, and with what."""

    name: str
    checkout: Checkout
    boundary: Boundary
    gpus: Sequence[Gpu]
    model: str | None
    resume: str | None
    keeps_work: bool
    fresh_start: Callable[[], str]
    """The prompt for a new conversation, if this one can't go on."""
    last_turn: Callable[[Ending], str | None]


@asynccontextmanager
async def seated(context: Context, seat: Seat) -> AsyncIterator["Session"]:
    engine, site = context.engine, context.site
    before = max((entry.elapsed for entry in read_entries(context.folder)), default=0.0)
    timer = Stopwatch(engine.control.time.elapsed, before)
    socket = site.places.sockets / f"{seat.checkout.slot.name}.sock"
    async with AsyncExitStack() as stack:
        ticket = stack.enter_context(engine.lab.meter.ticket(context.path, context.shares, agent=True))
        desk = Desk(context, seat.boundary, seat.gpus, timer, may_learn=seat.keeps_work)
        stack.push_async_callback(desk.close)
        await stack.enter_async_context(serving(socket, desk.answer))
        attendant = Attendant(context, ticket, timer, seat.boundary.strays if seat.keeps_work else None)
        setup = Setup(
            checkout=seat.checkout,
            env=await _environment(context, seat, ticket) | {"EAT_SOCKET": str(socket)},
            access=Access(
                writable=[site.places.memory] if seat.keeps_work else [],
                readable=[site.places.record, socket],
            ),
            model=seat.model,
            resume=seat.resume,
            self_metered_usd=None if context.history.launch.gateway else context.usd_left,
            transcript=Transcript(context.folder, context.journal.redact, timer.elapsed),
            listener=attendant,
        )
        session = Session(context, seat, setup, attendant)
        try:
            yield session
        except BaseException:
            await session.conversation.close(hurry=True)
            raise
        await session.conversation.close()


async def _environment(context: Context, seat: Seat, ticket: Ticket) -> dict[str, str]:
    site, config = context.site, context.site.task.config
    env = showing_only(seat.gpus, await site.environment(seat.checkout, context.path, seat.name))
    if config.eval_cost:  # so that a paid eval starts only through `eat eval`, which books it
        env = {
            name: value for name, value in env.items() if name not in config.eval_env or "ANTHROPIC" in name
        }
    if context.history.launch.gateway:
        env |= context.engine.lab.gateway.variables(ticket, env)
    if not seat.keeps_work:
        env["EAT_MEMORY"] = str(context.engine.memory.copy_to(seat.checkout.scratch / "memory"))
    return env


class Session:
    def __init__(self, context: Context, seat: Seat, setup: Setup, attendant: Attendant) -> None:
        self._context, self._seat, self._setup, self._attendant = context, seat, setup, attendant
        self._engine, self._ticket, self._timer = context.engine, attendant.ticket, attendant.timer
        self._said = ""
        self.conversation = self._engine.agent.conversation(setup)

    async def ask(self, prompt: str) -> Reply:
        """Get the agent's answer, however many waits and restarts that takes."""
        ledger, path = self._context.history.ledger, self._context.path
        waits = restarts = 0
        await self._engine.control.gate()
        while not (ending := self._limit_reached()):
            spent = ledger.spent(path)
            turn, cut = await self._turn(prompt, self._limit_reached)
            fault = (self._ticket.fault or turn.fault) if turn.fault else None
            if not fault and not cut:
                return self._reply("done")
            if ledger.spent(path) - spent > 2 * ledger.dearest:  # it got somewhere: this is a new trouble
                waits = restarts = 0
            prompt = render("continue", cause="flood" if cut == "flood" else "fault")
            if cut == "flood":
                await self._drop_flood()
            elif cut or not fault:
                continue
            elif fault.kind == "budget":
                ending = "budget"
                break
            elif fault.kind == "fatal":
                raise Halt(fault.detail)
            elif fault.kind == "passing":
                waits += 1
                until = max(fault.retry_at or 0, time.time() + min(2 ** min(waits, 10), _LONGEST_BACKOFF))
                with self._timer.held():
                    await self._engine.control.wait(fault.detail, until)
                continue
            restarts += 1
            if restarts > _MOST_RESTARTS:
                return self._reply("crashed", fault.detail if fault and not cut else "it printed without end")
            if fault and not cut and (fault.kind == "lost" or path not in self._context.history.sessions):
                await self.conversation.close()
                self.conversation = self._engine.agent.conversation(replace(self._setup, resume=None))
                prompt = self._seat.fresh_start()
        return await self._wrap_up(ending)

    def _limit_reached(self) -> Ending | None:
        seconds = self._context.seconds
        if self._engine.control.stopping:
            return "stopped"
        if self._engine.enforce_timeouts and seconds is not None and self._timer.elapsed() > seconds:
            return "timeout"
        return "budget" if self._attendant.overdrawn else None

    async def _wrap_up(self, ending: Ending) -> Reply:
        prompt = self._seat.last_turn(ending)
        self._ticket.last_requests = LAST_TURN_REQUESTS
        has_worked = self._context.history.ledger.spent(self._context.path) or self._said
        if prompt and has_worked and self._engine.lab.meter.affords(self._ticket):
            deadline = self._timer.elapsed() + _LAST_TURN_SECONDS
            self._attendant.overdrawn = False
            await self._turn(
                prompt,
                lambda: "timeout" if self._attendant.overdrawn or self._timer.elapsed() > deadline else None,
            )
        limit = f"its {show_duration(self._context.seconds or 0)} were up"
        details = {"timeout": limit, "budget": "its share of the budget was spent"}
        return self._reply(ending, details.get(ending, "the run was stopped"))

    async def _turn(self, prompt: str, limit: Callable[[], Ending | None]) -> tuple[Turn, str | None]:
        """One turn, and why it was cut short if it was."""
        self._ticket.fault = None
        saying = asyncio.create_task(self.conversation.say(prompt))
        cut: str | None = None
        try:
            while not cut and not (await asyncio.wait([saying], timeout=0.2))[0]:
                cut = limit() or ("flood" if self._flooded() else None)
            if cut:
                with suppress(TimeoutError):
                    async with asyncio.timeout(_INTERRUPT_SECONDS):
                        while not saying.done():  # again and again: the program may still be starting
                            await self.conversation.interrupt()
                            await asyncio.wait([saying], timeout=0.5)
            if not saying.done():
                saying.cancel()
                await asyncio.wait([saying])
                await self.conversation.close()
                return Turn(""), cut
        finally:
            saying.cancel()
        turn = saying.result()
        self._said = turn.text or self._said
        return turn, cut

    def _flooded(self) -> bool:
        with suppress(OSError):
            outputs = (
                entry
                for path, entry in walk(self._seat.checkout.scratch / "agent")
                if path.endswith(".output")
            )
            return any(entry.stat(follow_symlinks=False).st_size > _MOST_TOOL_OUTPUT for entry in outputs)
        return False

    async def _drop_flood(self) -> None:
        await self.conversation.close(hurry=True)
        for entry in list((self._seat.checkout.scratch / "agent").iterdir()):
            remove(entry)

    def _reply(self, ending: Ending, detail: str = "") -> Reply:
        return Reply(ending=ending, text=self._said, detail=detail, seconds=self._timer.elapsed())
