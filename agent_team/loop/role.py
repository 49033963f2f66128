"""The simplest worker: one agent, with one prompt, in its own worktree."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from agent_team.errors import EatError
from agent_team.journal.events import Candidate, Reply, RoleFinished, RoleReported, RoleResult, RoleStarted
from agent_team.loop.agent_spec import AgentSpec
from agent_team.loop.protocols import Context, Work
from agent_team.loop.role_prompts import role_prompt, role_rules
from agent_team.loop.role_result import save_result
from agent_team.loop.session import Halt, Session, open_session
from agent_team.machine.disk import is_disk_full
from agent_team.machine.files import write_whole
from agent_team.machine.git.checkout import Checkout
from agent_team.machine.gpu.devices import Gpu
from agent_team.prompts import render
from agent_team.referee.boundary import Boundary
from agent_team.task.paths import Ownership
from agent_team.units import clip
from agent_team.workspace.references import outside_worktree

_LONGEST_REPORT = 30_000


@dataclass(frozen=True)
class RoleWorker:
    """One agent and its assignment."""

    name: str
    prompt: str
    gpus: Sequence[Gpu]
    model: str | None = None
    owns: Sequence[str] = ()
    timeout: float | None = None
    origin: str = ""
    """In words, the earlier line that it continues."""
    agent: str | None = None
    branches: Mapping[str, str] = field(default_factory=dict)
    """Other commits to offer in its private clone, by branch name."""
    repairs: int = 0
    """How often it is sent back to undo changes that it may not make."""
    effort: str | None = None

    async def work(self, context: Context) -> Work:
        result = await self.run(context.inner(self.name))
        candidates = candidates_of(result, f"iter_{context.n}/{self.name}", (self.name,))
        return Work(candidates, common_failure([result]))

    async def run(self, context: Context) -> RoleResult:
        """Do the role's work at `context.path`, or go on with it, or give the result that it already has."""
        if result := context.iteration.results.get(context.path):
            return result
        context.announce(self.name)  # unless its team has been announced
        history = context.history
        checkout = await self._open_worktree(context)
        context = replace(context, start=history.working[context.path].start)
        owns = Ownership(*context.owns, self.owns)
        boundary = Boundary(checkout, context.start, context.task.rules, owns, history.calibration)
        if context.path not in history.reported:
            await self._converse(context, boundary)
        result = await save_result(context, self.name, boundary)
        await context.on_disk(lambda: write_whole(context.folder / "report.md", f"{result.reply.text}\n"))
        context.journal.append(RoleFinished(result=result))
        context.workspace.slots.release(checkout)
        return result

    async def _open_worktree(self, context: Context) -> Checkout:
        """The one that it was working in, or a fresh one."""
        slots = context.workspace.slots
        started = context.history.working.get(context.path)
        checkout = slots.claim(started.slot) if started else slots.take("role")
        if started and checkout.exists():
            return checkout
        if started:
            context.journal.warn(f"The worktree of {context.path} is gone, so that role starts over.")
        await context.engine.control.passed()
        branches = {"best": context.loop.best_commit, **context.branches, **self.branches}
        await context.on_disk(lambda: checkout.reset(context.start, branches))
        gpus = tuple(gpu.index for gpu in self.gpus)
        context.journal.append(
            RoleStarted(path=context.path, slot=checkout.slot.name, start=context.start, gpus=gpus)
        )
        return checkout

    async def _converse(self, context: Context, boundary: Boundary) -> None:
        def report(reply: Reply) -> None:
            short = reply.model_copy(update={"text": clip(reply.text, _LONGEST_REPORT)})
            context.journal.append(RoleReported(path=context.path, reply=short))

        spec = self._spec(context, boundary)
        try:
            async with open_session(context, spec) as session:
                if spec.resume:
                    prompt = render("continue", cause="restart", notes=context.engine.notes.standing())
                else:
                    prompt = self._full_prompt(context, takes_over=False)
                    page = context.journal.redact(f"{spec.rules}\n\n{prompt}\n")
                    await context.on_disk(lambda: write_whole(context.folder / "prompt.md", page))
                reply = await session.ask(prompt)
                report(await self._repaired(reply, session, boundary))
        except Halt:
            raise
        except (EatError, OSError) as error:
            if is_disk_full(error):  # the run waits for room, and then the role goes on
                raise
            if context.path not in context.history.reported:
                report(Reply(ending="crashed", detail=str(error)))

    def _spec(self, context: Context, boundary: Boundary) -> AgentSpec:
        return AgentSpec(
            name=self.name,
            checkout=boundary.checkout,
            boundary=boundary,
            gpus=self.gpus,
            model=self.model,
            effort=self.effort or context.effort,
            timeout=self._timeout(context),
            rules=role_rules(context),
            references=outside_worktree(context.reading.references),
            reminder=self.prompt,
            resume=context.history.sessions.get(context.path),
            keeps_work=True,
            agent=self.agent,
            guidance=context.active_guidance.folder if context.active_guidance else None,
            fresh_start=lambda: self._full_prompt(context, takes_over=True),
            last_turn=lambda ending: render("last_turn", ending=ending),
        )

    async def _repaired(self, reply: Reply, session: Session, boundary: Boundary) -> Reply:
        for attempt in range(1, self.repairs + 1):
            if reply.ending != "done":
                break
            forbidden_changes = await asyncio.to_thread(boundary.forbidden_changes)
            if not forbidden_changes:
                break
            prompt = render(
                "repair",
                forbidden_changes=forbidden_changes,
                start=boundary.start,
                attempt=attempt,
                most=self.repairs,
            )
            reply = await session.ask(prompt)
        return reply

    def _timeout(self, context: Context) -> float:
        return self.timeout or context.config.role_timeout

    def _full_prompt(self, context: Context, takes_over: bool) -> str:
        artifacts = context.engine.memory.artifacts / f"iter_{context.iteration.path}" / self.name
        artifacts.mkdir(parents=True, exist_ok=True)
        seconds = min(self._timeout(context), context.seconds or math.inf)
        return role_prompt(self, context, seconds, takes_over=takes_over)


Fill = Callable[[RoleWorker, Context], Awaitable[RoleResult]]
"""Has a role's work done, by whatever its `agent` names."""


def candidates_of(result: RoleResult, line: str, roles: tuple[str, ...]) -> tuple[Candidate, ...]:
    """The files that a role left, if it changed any, and the version that it measured best, if that differs."""
    candidates = []
    if result.changed:
        candidates.append(Candidate(line=line, commit=result.commit, roles=roles))
    if result.measured:
        candidates.append(Candidate(line=f"{line}/measured", commit=result.measured, roles=roles))
    return tuple(candidates)


async def side_by_side(roles: Iterable[Coroutine[None, None, RoleResult]]) -> list[RoleResult]:
    try:
        async with asyncio.TaskGroup() as group:
            running = [group.create_task(role) for role in roles]
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    return [task.result() for task in running]


def common_failure(results: Sequence[RoleResult]) -> str:
    """Why the last role crashed, if all of them did."""
    crashed = results and all(result.reply.ending == "crashed" for result in results)
    return results[-1].reply.detail if crashed else ""
