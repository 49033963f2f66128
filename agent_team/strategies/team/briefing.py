"""What the supervisor is told: its rules, the evidence, its money, and the form of its reply."""

from dataclasses import dataclass
from pathlib import Path

from agent_team.agents.profiles import Profile, describe_models
from agent_team.journal.history import History
from agent_team.journal.progress import Progress
from agent_team.loop.budget_shares import affordable_roles, useful_role_usd
from agent_team.loop.protocols import Context
from agent_team.loop.recap import describe_iteration, verdict_line
from agent_team.loop.scoreboard import describe_standing
from agent_team.machine.files import read_utf8
from agent_team.prompts import render
from agent_team.strategies.team.config import Allowed
from agent_team.strategies.team.evidence import gather
from agent_team.strategies.team.team import TeamOptions
from agent_team.task.config import Config
from agent_team.task.config.agents import BUILT_IN
from agent_team.task.config.teams import EFFORTS
from agent_team.units import show_dollars

_LONGEST_REPORT = 3000
_LEARNINGS_CHARACTERS = 5000


@dataclass(frozen=True)
class Runway:
    """The money, as the supervisor needs it to choose between many small iterations and few large ones."""

    spent_usd: float
    budget_usd: float
    left_usd: float
    iterations_left: int
    offer_usd: float
    max_usd: float
    useful_role_usd: float

    @property
    def offers_left(self) -> int:
        """How many iterations like this one the money and the count allow."""
        affordable = int(self.left_usd / self.offer_usd + 0.01) if self.offer_usd > 0 else 1
        return max(1, min(self.iterations_left, affordable))

    @property
    def may_ask_more(self) -> bool:
        return self.max_usd > 1.01 * self.offer_usd

    def roles_afforded(self, team_size: int) -> int:
        return affordable_roles(self.max_usd, self.useful_role_usd, team_size)


def runway_of(context: Context) -> Runway:
    ledger = context.ledger
    loop = context.loop
    started = context.iteration.started
    settings = context.history.launch.settings
    iterations = context.config.ensemble.inner_iterations if loop.path else settings.iterations
    left = ledger.left(context.scopes[:-1])
    return Runway(
        spent_usd=ledger.spent(),
        budget_usd=settings.budget_usd,
        left_usd=left,
        iterations_left=iterations - loop.finished,
        offer_usd=context.usd_left,
        max_usd=min(left, max(context.usd_left, started.max_share_usd - ledger.spent(context.path))),
        useful_role_usd=useful_role_usd(ledger, loop),
    )


def briefing(context: Context, allowed: Allowed, options: TeamOptions) -> str:
    engine = context.engine
    history = context.history
    runway = runway_of(context)
    affordable = runway.roles_afforded(allowed.team_size)
    return render(
        "supervisor",
        n=context.n,
        standing=describe_standing(history, context.loop, engine.referee.noise_text()),
        runway=runway,
        affordable_roles=affordable if affordable < allowed.team_size else None,
        evidence=describe_evidence(history, context.loop, context.workspace.places.record),
        brief=context.brief,
        guidance=context.active_guidance.folder if context.active_guidance else None,
        learnings=engine.memory.recent(_LEARNINGS_CHARACTERS),
        notes=engine.notes.standing(),
        reply_form=reply_form(context, allowed, options),
    )


def describe_evidence(history: History, loop: Progress, record: Path) -> str:
    """The run so far, for the supervisor. The text does not grow with the number of iterations."""
    evidence = gather(history, loop)
    if not (last := evidence.last):
        return "No team has run yet."
    folder = record / f"iter_{last.path}"
    return render(
        "evidence",
        evidence=evidence,
        last=last,
        folder=folder,
        account=describe_iteration(history, last, record, _LONGEST_REPORT),
        snapshot=read_utf8(folder / "snapshot.txt"),
        other_roles_usd=sum(role.usd for role in evidence.other_roles),
        roles_page=record / roles_page(loop),
        lines=[(verdict_line(judged), branch_for(judged.candidate.line)) for judged in evidence.lines],
    )


def reply_form(context: Context, allowed: Allowed, options: TeamOptions) -> str:
    engine = context.engine
    defined = [name for name in context.config.agents if name not in BUILT_IN]
    agents = [name for name in dict.fromkeys([*allowed.offered, *defined]) if name in allowed.agents]
    profiles = [engine.registry.profile(name) for name in agents]
    return render(
        "supervisor_reply",
        team_size=allowed.team_size,
        wall_seconds=options.wall_seconds,
        agents=agents if len(agents) > 1 else (),
        strategies=allowed.described_strategies,
        gpus=allowed.gpus,
        models=allowed.models if len(allowed.models) > 1 else (),
        default_model=options.default_model,
        efforts=EFFORTS,
        default_effort=context.history.launch.settings.effort or context.config.effort,
        prices=[(profile.name, price) for profile in profiles for price in _prices(profile, context.config)],
    )


def _prices(profile: Profile, config: Config) -> list[str]:
    if (per_hour := profile.config.cost_per_hour) is not None:
        return [f"{show_dollars(per_hour)} an hour"]
    return describe_models(profile, config)


def roles_page(loop: Progress) -> str:
    return f"iter_{loop.path}/ROLES.md" if loop.path else "ROLES.md"


def branch_for(line: str) -> str:
    """The name of the branch that holds an unpromoted line in the supervisor's checkout."""
    return line.replace("/", "-")
