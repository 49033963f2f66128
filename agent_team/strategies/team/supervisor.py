"""The strategy in which a supervisor reads the evidence and designs the next team."""

import asyncio
from dataclasses import dataclass, replace

from agent_team.journal.events import Ending
from agent_team.loop.loop import out_of_money
from agent_team.loop.protocols import Context, NoWorker, Worker
from agent_team.loop.session import Seat, seated
from agent_team.machine.files import append, read_text, write_whole
from agent_team.prompts import render
from agent_team.referee.boundary import Boundary
from agent_team.strategies.team.config import Allowed, ConfigFault, TeamConfig, parse_team_config
from agent_team.strategies.team.evidence import gather, role_records
from agent_team.strategies.team.team import TeamOptions, choose_team, chosen_team
from agent_team.task.paths import Ownership

NAME = "supervisor"
MOST_CORRECTIONS = 5
_PART_OF_SHARE = 1 / 3
_MIN_REQUESTS = 6


@dataclass(frozen=True)
class Supervisor:
    allowed: Allowed
    options: TeamOptions
    model: str | None
    refresh_usd: float | None
    adopt_session: str | None

    async def next(self, context: Context) -> Worker | None:
        if team := chosen_team(context, self.options):
            return team
        own = context.inner(NAME, _PART_OF_SHARE * context.shares[-1].usd, _MIN_REQUESTS)
        config = await self._consult(replace(own, seconds=context.site.task.config.role_timeout), context)
        return choose_team(context, config, self.options) if config else None

    async def _consult(self, context: Context, iteration: Context) -> TeamConfig | None:
        history, site = context.history, context.site
        allowed = replace(self.allowed, lines=frozenset(history.lines))
        # Always the same folder: Claude Code files a conversation under the folder that it ran in.
        checkout = site.slots.claim(NAME)
        lines = {j.candidate.line.replace("/", "-"): j.candidate.commit for j in gather(history).lines}
        await asyncio.to_thread(checkout.reset, context.start, {"best": history.best_commit, **lines})
        write_whole(
            site.places.record / "ROLES.md", render("role_records", roles=role_records(history)) + "\n"
        )
        resume = self._conversation(context)
        seat = Seat(
            name=NAME,
            checkout=checkout,
            boundary=Boundary(
                checkout, context.start, site.task.rules, Ownership(()), history.calibration.products
            ),
            gpus=site.gpus,
            model=self.model,
            resume=resume,
            keeps_work=False,
            fresh_start=lambda: self.briefing(iteration, knows_job=False),
            last_turn=_last_turn,
        )
        async with seated(context, seat) as session:
            prompt = self.briefing(iteration, knows_job=resume is not None and resume != self.adopt_session)
            write_whole(context.folder / "prompt.md", context.journal.redact(f"{prompt}\n"))
            for _ in range(1 + MOST_CORRECTIONS):
                reply = await session.ask(prompt)
                append(context.folder / "report.md", context.journal.redact(f"{reply.text}\n\n"))
                if reply.ending == "stopped":
                    return None
                try:
                    return parse_team_config(reply.text, allowed)
                except ConfigFault as fault:
                    faults = fault.faults
                if reply.ending != "done":
                    break
                prompt = render("config_fault", faults=faults)
        if reply.ending == "budget" and out_of_money(context.engine):
            return None
        why = reply.detail or f"after {MOST_CORRECTIONS} corrections, {' '.join(faults)}"
        raise NoWorker(f"the supervisor gave no usable team config: {why}")

    def briefing(self, context: Context, knows_job: bool) -> str:
        engine, history = context.engine, context.history
        evidence = gather(history)
        snapshot = (
            context.site.places.record / f"iter_{evidence.last.n}/snapshot.txt" if evidence.last else None
        )
        return render(
            "supervisor",
            knows_job=knows_job,
            context=context,
            history=history,
            task=context.site.task,
            evidence=evidence,
            allowed=self.allowed,
            options=self.options,
            noise=engine.referee.noise_text(),
            snapshot=read_text(snapshot) if snapshot else "",
            learnings=engine.memory.recent(5_000),
            notes=engine.notes.standing(),
        )

    def _conversation(self, context: Context) -> str | None:
        """The conversation to go on with; None for a fresh one."""
        history = context.history
        if interrupted := history.sessions.get(context.path):
            return interrupted
        if self.adopt_session and self.adopt_session not in history.sessions.values():
            return self.adopt_session
        paths = (f"{n}/{NAME}" for n in reversed(history.iterations))
        previous = next((path for path in paths if path in history.sessions), None)
        if not previous or not history.launch.settings.persistent:
            return None
        too_dear = self.refresh_usd and history.ledger.spent(previous) > self.refresh_usd
        return None if too_dear else history.sessions[previous]


def _last_turn(ending: Ending) -> str | None:
    return None if ending == "stopped" else render("supervisor_last_turn")
