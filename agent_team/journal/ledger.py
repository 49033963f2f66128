"""What has been spent, by path, and whether an average request still fits a share of the budget."""

from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from agent_team.journal.events import Charged, RequestClosed, RequestOpened

LAST_TURN_REQUESTS = 2
"""One to save the work, one to report."""
_MAX_RESERVED = 0.35
"""The largest part of a share that is kept back for last turns."""
_RECENT_REQUESTS = 8
_ROUNDING = 1e-9


@dataclass(frozen=True)
class BudgetScope:
    """A limit on what is spent at `path` and below it. The run's own has the empty path."""

    path: str
    usd: float
    min_requests: int = 0
    """An inner share stretches to this many requests, so that it is usable when requests are expensive."""


@lru_cache(maxsize=256)
def prefixes(path: str) -> tuple[str, ...]:
    parts = path.split("/")
    return tuple("/".join(parts[:length]) for length in range(len(parts) + 1))


class Ledger:
    """A fold over the journal's money events. Only `apply` changes it."""

    def __init__(self) -> None:
        self.requests = 0
        self.estimated_usd = 0.0
        self.eval_usd = 0.0
        self.unmetered = False
        """Whether an agent has worked whose cost could only be estimated."""
        self.open: dict[int, RequestOpened] = {}
        self.session_totals: dict[str, float] = {}
        self.since_total: dict[str, float] = {}
        """For each agent, what was booked request by request since its program last gave its running total."""
        self._spent: defaultdict[str, float] = defaultdict(float)
        self._recent: defaultdict[str, deque[float]] = defaultdict(lambda: deque(maxlen=_RECENT_REQUESTS))

    def apply(self, event: RequestOpened | RequestClosed | Charged) -> None:
        if isinstance(event, RequestOpened):
            self.requests = max(self.requests, event.id)
            self.open[event.id] = event
        elif isinstance(event, Charged):
            self._charge(event)
        elif opened := self.open.pop(event.id, None):
            self._book(opened.path, event.usd)
            if event.estimate:
                self.estimated_usd += event.usd
            elif (event.tokens or event.usd) and not opened.renewal:
                self._note_request(opened.path, event.usd)

    def spent(self, path: str = "") -> float:
        return self._spent.get(path, 0.0)

    def request_cost(self, path: str = "") -> float:
        """The mean of the latest requests under `path`, so that one expensive request does not block cheap ones."""
        recent = self._recent.get(path)
        return sum(recent) / len(recent) if recent else 0.0

    def in_flight(self, path: str = "") -> list[RequestOpened]:
        return [opened for opened in self.open.values() if path in prefixes(opened.path)]

    def reserved(self, path: str = "") -> float:
        """The most that the requests in flight can cost."""
        return sum(opened.reserved_usd for opened in self.in_flight(path))

    def unsettled(self) -> list[RequestClosed]:
        """How the open requests are booked if their answers never come."""
        return [RequestClosed(id=n, usd=open.reserved_usd, estimate=True) for n, open in self.open.items()]

    def limit(self, scope: BudgetScope) -> float:
        return max(scope.usd, scope.min_requests * self.request_cost(scope.path))

    def left(self, scopes: Sequence[BudgetScope]) -> float:
        return max(0.0, min(self.limit(scope) - self.spent(scope.path) for scope in scopes))

    def room(self, scope: BudgetScope, working: Sequence[str] = ()) -> float:
        """What is left of a share, less a last turn for each agent whose path is in `working`."""
        limit = self.limit(scope)
        agents = sum(scope.path in prefixes(path) for path in working)
        last_turns = agents * LAST_TURN_REQUESTS * self.request_cost(scope.path)
        return limit - self.spent(scope.path) - min(last_turns, _MAX_RESERVED * limit) + _ROUNDING

    def covers(self, scopes: Sequence[BudgetScope], usd: float) -> bool:
        """Whether a fixed cost fits every share now, and fits the first whatever the requests in flight cost."""
        budget = scopes[0]
        fits_budget = usd + self.reserved(budget.path) <= self.room(budget)
        return fits_budget and all(usd <= self.room(scope) for scope in scopes)

    def admits(
        self, scopes: Sequence[BudgetScope], working: Sequence[str] = (), unjournalled: Sequence[str] = ()
    ) -> Literal["yes", "wait", "no"]:
        """Whether an average request fits every share, beside a last turn for each of the `working` agents.

        "wait" means that it depends on what the requests in flight turn out to cost. This paces the shares. The
        budget itself is held by each request's own upper bound, in `gateway/bounds.py`. `unjournalled` has the path
        of each request in flight that bypasses the gateway.
        """
        answer: Literal["yes", "wait"] = "yes"
        for scope in scopes:
            usual = self.request_cost(scope.path)
            room = self.room(scope, working)
            if room < max(usual, 2 * _ROUNDING):
                return "no"
            flying = len(self.in_flight(scope.path)) + sum(
                scope.path in prefixes(path) for path in unjournalled
            )
            if room < (flying + 1) * usual:
                answer = "wait"
        return answer

    def _charge(self, event: Charged) -> None:
        self._book(event.path, event.usd)
        if event.source == "eval":
            self.eval_usd += event.usd
        elif event.source == "clock":
            self.estimated_usd += event.usd
            self.unmetered = True
        elif event.session_total_usd is None:
            self._note_request(event.path, event.usd)
            self.since_total[event.path] = self.since_total.get(event.path, 0.0) + event.usd
        else:
            self.session_totals[event.session] = event.session_total_usd
            self.since_total.pop(event.path, None)

    def _note_request(self, path: str, usd: float) -> None:
        for prefix in prefixes(path):
            self._recent[prefix].append(usd)

    def _book(self, path: str, usd: float) -> None:
        for prefix in prefixes(path):
            self._spent[prefix] += usd
