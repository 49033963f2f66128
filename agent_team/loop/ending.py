"""Why a loop ends. These are pure functions of its iterations and its limits."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import takewhile

from agent_team.journal.progress import Iteration
from agent_team.units import show_dollars

STOPPED = "stopped on request"
SPENT = "the budget is spent"
TIME_UP = "its time is up"
ALL_DONE = "all iterations are done"
TASK_DONE = "done.sh says that the task is done"
NO_WORKER = "the strategy has no next worker"
STUCK = "the agents are stuck"
NO_PATIENCE = "`patience` is used up"

MAX_FAILURES = 3
STUCK_ITERATIONS = 3
_STUCK_PART_OF_BUDGET = 0.25
_MUCH_UNSPENT = 0.25
_MAX_LEFT_OVER = 0.1
_ROUNDING = 1e-9


def is_stop(reason: str) -> bool:
    """Whether a run that ended for this reason is stopped rather than finished."""
    return reason.startswith((STOPPED, STUCK))


@dataclass(frozen=True)
class Standing:
    """A loop between two iterations, held against its limits."""

    iterations_left: int
    out_of_money: bool = False
    seconds_left: float | None = None
    iterations_since_gain: int = 0
    patience: int | None = None


def limit_reached(standing: Standing) -> str | None:
    if standing.iterations_left <= 0:
        return ALL_DONE
    if standing.out_of_money:
        return SPENT
    if standing.seconds_left is not None and standing.seconds_left <= 0:
        return TIME_UP
    if standing.patience and standing.iterations_since_gain >= standing.patience:
        return f"{NO_PATIENCE}: {standing.iterations_since_gain} iteration(s) in a row gained nothing"
    return None


def too_little_left(left_usd: float, budget_usd: float, useful_role_usd: float) -> bool:
    """Whether what is left is too little for one role's useful work, and also under a tenth of the budget."""
    return left_usd + _ROUNDING < min(useful_role_usd, _MAX_LEFT_OVER * budget_usd)


def changed_a_file(iteration: Iteration) -> bool:
    if iteration.results:
        return any(result.changed or result.measured for result in iteration.results.values())
    candidates = iteration.proposed.candidates if iteration.proposed else ()
    return any(candidate.commit != iteration.started.start for candidate in candidates)


def without_change(newest_first: Iterable[Iteration]) -> list[Iteration]:
    """The latest stretch of iterations whose agents worked and changed no file."""
    return list(takewhile(lambda iteration: not changed_a_file(iteration), _worked(newest_first)))


def without_gain(newest_first: Iterable[Iteration]) -> list[Iteration]:
    """The latest stretch of iterations whose agents worked and had nothing promoted."""
    return list(takewhile(lambda iteration: not iteration.promoted, _worked(newest_first)))


def _worked(iterations: Iterable[Iteration]) -> Iterable[Iteration]:
    return (it for it in iterations if it.finished and not it.finished.failure and not it.finished.idle)


@dataclass(frozen=True)
class Stall:
    """Iterations in a row that changed no file, and what they cost."""

    iterations: int
    usd: float
    budget_usd: float

    @property
    def warns(self) -> bool:
        return self.iterations >= STUCK_ITERATIONS

    @property
    def stops(self) -> bool:
        return self.warns and self.usd >= _STUCK_PART_OF_BUDGET * self.budget_usd

    @property
    def facts(self) -> str:
        return f"{self.iterations} iterations in a row changed no file, and cost {show_dollars(self.usd)}"

    @property
    def warning(self) -> str:
        limit = show_dollars(_STUCK_PART_OF_BUDGET * self.budget_usd)
        return f"The agents may be stuck: {self.facts}. The run stops once such iterations have cost {limit}."


def with_unspent(reason: str, spent_usd: float, budget_usd: float, resume_command: str) -> str:
    """Adds that much of the budget is unspent, if a count of iterations was the limit."""
    left = budget_usd - spent_usd
    if not reason.startswith((ALL_DONE, NO_PATIENCE)) or left < _MUCH_UNSPENT * budget_usd:
        return reason
    unspent = f"{show_dollars(left)} of {show_dollars(budget_usd)} unspent"
    if reason == ALL_DONE:
        return f"{reason}, with {unspent}; `{resume_command} --iterations N` goes on"
    return f"{reason}, with {unspent}; commit a higher `patience`, and `{resume_command}` goes on"
