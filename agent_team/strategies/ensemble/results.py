"""What a judged race adds to the two populations."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from agent_team.journal.events import (
    Entrant,
    Guidance,
    Judged,
    Placing,
    RaceDrawn,
    RaceRated,
    RoleResult,
    Solver,
)
from agent_team.loop.protocols import Context
from agent_team.referee.boundary import repinned
from agent_team.referee.referee import eval_log
from agent_team.referee.stats.noise import Noise
from agent_team.strategies.ensemble.elo import rate
from agent_team.strategies.ensemble.library import new_guidance_ids, new_solver_ids, store, stored
from agent_team.strategies.ensemble.lineup import merit, tree_of
from agent_team.strategies.ensemble.race import working_copy
from agent_team.task.guidance import LIMITS, Files, digest, read_folder
from agent_team.units import some


@dataclass(frozen=True)
class _Scored:
    solver: Solver
    measured: bool = True
    margin: float | None = None


def result_trees(context: Context, drawn: RaceDrawn) -> dict[str, tuple[str, str]]:
    """The commit and the tree that each worker left, with the present task's protected files. It calls git."""
    found = {}
    for entrant in drawn.entrants:
        result = context.iteration.results[context.inner(entrant.name).path]
        commit = repinned(context.repo, context.history, result.commit, context.task.rules)
        found[entrant.name] = (commit, context.repo.tree(commit))
    return found


def race_results(context: Context, drawn: RaceDrawn, trees: Mapping[str, tuple[str, str]]) -> RaceRated:
    history = context.history
    population = context.loop.population
    config = context.config.ensemble
    solvers = []
    placings = []
    for entrant, name in zip(drawn.entrants, new_solver_ids(history), strict=False):
        result = context.iteration.results[context.inner(entrant.name).path]
        commit, tree = trees[entrant.name]
        unscored = Solver(id=name, commit=commit, tree=tree, score=None, step=result.path)
        scored = _scored(context, unscored, entrant.name)
        solvers.append(scored.solver)
        placing = Placing(
            name=entrant.name,
            guidance=entrant.guidance,
            score=scored.solver.score,
            void=not (scored.measured and _had_its_chance(context, result)),
            margin=scored.margin,
        )
        placings.append(placing)
    evaluator = context.engine.evaluator
    noise = evaluator.noise or Noise(0, 0, 1)  # a run that starts from nothing may know none yet
    ratings = rate(population.ratings, placings, noise, history.sign, config)
    by_result = best_first(drawn.entrants, placings, history.sign)
    return RaceRated(
        path=context.path,
        placings=tuple(placings),
        ratings=ratings,
        guidances=() if config.freeze_guidance else tuple(_revisions(context, by_result, ratings)),
        solvers=tuple(solvers),
    )


def _had_its_chance(context: Context, result: RoleResult) -> bool:
    """Whether the worker really worked. A guidance is not blamed for a crash, an outage or a stop."""
    worked = result.reply.ending == "done" or result.changed or context.ledger.spent(result.path)
    # A team has spent money once its supervisor spoke, but only its roles work under the guidance.
    if inner := context.history.loops.get(result.path):
        steps = (step for iteration in inner.iterations.values() for step in iteration.results.values())
        worked = any(_had_its_chance(context, step) for step in steps)
    return bool(worked) and result.reply.ending not in ("crashed", "stopped")


def _scored(context: Context, solver: Solver, worker: str) -> _Scored:
    """A worker's result with its score. A tree is judged once, so workers that left the same one share a verdict."""
    iteration = context.iteration
    population = context.loop.population
    verdicts = iteration.judged.values() if iteration.epoch == context.history.epoch else ()
    own = [j for j in verdicts if tree_of(j.key) == solver.tree or j.candidate.roles == (worker,)]
    results = [_from_verdict(solver, judged, eval_log(iteration, judged.candidate.line)) for judged in own]
    known = population.current.get(solver.tree)
    if known and not any(tree_of(judged.key) == solver.tree for judged in own):
        update = {"score": known.score, "detail": f"the same as {known.id}", "log": known.log}
        # The others' scores are ratios to the best, so an unchanged best has no margin of error among them.
        is_opponent = any(
            j.verdict.against and context.repo.tree(j.verdict.against) == solver.tree for j in verdicts
        )
        results.append(_Scored(solver.model_copy(update=update), margin=0 if is_opponent else None))
    if not results:
        return _Scored(
            solver.model_copy(update={"detail": "not measured under the updated task"}), measured=False
        )
    # A worker may have a second candidate: the tree that it measured best on its way.
    return max(results, key=lambda result: merit(result.solver.score, context.history.sign))


def _from_verdict(solver: Solver, judged: Judged, log: str) -> _Scored:
    verdict = judged.verdict
    update: dict[str, object] = {"score": verdict.score, "detail": verdict.detail, "log": log}
    if tree_of(judged.key) != solver.tree:
        update |= {"commit": judged.candidate.commit, "tree": tree_of(judged.key)}
    margin = None if verdict.low is None or verdict.high is None else (verdict.high - verdict.low) / 2
    return _Scored(solver.model_copy(update=update), verdict.outcome != "unmeasured", margin)


def best_first(entrants: Sequence[Entrant], placings: Sequence[Placing], sign: int) -> list[Entrant]:
    merits = {p.name: merit(None if p.void else p.score, sign) for p in placings}
    return sorted(entrants, key=lambda entrant: -merits[entrant.name])


def _revisions(
    context: Context, by_result: Sequence[Entrant], ratings: Mapping[str, float]
) -> Iterator[Guidance]:
    """The changed guidances, or as many as are kept: those whose workers did best."""
    population = context.loop.population
    config = context.config.ensemble
    revised = []
    for entrant in by_result:
        files = _as_left(context, entrant)
        if files and digest(files) != digest(stored(context, population.guidances[entrant.guidance])):
            revised.append((entrant, files))
    kept = sorted(revised[: config.revisions_kept], key=lambda revision: revision[0].name)
    for (entrant, files), name in zip(kept, new_guidance_ids(context.history), strict=False):
        yield Guidance(
            id=name,
            parent=entrant.guidance,
            elo=ratings[entrant.guidance],
            digest=store(context, name, files),
            step=context.inner(entrant.name).path,
        )


def _as_left(context: Context, entrant: Entrant) -> Files:
    """The guidance as the entrant left it. For an entrant that is an ensemble, that is its top-rated one."""
    path = context.inner(entrant.name).path
    if (inner := context.history.loops.get(path)) and inner.population.guidances:
        return stored(context, inner.population.guidances[inner.population.leader])
    files, refused = read_folder(working_copy(context, entrant))
    if refused:
        context.journal.warn(f"The guidance of {path} goes on without {some(refused)}: {LIMITS}.")
    return files
