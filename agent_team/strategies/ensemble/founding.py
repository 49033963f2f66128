"""Adds the members that no race makes to an ensemble: its first guidance, its starting solver, and seeds."""

import asyncio
from dataclasses import replace

from agent_team.journal.events import Guidance, Populated, Solver
from agent_team.loop.protocols import Context
from agent_team.machine.files import write_whole
from agent_team.referee.baseline import PATH as BASELINE
from agent_team.referee.boundary import pinned_tree, repinned
from agent_team.referee.branch import run_ref
from agent_team.referee.comparison import Plan, compare_commits
from agent_team.referee.evaluator import measure_once
from agent_team.referee.stats.calibration import MIN_PAIRS
from agent_team.runners.protocol import Measurement
from agent_team.strategies.ensemble.library import (
    new_guidance_ids,
    new_solver_ids,
    record_of,
    redacted,
    store,
)
from agent_team.strategies.ensemble.seeds import MAX_INHERITED, Seeds, SeedSolver
from agent_team.task.guidance import digest


async def populate(context: Context, seeds: Seeds) -> None:
    loop = context.loop
    if guidances := _inherited(context) or _first_guidances(context, seeds):
        context.journal.append(Populated(loop=loop.path, guidances=tuple(guidances)))
    if loop.path or loop.population.matches:  # seeds join the outermost ensemble, before its first race
        return
    for seed in seeds.solvers:
        await _admit(context, await asyncio.to_thread(_transplanted, context, seed), seed.origin)


async def admit_start(context: Context) -> Solver:
    """Add the best and the iteration's start as solvers, and return the start.

    One that has a score under the present task is not added again.
    """
    loop = context.loop
    tree = await asyncio.to_thread(context.repo.tree, loop.best_commit)
    if tree not in loop.population.current:
        valid = not loop.from_nothing and context.engine.evaluator.counts(loop.best_score)
        is_baseline = loop.best_commit == context.history.pinned.baseline_commit
        best = Solver(
            id=next(new_solver_ids(context.history)),
            commit=loop.best_commit,
            tree=tree,
            score=loop.best_score if valid else None,
            detail="the start",
            log=f"iter_{BASELINE.partition('/')[0]}/official_eval.txt" if is_baseline else "",
        )
        context.journal.append(Populated(loop=loop.path, solvers=(best,)))
    start = await asyncio.to_thread(
        repinned, context.repo, context.history, context.start, context.task.rules
    )
    return await _admit(context, start, "the head")


def _inherited(context: Context) -> list[Guidance]:
    """An inner ensemble's first guidances: the best from this role's last ensemble, or the one it works under."""
    loop = context.loop
    history = context.history
    if not loop.path or loop.population.guidances:
        return []
    outer = history.at(loop.path)
    name = loop.path.rpartition("/")[2]
    earlier = (
        other.population
        for other in reversed(history.loops.values())
        if other.path.endswith(f"/{name}") and other.population.guidances
        if history.loop_of(other.path) is history.loop_of(loop.path)  # not from a rival team
    )
    if not outer.drawn and (population := next(earlier, None)):
        best = sorted(population.ratings.items(), key=lambda item: -item[1])[:MAX_INHERITED]
        return [population.guidances[name].model_copy(update={"elo": elo}) for name, elo in best]
    if active := context.active_guidance:
        config = context.config.ensemble
        return [active.guidance.model_copy(update={"elo": config.elo_start})]
    return []


def _first_guidances(context: Context, seeds: Seeds) -> list[Guidance]:
    members = context.loop.population.guidances
    names = new_guidance_ids(context.history)
    if members and context.loop.path:
        return []
    known = {guidance.digest for guidance in members.values()}
    new = (
        seed
        for seed in seeds.guidances
        if not members or (seed.joins_late and digest(redacted(context, seed.files)) not in known)
    )
    return [
        Guidance(id=name, elo=seed.elo, digest=store(context, name, seed.files), origin=seed.origin)
        for seed, name in zip(new, names, strict=False)
    ]


def _transplanted(context: Context, seed: SeedSolver) -> str:
    """A child of the head with the seed's editable files, and the present task's others."""
    repo = context.repo
    history = context.history
    if not repo.resolve(f"{seed.commit}^{{commit}}"):
        flags = ("--no-tags", "--no-write-fetch-head", "--no-recurse-submodules")
        repo.git("fetch", *flags, "--", str(seed.repo.root), seed.commit)
    tree = pinned_tree(repo, seed.commit, history.pinned.baseline_commit, context.task.rules)
    commit = repo.commit(tree, f"seed: {seed.origin}", context.start)
    repo.set_ref(run_ref(history, f"seeds/{commit[:12]}"), commit)
    return commit


async def _admit(context: Context, commit: str, origin: str) -> Solver:
    """Measure a commit and add it as a solver. A score from another run is never reused."""
    evaluator = context.engine.evaluator
    population = context.loop.population
    tree = await asyncio.to_thread(context.repo.tree, commit)
    if known := population.current.get(tree):
        return known
    result = await _measure(context, commit)
    score = result.score if evaluator.counts(result.score) else None
    name = next(new_solver_ids(context.history))
    log = f"iter_{context.path}/evals/{name}.txt"
    write_whole(record_of(context) / log, context.journal.redact(result.output))
    detail = origin if score is not None else f"{origin}: {result.as_failure().failure}"
    solver = Solver(id=name, commit=commit, tree=tree, score=score, detail=detail, log=log)
    context.journal.append(Populated(loop=context.loop.path, solvers=(solver,)))
    return solver


async def _measure(context: Context, commit: str) -> Measurement:
    """Score a commit. With a noisy eval, that is the best's score times their ratio in a few pairs."""
    evaluator = context.engine.evaluator
    loop = context.loop
    path = f"{context.path}/eval"
    scopes = context.scopes[:-1]
    if evaluator.exact or loop.from_nothing or not evaluator.counts(loop.best_score):
        return await measure_once(evaluator, commit, path, scopes)
    paired = await compare_commits(
        evaluator, commit, loop.best_commit, path, scopes, Plan(pairs=MIN_PAIRS, guards={})
    )
    if paired.failure:
        return paired.failure
    last_run, _ = paired.pairs[-1]
    return replace(last_run, score=paired.effect.carry(loop.best_score))
