"""A team as a worker: its roles work phase by phase, and their results are merged after each."""

import asyncio
from dataclasses import dataclass, replace

from agent_team.journal.events import Candidate, PhaseMerged, RoleResult, TeamChosen
from agent_team.journal.ledger import LAST_TURN_REQUESTS
from agent_team.loop.protocols import Context, Work, Worker
from agent_team.loop.role import RoleWorker
from agent_team.machine.merge import merge_trees
from agent_team.prompts import render
from agent_team.referee.boundary import pinned_tree
from agent_team.referee.branch import run_ref
from agent_team.strategies.team.config import Role, TeamConfig, parse_team_config


@dataclass(frozen=True)
class TeamOptions:
    default_model: str | None
    wall_seconds: float | None


@dataclass(frozen=True)
class _Phase:
    results: list[RoleResult]
    merge: PhaseMerged

    @property
    def unmerged(self) -> list[RoleResult]:
        return [result for result in self.results if result.role in self.merge.conflicts]


class Team:
    def __init__(self, config: TeamConfig, options: TeamOptions) -> None:
        self._config, self._options = config, options
        self._roles = {role.name: role for role in config.roles}

    async def work(self, context: Context) -> Work:
        phases: list[_Phase] = []
        for index, names in enumerate(self._config.phases):
            if not (phase := self._open(context, index, phases)):
                break
            try:
                async with asyncio.TaskGroup() as group:
                    running = [
                        group.create_task(self._run(phase, self._roles[name], phases)) for name in names
                    ]
            except ExceptionGroup as failures:
                raise failures.exceptions[0] from None
            results = [task.result() for task in running]
            if phase.path not in context.history.at(phase.path).merges:
                context.journal.append(await asyncio.to_thread(_merge, phase, results))
            phases.append(_Phase(results, context.history.at(phase.path).merges[phase.path]))
        replies = [result.reply for phase in phases for result in phase.results]
        failed = replies and all(reply.ending == "crashed" for reply in replies)
        return Work(_candidates(context.n, phases), replies[-1].detail if failed else "")

    def _open(self, context: Context, index: int, earlier: list[_Phase]) -> Context | None:
        """The context of one phase; None if the team's time or money is over."""
        history, name = context.history, f"phase{index + 1}"
        path = f"{context.path}/{name}"
        # Money that a phase leaves goes to the later ones, so the plan for each is made from what is left.
        pool = context.usd_left + history.ledger.spent(path)
        later = [[self._roles[name] for name in names] for names in self._config.phases[index:]]
        claimed = [role.budget_usd for roles in later for role in roles if role.budget_usd]
        slots = sum(map(len, later))
        even = max((pool - sum(claimed)) / max(1, slots - len(claimed)), pool / slots / 4)
        weights = [sum(role.budget_usd or even for role in roles) for roles in later]
        usd = pool * weights[0] / sum(weights) if sum(weights) else 0
        seconds = self._options.wall_seconds
        if seconds is not None:
            seconds -= sum(max(result.reply.seconds for result in phase.results) for phase in earlier)
        begun = any(key.startswith(f"{path}/") for key in (*history.working, *history.at(path).results))
        over = context.engine.control.stopping or history.ledger.admits(context.shares) == "no"
        if not begun and (over or (seconds is not None and seconds <= 0)):
            return None
        return replace(
            context.inner(name, usd, (1 + LAST_TURN_REQUESTS) * len(later[0])),
            start=earlier[-1].merge.commit if earlier else context.start,
            seconds=None if seconds is None else max(seconds, 1),
            brief=render("team", config=self._config, index=index, earlier=earlier, usd=usd),
        )

    async def _run(self, phase: Context, role: Role, earlier: list[_Phase]) -> RoleResult:
        context = phase.inner(role.name, role.budget_usd)
        # A role that appears again goes on from the merge like the others.
        if role.starts_from and not any(r.role == role.name for done in earlier for r in done.results):
            context = replace(context, start=await asyncio.to_thread(_line_start, context, role.starts_from))
        worker = RoleWorker(
            name=role.name,
            prompt=role.prompt,
            gpus=[gpu for gpu in context.site.gpus if role.gpus is None or gpu.index in role.gpus],
            model=role.model or self._options.default_model,
            owns=role.owns,
            timeout=role.timeout_s,
            branches={
                f"conflict/{result.role}": result.commit for done in earlier for result in done.unmerged
            },
        )
        return await worker.run(context)


class FixedTeam:
    """The strategy of `--team FILE`: the same team in every iteration."""

    def __init__(self, config: TeamConfig, options: TeamOptions) -> None:
        self._config, self._options = config, options

    async def next(self, context: Context) -> Worker:
        return chosen_team(context, self._options) or choose_team(context, self._config, self._options)


def chosen_team(context: Context, options: TeamOptions) -> Team | None:
    chosen = context.history.at(context.path).team
    return Team(parse_team_config(chosen.config, None), options) if chosen and chosen.config else None


def choose_team(context: Context, config: TeamConfig, options: TeamOptions) -> Team:
    reflection = "\n\n".join(filter(None, [config.diagnosis.strip(), config.reflection.strip()]))
    roles = tuple(role.name for role in config.roles)
    context.journal.append(
        TeamChosen(path=context.path, roles=roles, reflection=reflection, config=config.text)
    )
    return Team(config, options)


def _line_start(context: Context, line: str) -> str:
    history, repo = context.history, context.site.repo
    commit = history.best_commit if line == "best" else history.lines[line]
    tree = pinned_tree(repo, commit, history.pinned.baseline_commit, context.site.task.rules)
    if tree == repo.tree(commit):
        return commit
    commit = repo.commit(tree, f"{line}, under the updated task", commit)
    repo.set_ref(run_ref(history, f"pinned/{commit[:12]}"), commit)
    return commit


def _merge(phase: Context, results: list[RoleResult]) -> PhaseMerged:
    """Work that conflicts stays out whole: half of a change is rarely a working program."""
    repo, commit = phase.site.repo, phase.start
    merged, conflicts = [], {}
    for result in (result for result in results if result.changed):
        base = repo.git("merge-base", commit, result.commit)
        merge = merge_trees(repo, base, commit, result.commit)
        if merge.tree is None:
            conflicts[result.role] = merge.conflicts
            continue
        message = f"iter {phase.path}: merge {result.role}"
        commit = result.commit if base == commit else repo.commit(merge.tree, message, commit, result.commit)
        merged.append(result.role)
    repo.set_ref(run_ref(phase.history, f"merges/iter_{phase.path}"), commit)
    return PhaseMerged(path=phase.path, commit=commit, merged=tuple(merged), conflicts=conflicts)


def _candidates(n: int, phases: list[_Phase]) -> tuple[Candidate, ...]:
    """The final merge, then each role's own result. Those of earlier phases had a part in what came later."""
    own: list[Candidate] = []
    before: list[str] = []
    in_merge: list[str] = []
    for number, phase in enumerate(phases, 1):
        for result in (result for result in phase.results if result.changed):
            again = any(r.role == result.role for later in phases[number:] for r in later.results)
            line = f"iter_{n}/phase{number}/{result.role}" if again else f"iter_{n}/{result.role}"
            own.append(
                Candidate(line=line, commit=result.commit, roles=tuple(dict.fromkeys([*before, result.role])))
            )
        if phase.merge.merged:
            in_merge = [*before, *phase.merge.merged]
        before += [
            result.role for result in phase.results if result.reply.ending != "crashed" or result.changed
        ]
    if not own:
        return ()
    final = phases[-1].merge.commit
    same = [candidate for candidate in own if candidate.commit == final]
    first = (
        same[0] if same else Candidate(line=f"iter_{n}", commit=final, roles=tuple(dict.fromkeys(in_merge)))
    )
    return (first, *(candidate for candidate in reversed(own) if candidate is not first))
