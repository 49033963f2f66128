"""`eat compare`: named runs of several strategies in turn, each with the same budget."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from agent_team.errors import EatError, UsageError
from agent_team.home import check_run_name, record_path
from agent_team.journal.history import History
from agent_team.journal.journal import read_history
from agent_team.journal.lock import require_idle
from agent_team.machine.git.repo import Repo
from agent_team.referee.standing import current_verification
from agent_team.report.run import Run, open_run
from agent_team.run.plan import Plan, plan_launch
from agent_team.run.preflight import run_preflight
from agent_team.run.request import LaunchRequest
from agent_team.run.verify import verify
from agent_team.units import show_dollars

ITERATIONS = 200
"""The default limit. It is high, so that the budget ends a run first."""
_GO_ON = "Repeat the command to go on."
_ANOTHER = "or give `--run NAME` to start another comparison"
_ROUNDING_USD = 1e-5


@dataclass(frozen=True)
class Experiment:
    """What to compare. Its runs are named NAME-STRATEGY-REPEAT."""

    name: str
    strategies: Sequence[str]
    budget_each_usd: float
    repeats: int
    iterations: int | None = None
    team_size: int | None = None
    gpus: str | None = None

    @property
    def total_usd(self) -> float:
        return self.budget_each_usd * self.repeats * len(self.strategies)

    def launches(self) -> list[LaunchRequest]:
        """All runs, in order. Each repeat begins with a different strategy, so that the time of day favours none."""
        found = []
        for repeat in range(self.repeats):
            first = repeat % len(self.strategies)
            for strategy in [*self.strategies[first:], *self.strategies[:first]]:
                found.append(
                    LaunchRequest(
                        name=check_run_name(f"{self.name}-{strategy}-{repeat + 1}"),
                        strategy=strategy,
                        budget_usd=self.budget_each_usd,
                        iterations=self.iterations or ITERATIONS,
                        team_size=self.team_size,
                        gpus=self.gpus,
                    )
                )
        return found


def play_all(
    repo: Repo,
    experiment: Experiment,
    play: Callable[[Plan], History],
    say: Callable[[str], None],
    stopped: Callable[[], bool],
) -> dict[str, list[Run]]:
    """The runs by strategy. Those that have finished are not played again, and an interrupted one resumes."""
    launches = experiment.launches()
    start = repo.head()
    histories = {launch.name: read_history(repo.root / record_path(launch.name)) for launch in launches}
    to_play = [launch for launch in launches if not _is_finished(histories[launch.name])]
    begun = [history for history in histories.values() if history.launches]
    for launch in launches:
        require_idle(repo.root / record_path(launch.name))
        require_same_terms(launch, histories[launch.name], begun)
        if to_play:
            _require_same_start(repo, histories[launch.name], start)
    # Check every strategy now, so that a fault in the last one shows before any money is spent.
    for launch in {launch.strategy: launch for launch in to_play}.values():
        plan = plan_launch(repo, launch)
        require_same_means(plan.models, plan.settings.team_size, begun)
    if spent := _spent(histories):
        say(f"{len(launches) - len(to_play)} of them have finished, and {show_dollars(spent)} is spent.")

    for number, launch in enumerate(launches, 1):
        history = histories[launch.name]
        if stopped():
            raise EatError(f"The comparison was stopped. {_GO_ON}")
        if launch in to_play:
            if repo.tree(repo.head()) != repo.tree(start):
                raise EatError(
                    f"HEAD has moved. Check out {start[:12]} again, and repeat the command to go on."
                )
            say(f"\nRun {number} of {len(launches)}: {launch.name}")
            others = _spent(histories) - history.ledger.spent()
            plan = plan_launch(repo, within(launch, experiment.total_usd - others))
            try:
                history = play(plan)
            except EatError as error:
                raise EatError(
                    f"{launch.name} failed: {error}\nOnce that is put right, {_GO_ON.lower()}"
                ) from None
            histories[launch.name] = history
            if not _is_finished(history):
                raise EatError(f"{launch.name} was stopped. {_GO_ON}")
        if history.has_gain and not current_verification(history):
            histories[launch.name] = _verified(repo, launch.name, history, say)

    runs: dict[str, list[Run]] = {strategy: [] for strategy in experiment.strategies}
    for launch in launches:
        runs[launch.strategy or ""].append(open_run(repo.root / record_path(launch.name)))
    return runs


def _is_finished(history: History) -> bool:
    return bool(history.launches) and history.state.state == "finished"


def _spent(histories: dict[str, History]) -> float:
    return sum(history.ledger.spent() for history in histories.values())


def within(launch: LaunchRequest, left_usd: float) -> LaunchRequest:
    """Lower the run's budget to what is left of the total, as earlier runs may have passed a best-effort cap."""
    if left_usd <= 0:
        raise EatError(
            f"The total is spent, as earlier runs passed their best-effort caps, so {launch.name} can't run."
        )
    return replace(launch, budget_usd=min(launch.budget_usd or 0, round(left_usd, 6)))


def require_same_terms(launch: LaunchRequest, history: History, begun: Iterable[History]) -> None:
    """Refuse to go on with a run that had another budget or length. `begun` are the comparison's runs so far."""
    if not history.launches:
        return
    settings = history.launch.settings
    if settings.strategy != launch.strategy or settings.iterations != launch.iterations:
        raise UsageError(
            f"The run {launch.name} exists, with {settings.iterations} iterations of {settings.strategy}. "
            f"Ask for the same, {_ANOTHER}."
        )
    # `within` takes from a run's budget at most what the others overshot.
    overshot = sum(_overshoot(other) for other in begun if other is not history)
    missing = (launch.budget_usd or 0) - settings.budget_usd
    if not 0 <= missing <= overshot + _ROUNDING_USD:
        raise UsageError(
            f"The run {launch.name} exists, with a budget of {show_dollars(settings.budget_usd)}. "
            f"Ask for the same, {_ANOTHER}."
        )


def _overshoot(history: History) -> float:
    return max(0, history.ledger.spent() - history.launch.settings.budget_usd)


def require_same_means(models: Sequence[str], team_size: int, begun: Iterable[History]) -> None:
    """Refuse other models or another team size. Environment variables choose the models, and may have changed."""
    for history in begun:
        earlier = history.launch
        if _model_names(earlier.models) != _model_names(models):
            raise UsageError(
                f"The run {history.run.name} used {_model_names(earlier.models)}, and further runs would use "
                f"{_model_names(models)}. Choose the same models, {_ANOTHER}."
            )
        if earlier.settings.team_size != team_size:
            raise UsageError(
                f"The run {history.run.name} had `--team-size {earlier.settings.team_size}`. "
                f"Ask for the same, {_ANOTHER}."
            )


def _model_names(described: Sequence[str]) -> str:
    """The names without their prices, which an upgrade of EAT may change."""
    return ", ".join(sorted({text.partition(" (")[0] for text in described})) or "the default model"


def _require_same_start(repo: Repo, history: History, start: str) -> None:
    if history.epoch and repo.tree(history.pinned.source_commit) != repo.tree(start):
        raise UsageError(
            f"The run {history.run.name} began at {history.pinned.source_commit[:12]}, and HEAD is elsewhere. "
            f"Check that commit out, {_ANOTHER}."
        )


def _verified(repo: Repo, name: str, history: History, say: Callable[[str], None]) -> History:
    """Try again to verify a result that its run did not verify at its end."""
    preflight = run_preflight(
        repo, history.pinned.baseline_commit, history.launch.settings, LaunchRequest(name=name)
    )
    try:
        asyncio.run(verify(preflight, None))
    except EatError as error:
        say(f"{name} could not be verified: {error}")
    return read_history(preflight.record)
