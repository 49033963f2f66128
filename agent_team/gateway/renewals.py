"""Keeping a waiting agent's prompt in the cache, by sending it again with no output just before it would expire."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from agent_team.errors import EatError
from agent_team.gateway.bounds import cost_bound
from agent_team.gateway.cache import RENEWAL_MARGIN, cached_tokens, max_renewals
from agent_team.gateway.meter import GatewayToken, Meter
from agent_team.gateway.prices import Rates
from agent_team.gateway.prompts import AnsweredPrompt
from agent_team.gateway.replies import AnthropicReader
from agent_team.gateway.requests import ApiRequest
from agent_team.gateway.upstream import BROKEN, UNSENT, Connection

_LOOK_SECONDS = 3
_TOO_LATE_SECONDS = 5
_ANSWER_SECONDS = 60


@dataclass
class _Waiting:
    answered: AnsweredPrompt
    token: GatewayToken
    request: ApiRequest
    connection: Connection
    renewals_left: int


class Renewals:
    """The conversations whose agents are running a tool."""

    def __init__(self, meter: Meter, now: Callable[[], float]) -> None:
        self._meter = meter
        self._now = now
        self._waiting: list[_Waiting] = []

    def begin(
        self,
        answered: AnsweredPrompt,
        token: GatewayToken,
        request: ApiRequest,
        connection: Connection,
        rates: Rates,
    ) -> None:
        self._waiting.append(_Waiting(answered, token, request.as_renewal(), connection, max_renewals(rates)))

    def end(self, answered: AnsweredPrompt | None) -> None:
        self._waiting = [waiting for waiting in self._waiting if waiting.answered is not answered]

    async def keep_renewing(self) -> None:
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            with suppress(EatError):  # the journal's disk is full, which the loop deals with
                await self.renew_due()

    async def renew_due(self) -> None:
        now = self._now()
        self._waiting = [waiting for waiting in self._waiting if self._is_worth_keeping(waiting, now)]
        due = [waiting for waiting in self._waiting if waiting.answered.expires_at - RENEWAL_MARGIN <= now]
        await asyncio.gather(*map(self._renew, due))

    def _is_worth_keeping(self, waiting: _Waiting, now: float) -> bool:
        in_time = now < waiting.answered.expires_at - _TOO_LATE_SECONDS
        works = waiting.token.secret in self._meter.tokens and not waiting.token.refusal
        return in_time and works and waiting.renewals_left > 0 and waiting.connection.upstream.renews_cache

    async def _renew(self, waiting: _Waiting) -> None:
        request = waiting.request
        answered = waiting.answered
        prices = self._meter.prices
        bound = cost_bound(request, answered.usage.prompt, prices, "standard")
        if (number := self._meter.open_renewal(waiting.token, request.model, bound)) is None:
            return
        waiting.renewals_left -= 1
        sent_at = self._now()
        reader = AnthropicReader(streaming=False)
        status = await self._send(waiting, reader)
        if reader.complete or status not in (None, 200):
            self._meter.close(
                waiting.token, number, reader.usage, prices.itemise(request.model, reader.usage) or {}
            )
        else:
            self._meter.close_broken(number, reader.usage, bound.input_usd)
            waiting.renewals_left = 0
        if 2 * reader.usage.cache_read > cached_tokens(answered.usage):
            answered.renewed_at = sent_at
        elif reader.complete or status == 400:  # this server can't renew, so rely on the 1-hour cache
            waiting.connection.upstream.renews_cache = False
            answered.renewable = False

    async def _send(self, waiting: _Waiting, reader: AnthropicReader) -> int | None:
        """The answer's status: 502 if the request never left, and None if it broke off."""
        request = waiting.request
        try:
            async with (
                asyncio.timeout(_ANSWER_SECONDS),
                await waiting.connection.send("POST", request.endpoint, request.body) as answer,
            ):
                reader.feed(await answer.read())
                reader.end()
                return answer.status
        except BROKEN as error:
            return 502 if isinstance(error, UNSENT) else None
