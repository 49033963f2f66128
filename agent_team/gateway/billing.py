"""Billing one request: bounding its cost and choosing its cache life before it is sent, and booking it afterwards."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from agent_team.gateway.bounds import CostBound, UnpricedModel, broken_reply_usd, cost_bound
from agent_team.gateway.cache import CacheNeeds, cached_tokens, split_off_waiting
from agent_team.gateway.faults import Fault
from agent_team.gateway.meter import GatewayToken, Meter, Refused
from agent_team.gateway.prices import Rates, same_model
from agent_team.gateway.prompts import AnsweredPrompt, Conversations, Prompt, max_prompt_tokens, read_prompt
from agent_team.gateway.renewals import Renewals
from agent_team.gateway.replies import ReplyReader
from agent_team.gateway.requests import SHORT_LIFE, ApiRequest
from agent_team.gateway.upstream import Connection
from agent_team.gateway.usage import Usage

# The API documents its token count as an estimate, so it is taken with a margin.
_COUNT_FACTOR = 1.02
_COUNT_MARGIN = 100
_WORTH_COUNTING = 1.05
"""The API is asked to count a prompt whose bound is more than this many times its known size."""
_MIN_BYTES_TO_COUNT = 500
_MAX_BYTES_PER_TOKEN = 4
"""A count that implies more is not believed, as some servers that imitate the API only pretend to count."""


@dataclass
class AdmittedRequest:
    """A request that the budget has room for, with all that is needed to book it."""

    token: GatewayToken
    connection: Connection
    request: ApiRequest
    """As it is to be sent."""
    number: int
    bound: CostBound
    prompt: Prompt
    before: AnsweredPrompt | None
    sent_at: float
    booked: bool = False


class Billing:
    """Decides in which form a request is sent, and what is booked for it."""

    def __init__(self, meter: Meter, now: Callable[[], float] = time.time) -> None:
        self.renewals = Renewals(meter, now)
        self._meter = meter
        self._prices = meter.prices
        self._now = now
        self._conversations = Conversations()
        self._policy = meter.cache_policy

    async def admit(
        self, token: GatewayToken, request: ApiRequest, connection: Connection
    ) -> AdmittedRequest:
        """Waits for room in the budget. Raises Refused."""
        if token.refusal:
            raise Refused(token.refusal)
        prompt = read_prompt(request)
        before = self._conversations.before(prompt)
        self.renewals.end(before)
        forms = [self._with_chosen_cache(token, request, before), request.with_one_server_tool_use()]
        tokens = max_prompt_tokens(prompt, before)
        known = before.usage.prompt if before else 0
        bounds = self._bounds(forms, tokens, connection)
        worth_counting = tokens > _WORTH_COUNTING * known and not self._meter.has_ample_room(token, bounds[0])
        if worth_counting and (counted := await connection.count_tokens(request)):
            bounds = self._bounds(forms, max(known, _with_margin(counted)), connection)
        grant = await self._meter.open(token, request.model, bounds)
        sent = forms[grant.choice].with_output_limit(grant.output)
        return AdmittedRequest(
            token, connection, sent, grant.number, bounds[grant.choice], prompt, before, self._now()
        )

    def book_free(self, admitted: AdmittedRequest) -> None:
        """For a request that never arrived, or that the API answered with an error."""
        if not admitted.booked:
            admitted.booked = True
            self._meter.close(admitted.token, admitted.number, Usage(), {})

    async def count_broken_text(self, admitted: AdmittedRequest, reader: ReplyReader) -> None:
        """Have the API count what a broken reply showed, which is free. Otherwise each byte is booked as a token."""
        if admitted.booked or reader.complete or len(reader.text) < _MIN_BYTES_TO_COUNT:
            return
        counting = admitted.request.with_only(reader.text.decode())
        if counted := await admitted.connection.count_tokens(counting):
            reader.counted_text_tokens = max(_with_margin(counted), len(reader.text) // _MAX_BYTES_PER_TOKEN)

    def book(self, admitted: AdmittedRequest, reader: ReplyReader, *, hung_up: bool = False) -> None:
        """`hung_up` says that the agent, and not the API, ended the reply early."""
        if reader.uncharged and not reader.complete:
            self.book_free(admitted)
        if admitted.booked:
            return
        admitted.booked = True
        request = admitted.request
        usage = reader.usage
        model = self._billed_model(request.model, reader.model)
        parts = self._prices.itemise(model, usage) or {}
        if not reader.complete:
            seconds = max(0, self._now() - admitted.sent_at)
            known_usd = sum(parts.values()) if usage.prompt else None
            usd = broken_reply_usd(reader, request, admitted.bound, known_usd, seconds, hung_up=hung_up)
            self._meter.close_broken(admitted.number, usage, usd)
            return
        parts, expired = split_off_waiting(parts, usage, admitted.before.usage if admitted.before else None)
        self._meter.close(admitted.token, admitted.number, usage, parts)
        self._learn(admitted, reader, expired)
        self._warn_of_surprises(admitted, reader, sum(parts.values()))

    def _bounds(self, forms: list[ApiRequest], tokens: int, connection: Connection) -> list[CostBound]:
        speed = connection.upstream.usual_speed
        try:
            return [cost_bound(form, tokens, self._prices, speed) for form in forms]
        except UnpricedModel as error:
            raise Refused(Fault("fatal", str(error))) from None

    def _billed_model(self, asked: str, answered: str) -> str:
        """The model to price a reply by: the one that answered, unless the task sets a price for the one asked for."""
        return answered if asked not in self._prices.overrides and self._prices.knows(answered) else asked

    def _with_chosen_cache(
        self, token: GatewayToken, request: ApiRequest, before: AnsweredPrompt | None
    ) -> ApiRequest:
        needs, rates = self._cache_terms(token, request)
        if not needs or not rates:
            return request
        if before:
            # A cache is renewed only while its agent's session is open.
            renewable = before.renewable and before.token == token.secret
            waited = self._now() - before.sent_at
            self._policy.saw_wait(needs, waited, cached_tokens(before.usage), rates, renewable=renewable)
        wants_hour = request.cache_life == SHORT_LIFE and self._policy.wants_hour(needs)
        return request.with_long_cache() if wants_hour else request

    def _cache_terms(
        self, token: GatewayToken, request: ApiRequest
    ) -> tuple[CacheNeeds | None, Rates | None]:
        # Other vendors serve Anthropic's API too, but with their own cache rules.
        if not token.cache or not request.cache_life or "claude" not in request.model:
            return None, None
        return token.cache, self._prices.rates(request.model)

    def _learn(self, admitted: AdmittedRequest, reader: ReplyReader, expired: int) -> None:
        token = admitted.token
        request = admitted.request
        before = admitted.before
        upstream = admitted.connection.upstream
        usage = reader.usage
        if not request.is_anthropic and request.fields.get("service_tier") in (None, "auto"):
            upstream.usual_speed = usage.speed  # an OpenAI project can default to a costlier tier
        if request.server_tool_uses and (usage.web_searches or reader.ran_server_steps):
            return  # the model read the prompt several times, so the usage does not give its size
        needs, rates = self._cache_terms(token, request)
        renewable = bool(needs and needs.life == "auto") and request.renewable and upstream.renews_cache
        answered = AnsweredPrompt(
            admitted.prompt, usage, admitted.sent_at, request.cache_life, renewable, token.secret
        )
        self._conversations.remember(answered, before)
        if not needs or not rates:
            return
        self._policy.saw_new_text(needs, usage.cache_write - expired, rates)
        if expired and before and before.cache_life == SHORT_LIFE and before.expires_at > admitted.sent_at:
            self._policy.saw_early_expiry(needs, expired, rates)
        if renewable and reader.awaits_tools and cached_tokens(usage):
            self.renewals.begin(answered, token, request, admitted.connection, rates)

    def _warn_of_surprises(self, admitted: AdmittedRequest, reader: ReplyReader, usd: float) -> None:
        asked = admitted.request.model
        journal = self._meter.journal
        if reader.model and asked not in self._prices.overrides and not same_model(asked, reader.model):
            journal.warn(f"The API answered a request for {asked} with {reader.model}.")
        if admitted.bound.usd(admitted.request.max_output) < usd and self._meter.is_overdrawn(admitted.token):
            journal.warn(
                f"The API billed more for a request to {asked} than its size and its limit allow, "
                "which took the run past its budget."
            )


def _with_margin(counted_tokens: int) -> int:
    return round(counted_tokens * _COUNT_FACTOR) + _COUNT_MARGIN
