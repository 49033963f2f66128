"""The cap for an agent program that calls the API by itself, as Claude Code does on a subscription.

The program asks before each request and reports after it. Its limit on output is fixed when it starts, so near the
end of the budget it is started again with a lower one.
"""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from agent_team.gateway.bounds import MIN_OUTPUT, CostBound
from agent_team.gateway.cache import CacheNeeds, cached_tokens, split_off_waiting
from agent_team.gateway.meter import GatewayToken, Meter
from agent_team.gateway.prices import REGIONAL_FACTOR, Rates, same_model
from agent_team.gateway.requests import LONGEST_REPLY
from agent_team.gateway.usage import ModelTotal, Usage
from agent_team.journal.events import Charged

MAIN = ""
"""The thread of the agent itself. Each sub-agent is a thread of its own."""
_OPENING_TOKENS = 20_000
"""What a program puts before the first prompt: its tools and its own instructions."""
_POLL_SECONDS = 0.02
_ROUNDING_USD = 1e-6


@dataclass
class _Thread:
    known: Usage
    """The usage of its latest request."""
    unsent_tokens: int = 0
    """At most this much has been added to the conversation since."""
    asked_at: float | None = None

    @property
    def max_prompt(self) -> int:
        return (self.known.prompt or _OPENING_TOKENS) + self.known.output + self.unsent_tokens


class SelfMeter:
    """Admits and books the requests of one agent that bypasses the gateway."""

    def __init__(self, meter: Meter, token: GatewayToken, model: str, rules_tokens: int = 0) -> None:
        self.stop: Literal["budget", "lower_limit"] | None = None if meter.affords(token) else "budget"
        """Why the agent's turn has to end before its next request."""
        self._meter = meter
        self._policy = meter.cache_policy
        self._token = token
        self._needs = token.cache or CacheNeeds("auto", "")
        self._named_model = model
        self._models = {model}
        self._output_limit = LONGEST_REPLY
        self._threads = {MAIN: _Thread(Usage(), rules_tokens)}
        self._unsettled_usd = 0.0

    @property
    def budget_left(self) -> float:
        return self._meter.journal.history.ledger.left(self._token.scopes[:1])

    @property
    def wants_hour_cache(self) -> bool:
        return self._policy.wants_hour(self._needs)

    def choose_output_limit(self, users_limit: int | None = None) -> int | None:
        """The output limit for a program about to start: what half of the money left buys. None if it needs none."""
        bound = self._bound(self._threads[MAIN], LONGEST_REPLY)
        affordable = bound.output_for((self.budget_left + bound.input_usd) / 2)
        self._output_limit = min(max(affordable, MIN_OUTPUT), users_limit or LONGEST_REPLY)
        return self._output_limit if self._output_limit < LONGEST_REPLY else users_limit

    def resumes(self, known: Usage) -> None:
        """The conversation began earlier, and this was the usage of its latest request."""
        self._threads[MAIN].known = known

    async def before_request(self, thread: str, new_tokens: int) -> bool:
        """Wait until the thread's next request fits. If it returns False, `stop` says why it must not be sent."""
        state = self._threads.setdefault(thread, _Thread(Usage()))
        state.unsent_tokens += new_tokens
        self.ended(thread)
        while not self.stop:
            await self._meter.gate.passed()
            bound = self._bound(state, self._output_limit)
            output = self._meter.decide(self._token, bound)
            if output == bound.max_output:
                self._token.held[thread] = bound.usd(bound.max_output)
                self._note_wait(state)
                return True
            # Ending the turn now would cut off the agent's other requests, and lose what they cost.
            if output != "wait" and not self._token.held:
                self.stop = "budget" if output == "no" else "lower_limit"
                if output == "no":
                    self._meter.note_out_of_money(self._token, bound)
            await asyncio.sleep(_POLL_SECONDS)
        return False

    def used(self, thread: str, model: str, usage: Usage) -> None:
        """Book one request by the task's prices."""
        state = self._threads.setdefault(thread, _Thread(Usage()))
        parts = self._meter.prices.itemise(model, usage) or {}
        parts, expired = split_off_waiting(parts, usage, state.known)
        self._policy.saw_new_text(self._needs, usage.cache_write - expired, self._rates())
        state.known = usage
        state.unsent_tokens = 0
        named = self._named_model
        if thread == MAIN and named and model not in self._models and not same_model(named, model):
            self._meter.journal.warn(f"An agent ran on {model}, and not on {named}.")
        self._models.add(model)
        self._token.answered += 1
        if self._token.last_requests:
            self._token.last_requests -= 1
        self._book(parts)

    def compacted(self, thread: str) -> None:
        """The program does not report what a summary cost. It read the whole conversation, so that much is booked."""
        if state := self._threads.get(thread):
            self._book({"cache_read": state.known.prompt * self._rates().cache_read})

    def ended(self, thread: str | None = None) -> None:
        """No request of this thread, or of any, is in flight any more."""
        if thread is None:
            self._token.held.clear()
        self._token.held.pop(thread or MAIN, None)

    def totalled(self, session: str, models: Sequence[ModelTotal]) -> None:
        """Book what the program's running totals for the conversation show beyond the reported requests."""
        journal = self._meter.journal
        total = sum(map(self._price_of, models))
        before = journal.history.ledger.session_totals.get(session, 0.0)
        new = total - before if total >= before else total  # a program that was killed starts again from 0
        # After a crash, the total may also cover the requests that the launch before had booked.
        booked = journal.history.ledger.since_total.get(self._token.path, 0.0)
        covers_them = new >= booked - _ROUNDING_USD
        usd = max(0.0, new - (booked if covers_them else self._unsettled_usd))
        self._unsettled_usd = 0
        journal.append(
            Charged(path=self._token.path, usd=usd, source="sdk", session=session, session_total_usd=total)
        )

    def _book(self, parts: dict[str, float]) -> None:
        if usd := sum(parts.values()):
            self._unsettled_usd += usd
            self._meter.journal.append(Charged(path=self._token.path, usd=usd, source="sdk", parts=parts))

    def _price_of(self, model: ModelTotal) -> float:
        """The program's own figure, unless the task sets a price for the model or the program only guessed one."""
        prices = self._meter.prices
        ours = (
            prices.cost(model.name, model.usage) if model.guessed or model.name in prices.overrides else None
        )
        return model.usd if ours is None else ours

    def _note_wait(self, state: _Thread) -> None:
        now = time.time()
        if state.asked_at is not None:
            tokens = cached_tokens(state.known)
            self._policy.saw_wait(self._needs, now - state.asked_at, tokens, self._rates(), renewable=False)
        state.asked_at = now

    def _rates(self, prompt_tokens: int = 0) -> Rates:
        """The rates of the most expensive model that the agent has used."""
        known = (self._meter.prices.rates(model, prompt_tokens) for model in self._models)
        return max(filter(None, known), key=lambda rates: rates.output, default=Rates(0, 0, 0, 0, 0))

    def _bound(self, state: _Thread, limit: int) -> CostBound:
        rates = self._rates(state.max_prompt).times(REGIONAL_FACTOR)
        input_usd = state.max_prompt * max(rates.input, rates.cache_write_1h)
        return CostBound(input_usd, rates.output, limit, min(limit, MIN_OUTPUT), limit)
