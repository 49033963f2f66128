"""One agent at work: its conversation, carried through limits, faults and restarts."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace

from agent_team.agents.program import MAX_OUTPUT
from agent_team.agents.protocol import Agent, Setup
from agent_team.agents.transcript import read_entries
from agent_team.errors import EatError
from agent_team.gateway.faults import Fault
from agent_team.journal.events import Ending, Reply
from agent_team.journal.ledger import LAST_TURN_REQUESTS
from agent_team.loop.agent_api import AgentApi
from agent_team.loop.agent_hooks import AgentHooks
from agent_team.loop.agent_setup import build_setup, cache_needs
from agent_team.loop.agent_spec import AgentSpec
from agent_team.loop.protocols import Context
from agent_team.machine.clock import Stopwatch
from agent_team.machine.files import remove, walk
from agent_team.machine.sockets import serving
from agent_team.prompts import render
from agent_team.units import show_duration

_LAST_TURN_SECONDS = 180
_INTERRUPT_SECONDS = 10
_LONGEST_BACKOFF = 300
_MAX_RESTARTS = 2
_MAX_REFUSALS = 2
_PROGRESS = 2


class Halt(EatError):
    """No agent can go on until the user has fixed something."""


@asynccontextmanager
async def open_session(context: Context, spec: AgentSpec, *, wait: bool = True) -> AsyncIterator["Session"]:
    """The agent's program ends with the block. Without `wait`, it is left to `context.closing`."""
    engine = context.engine
    try:
        profile = engine.registry.profile(spec.agent)
    except EatError as error:  # the team was chosen when this agent could run
        raise Halt(f"{error} Then run `eat resume`.") from None
    agent = await engine.registry.agent(profile)
    before = max((entry.elapsed for entry in read_entries(context.folder)), default=0.0)
    timer = Stopwatch(engine.control.time.elapsed, before)
    socket = context.workspace.places.sockets / f"{spec.checkout.slot.name}.sock"
    async with AsyncExitStack() as stack:
        token = stack.enter_context(engine.evaluator.meter.token(context.path, context.scopes, agent=True))
        token.on_loss = timer.credit
        token.cache = cache_needs(context, spec)
        api = AgentApi(context, spec.boundary, spec.gpus, timer)
        stack.push_async_callback(api.close)
        await stack.enter_async_context(serving(socket, api.answer))
        hooks = AgentHooks(context, spec, profile, token, timer)
        setup = await build_setup(context, spec, hooks, socket)
        session = Session(context, spec, agent, setup, hooks)
        try:
            yield session
        except BaseException:
            await session.conversation.close(hurry=True)
            raise

        async def close() -> None:
            await session.conversation.close()
            await context.on_disk(setup.transcript.flush)

        if wait:
            await close()
        else:
            await context.closing.begin(close)


class Session:
    """Asks one agent, and decides what follows when a turn fails or is cut short."""

    def __init__(
        self, context: Context, spec: AgentSpec, agent: Agent, setup: Setup, hooks: AgentHooks
    ) -> None:
        self._context = context
        self._spec = spec
        self._agent = agent
        self._setup = setup
        self._hooks = hooks
        self._engine = context.engine
        self._meter = context.engine.evaluator.meter
        self._token = hooks.token
        self._timer = hooks.timer
        self._said = ""
        self.conversation = agent.conversation(setup)

    async def ask(self, prompt: str) -> Reply:
        """Get the agent's answer, however many waits and restarts that takes."""
        waits = restarts = 0
        if self._token.refusal:
            return self._declined(self._token.refusal)
        while not (ending := await self._next_limit()):
            answered_before = self._token.answered
            fault, cut = await self._turn(prompt, self._cause_to_cut)
            if not fault and not cut:
                return self._reply("done")
            answers = self._token.answered - answered_before
            if answers:
                waits = 0
            if answers > _PROGRESS:  # it made progress, so this counts as a new fault
                restarts = 0
            if answers or cut != "lower_limit":  # or else the model has not seen the prompt yet
                prompt = render("continue", cause=cut, notes="")
            if cut in ("flood", "disk"):
                await self._end_writers()
                fault = Fault("crash", "it printed without end") if cut == "flood" else None
            if not fault:
                continue
            if fault.kind == "refusal":
                return self._declined(fault)
            if fault.kind == "budget":
                return await self._wrap_up("budget")
            if fault.kind == "fatal":
                raise Halt(fault.detail)
            if fault.kind == "transient":
                waits += 1
                await self._wait_out(fault, waits)
                continue
            restarts += 1
            if restarts > _MAX_RESTARTS:
                return self._reply("crashed", fault.detail)
            # The last try is a new conversation: the fault may lie in the old one's history.
            if fault.kind == "lost" or restarts == _MAX_RESTARTS or not self._hooks.session:
                await self.conversation.close()
                self.conversation = self._agent.conversation(replace(self._setup, resume=None))
                prompt = self._spec.fresh_start()
        return await self._wrap_up(ending)

    def _declined(self, refusal: Fault) -> Reply:
        """The model's refusal ends the agent's work. Asking again, or in other words, is not for the harness to do."""
        self._meter.saw_refusal(self._token, refusal)
        what = f"The model refused to go on with {self._context.path} ({refusal.detail})."
        self._context.journal.warn(f"{what} EAT does not retry a refusal.")
        if self._meter.refusals >= _MAX_REFUSALS:
            raise Halt(
                f"{what} It has refused before, so the run stops. Review the task, then run `eat resume`."
            )
        return self._reply("crashed", what)

    async def _next_limit(self) -> Ending | None:
        await self._engine.control.passed()
        return self._limit_reached()

    def _limit_reached(self) -> Ending | None:
        if self._engine.control.stopping:
            return "stopped"
        seconds = (
            self._spec.seconds(self._context) if self._engine.enforce_timeouts else self._context.seconds
        )
        if seconds is not None and self._timer.elapsed() > seconds:
            return "timeout"
        if self._hooks.stuck:
            return "stuck"
        return "budget" if self._overdrawn() else None

    def _overdrawn(self) -> bool:
        """For an agent without the gateway: whether its next request would not fit the budget."""
        meter = self._setup.meter
        return self._hooks.overdrawn or bool(meter and meter.stop == "budget")

    def _cause_to_cut(self) -> str | None:
        return self._limit_reached() or ("disk" if self._engine.control.disk_filling else None)

    async def _wait_out(self, fault: Fault, attempt: int) -> None:
        until = max(fault.retry_at or 0, time.time() + min(2 ** min(attempt, 10), _LONGEST_BACKOFF))
        with self._timer.held():
            await self._engine.control.wait(fault.detail, until)

    async def _wrap_up(self, ending: Ending) -> Reply:
        prompt = self._spec.last_turn(ending)
        self._token.last_requests = LAST_TURN_REQUESTS
        self._hooks.overdrawn = False
        if self._setup.meter:
            self._setup.meter.stop = None
        deadline = self._timer.elapsed() + _LAST_TURN_SECONDS

        def over() -> str | None:
            return "timeout" if self._overdrawn() or self._timer.elapsed() > deadline else None

        has_worked = self._context.history.ledger.spent(self._context.path) or self._token.answered
        for attempt in range(1, 4):
            if not (prompt and has_worked and self._meter.affords(self._token)):
                break
            fault, cut = await self._turn(prompt, over)
            if cut == "lower_limit":
                continue
            if fault and fault.kind == "refusal":
                return self._declined(fault)
            if not fault or fault.kind != "transient":
                break
            await self._wait_out(fault, attempt)
        limit = f"its {show_duration(self._spec.seconds(self._context))} were up"
        details = {
            "timeout": limit,
            "budget": "its share of the budget was spent",
            "stuck": "it went on repeating the same call",
        }
        return self._reply(ending, details.get(ending, "the run was stopped"))

    async def _turn(self, prompt: str, limit: Callable[[], str | None]) -> tuple[Fault | None, str | None]:
        """One turn. Returns the fault that ended it, or else why it was cut short."""
        meter = self._setup.meter

        def cause() -> str | None:
            if self._token.refusal:
                return "refusal"
            return limit() or (meter.stop if meter else None)

        self._token.fault = None
        with self._hooks.turn():
            fault, cut = await self._watch(prompt, cause)
        if meter and meter.stop == "lower_limit":  # the program takes a new limit only as it starts
            await self.conversation.close()
            meter.stop = None
        return (self._token.refusal, None) if self._token.refusal else (fault, cut)

    async def _watch(self, prompt: str, limit: Callable[[], str | None]) -> tuple[Fault | None, str | None]:
        saying = asyncio.create_task(self.conversation.say(prompt))
        cut: str | None = None
        try:
            while not cut and not (await asyncio.wait([saying], timeout=0.2))[0]:
                self._hooks.count_time()
                cut = limit() or ("flood" if self._hooks.flooding or self._flooded() else None)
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
                return None, cut
        finally:
            saying.cancel()
        turn = saying.result()
        self._said = turn.text or self._said
        # The gateway saw the API's own answer, of which the program passes on only a part; a command, maybe none.
        failed = turn.fault or not self._hooks.profile.plugin.reports_api_faults
        return (self._token.fault or turn.fault) if failed and not cut else None, cut

    def _flooded(self) -> bool:
        with suppress(OSError):
            outputs = (
                entry
                for path, entry in walk(self._spec.checkout.scratch / "agent")
                if path.endswith(".output")
            )
            return any(entry.stat(follow_symlinks=False).st_size > MAX_OUTPUT for entry in outputs)
        return False

    async def _end_writers(self) -> None:
        await self.conversation.close(hurry=True)
        self._hooks.flooding = False
        for entry in list((self._spec.checkout.scratch / "agent").iterdir()):
            remove(entry)

    def _reply(self, ending: Ending, detail: str = "") -> Reply:
        return Reply(ending=ending, text=self._said, detail=detail, seconds=self._timer.elapsed())
