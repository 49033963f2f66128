"""Admitting model requests against the budget, and booking them in the journal."""

import asyncio
import secrets
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal, Protocol

from agent_team.gateway.bounds import CostBound, allowed_output
from agent_team.gateway.cache import CacheNeeds, CachePolicy
from agent_team.gateway.faults import Fault
from agent_team.gateway.prices import Prices
from agent_team.gateway.usage import Usage
from agent_team.journal.events import Charged, RequestClosed, RequestOpened
from agent_team.journal.journal import Journal
from agent_team.journal.ledger import BudgetScope

OUT_OF_BUDGET = Fault("budget", "its share of the budget is spent")
_POLL_SECONDS = 0.02
_WRAP_UP_SECONDS = 200
"""An agent that has run out of money should end within this time, which frees the money reserved for it."""


class Gate(Protocol):
    """Holds requests back while the run is paused."""

    @property
    def paused(self) -> bool: ...

    async def passed(self) -> None:
        """Returns when the run is not paused."""


@dataclass
class GatewayToken:
    """Lets one agent or eval call the model through the gateway, and holds its state there."""

    path: str
    scopes: tuple[BudgetScope, ...]
    is_agent: bool
    secret: str = field(default_factory=lambda: secrets.token_hex(16))
    cache: CacheNeeds | None = None
    """Set if the gateway chooses the life of its prompts' cache."""
    last_requests: int | None = None
    """How many requests its last turn has left; None before that turn."""
    fault: Fault | None = None
    """Why its latest request failed."""
    refusal: Fault | None = None
    """Set once the model has declined. No further request of the agent is sent."""
    rejected_model: str | None = None
    """The model of its latest request, if the API answered that with an error."""
    answered: int = 0
    out_of_money_at: float | None = None
    held: dict[str, float] = field(default_factory=dict)
    """The cost bounds of its in-flight requests that bypass the gateway, by thread (the agent or a sub-agent)."""
    on_loss: Callable[[float], None] | None = None
    """Called when the API drops a request, with the seconds that were lost on it."""


@dataclass(frozen=True)
class Grant:
    """Permission to send one request."""

    number: int
    """Its id in the ledger."""
    choice: int
    """The index of the bound, and so of the form of the request, that was chosen."""
    output: int
    """Its limit on output tokens."""


class Refused(Exception):
    """The request is not sent."""

    def __init__(self, fault: Fault) -> None:
        self.fault = fault


class Meter:
    """The one place where a model request is allowed, and where its cost is written down."""

    def __init__(self, journal: Journal, prices: Prices, gate: Gate) -> None:
        self.journal = journal
        self.prices = prices
        self.gate = gate
        self.tokens: dict[str, GatewayToken] = {}
        self.cache_policy = CachePolicy()
        self.refusals = 0
        """How many agents the model has declined in this launch."""
        self._ledger = journal.history.ledger
        self._entry_usd = 0.0
        """The budget that a new agent needs, learnt from the latest agent whose very first request was refused."""

    @contextmanager
    def token(self, path: str, scopes: tuple[BudgetScope, ...], *, agent: bool) -> Iterator[GatewayToken]:
        token = GatewayToken(path, scopes, is_agent=agent)
        self.tokens[token.secret] = token
        try:
            yield token
        finally:
            del self.tokens[token.secret]

    def is_spent(self, scopes: Sequence[BudgetScope]) -> bool:
        """Whether an agent that started now would be refused its first request."""
        return self._ledger.admits(scopes) == "no" or self._ledger.left(scopes[:1]) < self._entry_usd

    def is_overdrawn(self, token: GatewayToken) -> bool:
        return self._ledger.room(token.scopes[0]) < 0

    def affords(self, token: GatewayToken) -> bool:
        """Whether a request of average cost would fit, now or once those in flight have ended."""
        return self._admits(token, self._working(token)) != "no"

    def has_ample_room(self, token: GatewayToken, bound: CostBound) -> bool:
        """Whether the budget could take this request at once, with an ample limit on its output."""
        budget = token.scopes[0]
        free = self._ledger.room(budget, self._working(token)) - self._in_flight_usd(budget)
        return bound.usd(bound.ample_output) <= free

    async def open(self, token: GatewayToken, model: str, bounds: Sequence[CostBound]) -> Grant:
        """Wait for room in the budget, and journal the request. Raises Refused if there will be none.

        `bounds` has one entry for each form in which the request could be sent, from the preferred to the cheapest.
        """
        while True:
            await self.gate.passed()
            room = self._ledger.room(token.scopes[0], self._working(token))
            fitting = (n for n, bound in enumerate(bounds) if bound.usd(bound.ample_output) <= room)
            choice = next(fitting, len(bounds) - 1)
            if (output := self.decide(token, bounds[choice])) != "wait":
                break
            await asyncio.sleep(_POLL_SECONDS)
        if output == "no" or token.secret not in self.tokens:
            self.note_out_of_money(token, bounds[choice])
            raise Refused(OUT_OF_BUDGET)
        if token.last_requests is None:
            token.out_of_money_at = None
        else:
            token.last_requests -= 1
        return Grant(self._journal_request(token, model, bounds[choice].usd(output)), choice, output)

    def open_renewal(self, token: GatewayToken, model: str, bound: CostBound) -> int | None:
        """Journal a renewal of the cache and return its id, if it fits at once."""
        if self.gate.paused or token.secret not in self.tokens or not self.has_ample_room(token, bound):
            return None
        if self._admits(token, self._working(token)) != "yes":
            return None
        return self._journal_request(token, model, bound.input_usd, renewal=True)

    def close(self, token: GatewayToken, number: int, usage: Usage, parts: Mapping[str, float]) -> None:
        """Book a request whose final usage is known. `parts` are its dollars."""
        if not (opened := self._ledger.open.get(number)):  # it was already booked when the run ended
            return
        usd = sum(parts.values())
        if opened.renewal:
            parts = {"cache_renewal": usd}
        elif usage.counts():
            token.answered += 1
        elif token.last_requests is not None:  # a failed request does not count against the last turn
            token.last_requests += 1
        rounded = {name: round(part, 9) for name, part in parts.items()}
        self.journal.append(RequestClosed(id=number, usd=usd, tokens=usage.counts(), parts=rounded))

    def close_broken(self, number: int, usage: Usage, usd: float) -> None:
        if number in self._ledger.open:
            self.journal.append(RequestClosed(id=number, usd=usd, estimate=True, tokens=usage.counts()))

    async def charge(self, path: str, scopes: Sequence[BudgetScope], usd: float) -> bool:
        """Book an eval's fixed cost, once the requests in flight leave room for it. False if it can't fit."""
        while not self._ledger.covers(scopes, usd):
            if any(usd > self._ledger.room(scope) for scope in scopes):
                return False
            await asyncio.sleep(_POLL_SECONDS)
        self.journal.append(Charged(path=path, usd=usd, source="eval"))
        return True

    def saw_refusal(self, token: GatewayToken, refusal: Fault) -> None:
        if token.is_agent and not token.refusal:
            token.refusal = refusal
            self.refusals += 1

    def saw_time(self, token: GatewayToken, usd: float) -> None:
        """Book an estimate by the hour, for an agent that reports no cost."""
        token.answered += 1
        self.journal.append(Charged(path=token.path, usd=usd, source="clock"))

    def decide(self, token: GatewayToken, bound: CostBound) -> int | Literal["wait", "no"]:
        """The limit on output with which a request may be sent now."""
        working = self._working(token)
        output = self._allowed(token, bound, working)
        if output != "no" or token.out_of_money_at is not None:
            return output
        # An agent that is wrapping up may leave some of its reserve unspent, so wait if that would be enough.
        ending = [other.path for other in self.tokens.values() if _wraps_up(other)]
        staying = [path for path in working if path not in ending]
        return "no" if self._allowed(token, bound, staying) == "no" else "wait"

    def note_out_of_money(self, token: GatewayToken, bound: CostBound) -> None:
        room = self._ledger.room(token.scopes[0], self._working(token))
        token.out_of_money_at = token.out_of_money_at or time.monotonic()
        needed = bound.usd(bound.min_output)
        if token.is_agent and not token.answered and needed > room:
            self._entry_usd = needed + self._ledger.left(token.scopes[:1]) - room

    def _allowed(
        self, token: GatewayToken, bound: CostBound, working: list[str]
    ) -> int | Literal["wait", "no"]:
        budget = token.scopes[0]
        usual = self._admits(token, working)
        if usual == "no" or bound.usd(bound.min_output) > self._ledger.room(budget, working):
            return "no"
        if usual == "wait":
            return "wait"
        # The output limit may reach into the reserve for last turns, since a truncated reply is wasted money.
        return allowed_output(bound, self._ledger.room(budget), self._in_flight_usd(budget))

    def _in_flight_usd(self, budget: BudgetScope) -> float:
        past_gateway = sum(usd for token in self.tokens.values() for usd in token.held.values())
        return self._ledger.reserved(budget.path) + past_gateway

    def _admits(self, token: GatewayToken, working: list[str]) -> Literal["yes", "wait", "no"]:
        if token.last_requests == 0:
            return "no"
        past_gateway = [other.path for other in self.tokens.values() for _ in other.held]
        return self._ledger.admits(token.scopes, working, past_gateway)

    def _working(self, token: GatewayToken) -> list[str]:
        """The paths of the agents whose last turns this token must leave money for."""
        if token.last_requests is not None:
            return []
        agents = (other for other in self.tokens.values() if other.is_agent)
        return [other.path for other in agents if other.answered or other is token]

    def _journal_request(self, token: GatewayToken, model: str, usd: float, *, renewal: bool = False) -> int:
        number = self._ledger.requests + 1
        self.journal.append(
            RequestOpened(id=number, path=token.path, model=model, reserved_usd=usd, renewal=renewal)
        )
        return number


def _wraps_up(token: GatewayToken) -> bool:
    since = token.out_of_money_at
    return since is not None and time.monotonic() - since < _WRAP_UP_SECONDS
