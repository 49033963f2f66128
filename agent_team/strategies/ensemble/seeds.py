"""What an ensemble starts from, read and checked before the run spends anything."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from agent_team.errors import EatError, UsageError
from agent_team.home import JOURNAL, RECORD, record_path
from agent_team.journal.history import History
from agent_team.journal.journal import read_history
from agent_team.machine.git.repo import GitError, Repo
from agent_team.strategies.ensemble.library import guidance_folder
from agent_team.task.guidance import Files, digest, read_committed, read_folder
from agent_team.task.task import Task

MAX_INHERITED = 16
_MIN_SOLVERS = 4
_SHIPPED = Path(__file__).with_name("first_guidance")


@dataclass(frozen=True)
class SeedGuidance:
    """A guidance that an ensemble starts with."""

    files: Files
    origin: str
    elo: float
    joins_late: bool = False
    """Whether it may also join an ensemble that has already raced."""


@dataclass(frozen=True)
class SeedSolver:
    """A candidate of an earlier run."""

    repo: Repo
    commit: str
    origin: str


@dataclass(frozen=True)
class Seeds:
    """The members that come from outside the races."""

    guidances: Sequence[SeedGuidance]
    solvers: Sequence[SeedSolver]


def read_seeds(repo: Repo, commit: str, task: Task, history: History, *, in_room: bool) -> Seeds:
    config = task.config.ensemble
    if in_room and (config.guidance_from or config.solvers_from):
        raise UsageError(
            "A clean room's audit could not cover what an earlier run wrote. "
            "Remove `guidance_from` and `solvers_from` from the `ensemble:` settings."
        )
    solvers: list[SeedSolver] = []
    if not any(iteration.drawn for iteration in history.iterations.values()):
        for run in dict.fromkeys(config.solvers_from):
            solvers += _solvers(repo, run)[: max(_MIN_SOLVERS, config.reference_solvers)]
    if config.guidance_from:
        try:
            return Seeds(_guidances_of_all(repo, config.guidance_from), solvers)
        except UsageError:
            # Seeds are read only until they are copied, so the earlier run may then be deleted.
            if not history.guidance_ids:
                raise
    folder = f"{task.folder}/guidance"
    if own := read_committed(repo, commit, folder):
        return Seeds([SeedGuidance(own, f"{folder}/", config.elo_start, not config.guidance_from)], solvers)
    return Seeds([SeedGuidance(read_folder(_SHIPPED)[0], "EAT's first guidance", config.elo_start)], solvers)


def _earlier_run(repo: Repo, setting: str, given: str) -> tuple[Path, History]:
    path = repo.root / Path(given).expanduser()
    own = [repo.root / RECORD, *sorted(repo.root.glob(record_path("*")))]
    named = [
        path,
        path / RECORD,
        repo.root / record_path(given),
        *(record / "archive" / given for record in own),
    ]
    try:
        for record in (*named, *own):
            if not (record / JOURNAL).is_file():
                continue
            history = read_history(record)
            if history.epoch and (record in named or history.run.run_id == given):
                return record, history
    except EatError as error:
        raise UsageError(f"`ensemble.{setting}`: {error}") from None
    raise UsageError(
        f"`ensemble.{setting}` is {given!r}, where there is no run. "
        "Give a run's name or id, or the path of its record or its repository."
    )


def _guidances_of_all(repo: Repo, runs: Sequence[str]) -> list[SeedGuidance]:
    """A guidance that several runs share joins once, with its rating in the first of them."""
    by_content: dict[str, SeedGuidance] = {}
    for run in runs:
        for seed in _guidances(repo, run):
            by_content.setdefault(digest(seed.files), seed)
    return list(by_content.values())


def _guidances(repo: Repo, given: str) -> list[SeedGuidance]:
    record, history = _earlier_run(repo, "guidance_from", given)
    populations = [loop.population for loop in (*history.loops.values(), history) if loop.population.ratings]
    if not populations:
        raise UsageError(
            f"`ensemble.guidance_from`: the run in {record} had no ensemble, and so no guidance."
        )
    ratings = populations[-1].ratings
    seeds = []
    for name in sorted(ratings, key=lambda name: -ratings[name])[:MAX_INHERITED]:
        if not (files := read_folder(guidance_folder(record, name))[0]):
            raise UsageError(
                f"`ensemble.guidance_from`: {guidance_folder(record, name)} is missing or empty."
            )
        seeds.append(SeedGuidance(files, f"{name} of run {history.run.run_id}", ratings[name]))
    return seeds


def _solvers(repo: Repo, given: str) -> list[SeedSolver]:
    """The earlier run's valid candidates, the best first. Any strategy leaves some."""
    record, history = _earlier_run(repo, "solvers_from", given)
    source = Repo.find(record)
    scored = [
        (judged.verdict.score, judged.candidate)
        for iteration in history.iterations.values()
        if iteration.epoch == history.epoch
        for judged in iteration.judged.values()
        if judged.verdict.score is not None and judged.verdict.outcome != "repeat"
    ]
    found = {history.best_commit: "the best"} if history.has_gain else {}
    found |= {c.commit: c.line for _, c in sorted(scored, key=lambda pair: -history.sign * pair[0])}
    if not found:
        raise UsageError(f"`ensemble.solvers_from`: the run in {record} has no valid candidate.")
    by_tree: dict[str, SeedSolver] = {}
    for commit, line in list(found.items())[:100]:
        try:
            tree = source.tree(commit)
        except GitError:
            raise UsageError(f"`ensemble.solvers_from`: {source.root} lacks the commit of {line}.") from None
        by_tree.setdefault(tree, SeedSolver(source, commit, f"{line} of run {history.run.run_id}"))
    return list(by_tree.values())
