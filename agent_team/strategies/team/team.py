"""A team as a worker: its roles work phase by phase, and their results are merged after each."""

import asyncio
import re
from collections.abc import Callable
from dataclasses import dataclass, replace

from agent_team.journal.events import PhaseMerged, RoleResult, TeamChosen, TeamShrunk
from agent_team.journal.ledger import LAST_TURN_REQUESTS
from agent_team.journal.progress import Progress
from agent_team.loop.budget_shares import (
    ROLE_REQUESTS,
    Claim,
    Offer,
    fit_phases,
    needed_usd,
    split_usd,
    useful_role_usd,
)
from agent_team.loop.measured import describe_evals
from agent_team.loop.protocols import Context, Strategy, Work, Worker
from agent_team.loop.role import Fill, RoleWorker, common_failure, side_by_side
from agent_team.loop.role_prompts import describe_owns
from agent_team.prompts import render
from agent_team.referee.boundary import repinned
from agent_team.referee.branch import run_ref
from agent_team.strategies.team.config import Role, TeamConfig, read_stored_config
from agent_team.strategies.team.phases import Phase, merge_phase, team_candidates
from agent_team.units import show_dollars, show_score, some


@dataclass(frozen=True)
class TeamOptions:
    """What the launch says about every team."""

    default_model: str | None
    wall_seconds: float | None
    fill: Fill = RoleWorker.run


class Team:
    """Works as its config says, with fewer roles if the money is too little for all."""

    def __init__(self, config: TeamConfig, options: TeamOptions) -> None:
        self._config = config
        self._options = options
        self._roles = {role.name: role for role in config.roles}

    async def work(self, context: Context) -> Work:
        if self._is_unpriced(context):
            *outer, share = context.scopes
            requests = ROLE_REQUESTS * sum(map(len, self._config.phases))
            context = replace(context, scopes=(*outer, replace(share, min_requests=requests)))
        done: list[Phase] = []
        for index in range(len(self._config.phases)):
            seconds = self._seconds(context, index, done)
            phase = replace(
                context.inner(f"phase{index + 1}"),
                start=done[-1].merge.commit if done else context.start,
                seconds=None if seconds is None else max(seconds, 1),
            )
            if not _has_begun(phase) and not self._may_begin(phase, index, seconds):
                break
            budgets = self._budgets(phase, index)
            results = await side_by_side(self._run(phase, index, name, budgets, done) for name in budgets)
            done.append(Phase(results, await _merged(phase, results)))
        failure = common_failure([result for phase in done for result in phase.results])
        return Work(team_candidates(context.n, done), failure)

    def _is_unpriced(self, context: Context) -> bool:
        """Whether the money was offered before any request had been paid for, as in a fixed team's first iteration.

        What a role needs is then unknown. So the team is not shrunk, and each role may make a minimum of
        requests.
        """
        return not (_useful_usd(context) or context.config.iteration_share or self._config.budget_usd)

    def _may_begin(self, phase: Context, index: int, seconds: float | None) -> bool:
        if phase.engine.control.stopping or (seconds is not None and seconds <= 0):
            return False
        if phase.engine.evaluator.meter.is_spent(phase.scopes):
            return False
        first_role = claims_of(self._config)[index][0]
        # Earlier roles spend a little more or less than planned, so half of a role's minimum is enough to begin.
        return index == 0 or phase.usd_left >= first_role.least_usd(_useful_usd(phase)) / 2

    def _budgets(self, phase: Context, index: int) -> dict[str, float]:
        """The roles that work in this phase, and each one's part of what is left for it and the later ones."""
        pool = phase.usd_left + phase.ledger.spent(phase.path)
        useful = _useful_usd(phase)
        ahead = claims_of(self._config)[index:]
        fitted = fit_phases(ahead, pool, useful)
        left_out = _left_out(phase, tuple(claim.role for claim in ahead[0] if claim not in fitted[0]), pool)
        now = [claim for claim in ahead[0] if claim.role not in left_out]
        later = [claim for claims in fitted[1:] for claim in claims]
        parts = split_usd([*now, *later], pool, useful)
        return {claim.role: usd for claim, usd in zip(now, parts, strict=False)}

    def _seconds(self, context: Context, index: int, done: list[Phase]) -> float | None:
        """This phase's part of the team's time, in proportion to what its roles ask for."""
        wall = min(filter(None, (self._options.wall_seconds, context.seconds)), default=None)
        if wall is None:
            return None
        asked = [
            max(self._roles[name].timeout_s or context.config.role_timeout for name in names)
            for names in self._config.phases[index:]
        ]
        return (wall - sum(phase.seconds for phase in done)) * asked[0] / sum(asked)

    async def _run(
        self, phase: Context, index: int, name: str, budgets: dict[str, float], done: list[Phase]
    ) -> RoleResult:
        role = self._roles[name]
        stretch = ROLE_REQUESTS if self._is_unpriced(phase) else 1 + LAST_TURN_REQUESTS
        min_requests = 0 if role.budget_usd else stretch
        brief = self._brief(phase, index, [self._roles[other] for other in budgets], role, done)
        context = phase.inner(name, budgets[name], min_requests).told(brief)
        origin = ""
        # A role that appears again goes on from the merge like the others.
        if role.starts_from and not any(earlier.has(name) for earlier in done):
            start, origin = await asyncio.to_thread(_line, context, role.starts_from)
            context = replace(context, start=start)
        worker = RoleWorker(
            name=name,
            prompt=role.prompt,
            gpus=[gpu for gpu in context.gpus if role.gpus is None or gpu.index in role.gpus],
            model=role.model or self._options.default_model,
            effort=role.effort,
            agent=role.agent,
            owns=role.owns,
            timeout=role.timeout_s,
            origin=origin,
            branches={branch: commit for earlier in done for branch, commit in earlier.branches().items()},
        )
        return await self._options.fill(worker, context)

    def _brief(self, phase: Context, index: int, working: list[Role], own: Role, done: list[Phase]) -> str:
        """What a role is told of its team: who works beside it, and what earlier phases hand over."""
        phases = [{"roles": names, "is_now": False} for names in self._config.phases]
        phases[index] = {"roles": tuple(role.name for role in working), "is_now": True}
        teammates = [
            {"name": role.name, "owns": describe_owns(role.owns), "assignment": role.prompt}
            for role in working
            if role is not own
        ]
        handovers = [
            {
                "result": result,
                "evals": describe_evals(phase.iteration.evals.get(result.path, [])),
                "conflicts": earlier.merge.conflicts.get(result.role),
            }
            for earlier in done
            for result in earlier.results
        ]
        criteria = self._config.success_criteria
        return render(
            "team", phases=phases, success_criteria=criteria, teammates=teammates, handovers=handovers
        )


class FixedTeam(Strategy):
    """The strategy of `--team FILE`: the same team in every iteration."""

    def __init__(self, config: TeamConfig, options: TeamOptions) -> None:
        self._config = config
        self._options = options

    async def next(self, context: Context) -> Worker:
        return chosen_team(context, self._options) or choose_team(context, self._config, self._options)


def chosen_team(context: Context, options: TeamOptions) -> Team | None:
    """The team that this iteration already has, in the journal."""
    chosen = context.iteration.team
    return Team(read_stored_config(chosen.config), options) if chosen and chosen.config else None


def choose_team(context: Context, config: TeamConfig, options: TeamOptions, *, reused: bool = False) -> Team:
    """Journal the iteration's team, and the money that it is granted."""
    spent = context.ledger.spent(context.path)
    started = context.iteration.started
    offer = Offer(started.share_usd - spent, max(started.share_usd, started.max_share_usd) - spent)
    context.journal.append(
        TeamChosen(
            path=context.path,
            roles=tuple(role.name for role in config.roles),
            reflection="\n\n".join(filter(None, [config.diagnosis.strip(), config.reflection.strip()])),
            config=_redacted(config, context.journal.redact),
            reused=reused,
            share_usd=spent + granted_usd(config, offer, _useful_usd(context)),
        )
    )
    return Team(config, options)


def granted_usd(config: TeamConfig, offer: Offer, useful_usd: float) -> float:
    """What a team gets: what it asks for, or else the offer, raised to what its roles need."""
    claims = [claim for phase in claims_of(config) for claim in phase]
    if config.budget_usd:
        return offer.granted(max(config.budget_usd, claims[0].least_usd(useful_usd)))
    return offer.granted(max(offer.usd, needed_usd(claims, useful_usd)))


def claims_of(config: TeamConfig) -> list[list[Claim]]:
    budgets = {role.name: role.budget_usd for role in config.roles}
    return [[Claim(name, budgets[name]) for name in names] for names in config.phases]


def known_lines(loop: Progress) -> dict[str, str]:
    """The commit behind each name that a `Starts From` may use."""
    judged = {
        line: item.candidate.commit for it in loop.iterations.values() for line, item in it.judged.items()
    }
    return judged | loop.lines


def _useful_usd(context: Context) -> float:
    return useful_role_usd(context.ledger, context.loop)


def _has_begun(phase: Context) -> bool:
    return any(path.startswith(f"{phase.path}/") for path in phase.iteration.begun)


def _left_out(phase: Context, unaffordable: tuple[str, ...], pool_usd: float) -> tuple[str, ...]:
    """The roles that this phase does without. That is decided once, so that a resumed phase is the same."""
    for shrunk in phase.history.all_of(TeamShrunk):
        if shrunk.path == phase.path:
            return shrunk.left_out
    if not unaffordable or _has_begun(phase):
        return ()
    phase.journal.append(TeamShrunk(path=phase.path, left_out=unaffordable))
    phase.journal.warn(
        f"The team of {phase.path} works without {some(unaffordable)}: {show_dollars(pool_usd)} is too "
        f"little for all, as a role needs about {show_dollars(_useful_usd(phase))} to do useful work."
    )
    return unaffordable


async def _merged(phase: Context, results: list[RoleResult]) -> PhaseMerged:
    def merge() -> PhaseMerged:
        merged = merge_phase(phase.repo, phase.path, phase.start, results)
        phase.repo.set_ref(run_ref(phase.history, f"merges/iter_{phase.path}"), merged.commit)
        return merged

    if phase.path not in phase.iteration.merges:
        phase.journal.append(await phase.on_disk(merge))
    return phase.iteration.merges[phase.path]


def _redacted(config: TeamConfig, redact: Callable[[str], str]) -> str:
    """The config with secrets blanked, except in names, models and paths, so that it still parses on resume."""
    names = [word for role in config.roles for word in (role.name, role.model, *role.owns) if word]
    spared = [re.escape(word) for word in names if redact(word) != word]
    pieces = re.split(f"({'|'.join(spared)})", config.text) if spared else [config.text]
    return "".join(piece if index % 2 else redact(piece) for index, piece in enumerate(pieces))


def _line(context: Context, line: str) -> tuple[str, str]:
    """The commit that a `Starts From` value names, and a description of it for the role."""
    loop = context.loop
    if line == "best":
        return loop.best_commit, "the best proven version"
    n = int(line.partition("/")[0].removeprefix("iter_"))
    judged = loop.iterations[n].judged.get(line)
    scored = f" (score: {show_score(judged.verdict.score)})" if judged else ""
    commit = repinned(context.repo, context.history, known_lines(loop)[line], context.task.rules)
    return commit, f"the unpromoted line {line}{scored}"
