"""The strategy in which a supervisor reads the evidence and designs the next team."""

from dataclasses import dataclass, replace
from functools import partial

from agent_team.errors import EatError
from agent_team.journal.events import Ending, Reply, TeamChosen
from agent_team.journal.progress import Progress
from agent_team.loop.agent_spec import AgentSpec
from agent_team.loop.budget_shares import useful_role_usd
from agent_team.loop.ending import MAX_FAILURES
from agent_team.loop.loop import out_of_money
from agent_team.loop.protocols import Context, Strategy, Worker
from agent_team.loop.role_prompts import describe_task
from agent_team.loop.session import open_session
from agent_team.machine.files import append, write_whole
from agent_team.machine.git.checkout import Checkout
from agent_team.prompts import render
from agent_team.referee.boundary import Boundary
from agent_team.strategies.team.briefing import branch_for, briefing, reply_form, roles_page
from agent_team.strategies.team.config import (
    Allowed,
    ConfigFault,
    TeamConfig,
    parse_team_config,
    read_stored_config,
)
from agent_team.strategies.team.evidence import open_lines, role_records
from agent_team.strategies.team.team import TeamOptions, choose_team, chosen_team, known_lines
from agent_team.task.paths import Ownership
from agent_team.workspace.references import outside_worktree

NAME = "supervisor"
MAX_CORRECTIONS = 5
_PART_OF_OFFER = 1 / 4
_MIN_REQUESTS = 5


@dataclass(frozen=True)
class NoConfig:
    """Why the supervisor's turn gave no team."""

    reason: str


@dataclass(frozen=True)
class Supervisor(Strategy):
    """Asks an agent for each iteration's team, and sends a faulty config back to it."""

    allowed: Allowed
    options: TeamOptions
    model: str | None
    refresh_usd: float | None
    """A persistent supervisor whose last turn cost more than this begins a new conversation."""
    adopt_session: str | None

    async def next(self, context: Context) -> Worker | None:
        if team := chosen_team(context, self.options):
            return team
        teams = _earlier_teams(context.loop)
        if teams and _too_little_for_both(context):
            config = _again(
                teams[-1], "Too little is left to pay a supervisor too, so the last team works again."
            )
            return choose_team(context, config, self.options)
        outcome = await self._consult(context)
        if isinstance(outcome, NoConfig):
            return self._carry_on(context, teams, outcome.reason)
        return choose_team(context, outcome, self.options) if outcome else None

    def _carry_on(self, context: Context, teams: list[TeamChosen], failure: str) -> Worker:
        """One bad turn must not end a run of days, so the last team works again."""
        message = f"The supervisor gave no usable team config for iteration {context.path}: {failure}"
        recent = teams[1 - MAX_FAILURES :]
        if not teams or sum(team.reused for team in recent) == MAX_FAILURES - 1:
            run = context.history.run
            raise EatError(
                f"{message} See {run.record_path}/iter_{context.path}/{NAME}/, then run `{run.command('resume')}`."
            )
        context.journal.warn(f"{message} The last team works again.")
        config = _again(teams[-1], "No diagnosis: the last team works again.")
        return choose_team(context, config, self.options, reused=True)

    async def _consult(self, iteration: Context) -> TeamConfig | NoConfig | None:
        """The next team, or why there is none; None if the run's end came first."""
        spent = iteration.ledger.spent(f"{iteration.path}/{NAME}")
        context = iteration.inner(NAME, spent + _PART_OF_OFFER * iteration.usd_left, _MIN_REQUESTS)
        redact = context.journal.redact
        allowed = replace(self.allowed, lines=frozenset(known_lines(context.loop)))
        spec = self._spec(context, iteration, await _prepare_checkout(context))
        # Without a sandbox, what the supervisor left running may take long to end, and would disturb the roles.
        async with open_session(context, spec, wait=not context.workspace.isolated) as session:
            prompt = spec.fresh_start()
            write_whole(context.folder / "prompt.md", redact(f"{spec.rules}\n\n{prompt}\n"))
            for _ in range(1 + MAX_CORRECTIONS):
                reply = await session.ask(prompt)
                await context.on_disk(
                    partial(append, context.folder / "report.md", redact(f"{reply.text}\n\n"))
                )
                self._check_adopted(context, spec.resume)
                if reply.ending == "stopped":
                    return None
                try:
                    return parse_team_config(reply.text, allowed)
                except ConfigFault as fault:
                    faults = fault.faults
                if reply.ending != "done":
                    break
                prompt = render("config_fault", faults=faults)
        if reply.ending == "budget" and out_of_money(iteration, iteration.scopes[:-1]):
            return None
        return _no_config(reply, faults)

    def _spec(self, context: Context, iteration: Context, checkout: Checkout) -> AgentSpec:
        calibration = context.history.calibration
        return AgentSpec(
            name=NAME,
            checkout=checkout,
            boundary=Boundary(checkout, context.start, context.task.rules, Ownership(()), calibration),
            gpus=context.gpus,
            model=self.model,
            timeout=context.config.role_timeout,
            rules=render("supervisor_rules", task=describe_task(context)),
            references=outside_worktree(context.reading.references),
            reminder=reply_form(context, self.allowed, self.options),
            resume=self._conversation(context),
            keeps_work=False,
            fresh_start=lambda: briefing(iteration, self.allowed, self.options),
            last_turn=_last_turn,
        )

    def _check_adopted(self, context: Context, resumed: str | None) -> None:
        session = context.history.sessions.get(context.path, resumed)
        if resumed and resumed == self.adopt_session and session != resumed:
            context.journal.warn(
                f"RESUME_SESSION_ID {resumed} could not be resumed, so the supervisor began afresh."
            )

    def _conversation(self, context: Context) -> str | None:
        """The conversation to go on with; None for a fresh one."""
        history = context.history
        if interrupted := history.sessions.get(context.path):
            return interrupted
        previous = _previous_turn(context)
        if not previous:
            return self.adopt_session
        if not history.launch.settings.persistent:
            return None
        cost_too_much = self.refresh_usd and history.ledger.spent(previous) > self.refresh_usd
        return None if cost_too_much else history.sessions[previous]


async def _prepare_checkout(context: Context) -> Checkout:
    """Set up the supervisor's throw-away checkout, with a branch for each open line, and write ROLES.md."""
    loop = context.loop
    checkout = context.workspace.slots.claim(loop.supervisor_slot)
    candidates = (judged.candidate for judged in open_lines(context.history, loop))
    lines = {branch_for(candidate.line): candidate.commit for candidate in candidates}
    branches = {"best": loop.best_commit, **context.branches, **lines}
    records = render("role_records", roles=role_records(context.history, loop))

    def prepare() -> None:
        checkout.reset(context.start, branches)
        write_whole(context.workspace.places.record / roles_page(loop), f"{records}\n")

    await context.on_disk(prepare)
    return checkout


def _previous_turn(context: Context) -> str | None:
    """The path of the supervisor's latest turn in this loop."""
    paths = (f"{iteration.path}/{NAME}" for iteration in reversed(context.loop.iterations.values()))
    return next((path for path in paths if path in context.history.sessions), None)


def _too_little_for_both(context: Context) -> bool:
    """Whether another supervisor's turn like the last would leave less money than one role needs."""
    ledger = context.ledger
    previous = _previous_turn(context)
    turn_usd = ledger.spent(previous) if previous else 0
    return ledger.left(context.scopes[:-1]) - turn_usd < useful_role_usd(ledger, context.loop)


def _earlier_teams(loop: Progress) -> list[TeamChosen]:
    return [it.team for it in loop.iterations.values() if it.team and it.team.config]


def _again(team: TeamChosen, reflection: str) -> TeamConfig:
    return replace(read_stored_config(team.config), reflection=reflection)


def _no_config(reply: Reply, faults: tuple[str, ...]) -> NoConfig:
    sentences = [f"{reply.detail}."] if reply.detail else []
    if reply.ending != "crashed":  # after a crash, faults in the text mean nothing
        sentences += faults
    return NoConfig(" ".join(sentences))


def _last_turn(ending: Ending) -> str | None:
    return None if ending == "stopped" else render("supervisor_last_turn", ending=ending)
