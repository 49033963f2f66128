"""The most that a request can cost, how much output the budget allows it, and what to book if it breaks."""

import math
from dataclasses import astuple, dataclass, replace
from typing import Literal

from agent_team.gateway.prices import REGIONAL_FACTOR, Prices, Rates, unpriced
from agent_team.gateway.replies import ReplyReader
from agent_team.gateway.requests import LONG_LIFE, LONGEST_REPLY, MIN_THINKING, ApiRequest

AMPLE_OUTPUT = 32_000
"""Tokens. If its limit would be lower than this, a request first waits for the requests in flight to end."""
MIN_OUTPUT = MIN_THINKING + 1
_TOOL_RESULT_TOKENS = 25_000
"""What one use of a server tool may add to the prompt."""
_TOOL_USE_USD = 0.03
_DEFAULT_FALLBACKS = 3
_UNDELIVERED_TOKENS = 1000
"""What the model may write between the last event that arrives and its stop."""
_TOKENS_PER_SECOND = 500
"""The fastest that a model is assumed to think, where the stream does not show it."""


class UnpricedModel(Exception):
    """The request names a model that has no price."""


@dataclass(frozen=True)
class CostBound:
    """A request costs at most `input_usd`, and `usd_per_token` for each output token that it is allowed."""

    input_usd: float
    usd_per_token: float
    max_output: int
    """The limit that the request came with."""
    min_output: int
    ample_output: int

    def usd(self, output: int) -> float:
        return self.input_usd + self.usd_per_token * output

    def output_for(self, usd: float) -> int:
        """The highest limit that this much money covers; -1 if it does not cover the input."""
        if usd < self.input_usd:
            return -1
        if usd >= self.usd(self.max_output):
            return self.max_output
        return math.floor((usd - self.input_usd) / self.usd_per_token)


def allowed_output(bound: CostBound, room: float, in_flight: float) -> int | Literal["wait", "no"]:
    """The output limit that keeps a request within `room` dollars, beside the bounds of those `in_flight`.

    Past an ample limit, a request takes at most half of what is free, so that others can run beside it.
    """
    if bound.output_for(room) < bound.min_output:
        return "no"
    free = room - in_flight
    affordable = bound.output_for(free)
    if affordable >= bound.ample_output:
        return max(bound.ample_output, bound.output_for(free / 2))
    return "wait" if in_flight else affordable


def cost_bound(request: ApiRequest, prompt_tokens: int, prices: Prices, usual_speed: str) -> CostBound:
    """The most that a request can cost, with its whole prompt priced as a cache miss.

    `usual_speed` is the service tier that the API chose for the latest request that named none.
    """
    fields = request.fields
    uses = request.server_tool_uses
    rates = _highest_rates(request, prompt_tokens + uses * _TOOL_RESULT_TOKENS, prices, usual_speed)
    fallbacks = fields.get("fallbacks") or []
    attempts = 1 + (len(fallbacks) if isinstance(fallbacks, list) else _DEFAULT_FALLBACKS)
    passes = attempts * (2 if request.compacts else 1)
    # After each use of a server tool, the model reads everything again.
    tokens_read = (uses + 1) * (prompt_tokens + uses * _TOOL_RESULT_TOKENS / 2)
    replies = passes * (uses + 1 if request.is_anthropic else int(fields.get("n") or 1))
    input_usd = passes * (tokens_read * _input_rate(request, rates) + uses * _TOOL_USE_USD)
    input_usd += _output_with_own_limit(request) * rates.output
    most = request.max_output
    if not request.can_limit_output:
        return CostBound(input_usd, replies * rates.output, most, most, most)
    # A limit below the thinking budget would lower that budget too, which invalidates the cache.
    ample = max(AMPLE_OUTPUT, request.thinking_budget + 1)
    return CostBound(input_usd, replies * rates.output, most, min(most, MIN_OUTPUT), min(most, ample))


def broken_reply_usd(
    reader: ReplyReader,
    request: ApiRequest,
    bound: CostBound,
    known_usd: float | None,
    seconds: float,
    *,
    hung_up: bool = False,
) -> float:
    """No less than the bill for a reply whose final usage never came.

    `known_usd` is the price of the usage that did come, and `seconds` the time from sending to the break. A model
    stops when its stream ends. Without a stream, it may go on to its limit.
    """
    limit = request.max_output
    if reader.ran_server_steps:
        return max(bound.usd(limit), known_usd or 0)
    input_usd = bound.input_usd if known_usd is None else known_usd
    may_have_written = reader.shown_tokens or reader.hides_reasoning or hung_up
    output = reader.shown_tokens + _UNDELIVERED_TOKENS if may_have_written else 0
    if not request.streams:
        output = limit
    elif reader.hides_reasoning:
        output += round(seconds * _TOKENS_PER_SECOND)
    return input_usd + bound.usd_per_token * min(output, limit)


def _highest_rates(request: ApiRequest, prompt_tokens: int, prices: Prices, usual_speed: str) -> Rates:
    """The highest of each rate, over all models and speeds that may serve the request."""
    fields = request.fields
    fallbacks = fields["fallbacks"] if isinstance(fields.get("fallbacks"), list) else []
    steps = [fields, *fallbacks, *request.server_tools]
    asked = {str(step.get("speed") or step.get("service_tier") or "auto") for step in steps}
    speeds = {usual_speed if speed == "auto" else speed for speed in asked}
    found = []
    for model in {str(step["model"]) for step in steps if step.get("model")}:
        for speed in {"standard", *speeds}:
            if not (rates := prices.rates(model, prompt_tokens, speed)):
                raise UnpricedModel(unpriced(model))
            found.append(astuple(rates))
    highest = Rates(*map(max, zip(*found, strict=True)))
    # A workspace can be set to keep inference in the US, which costs more and shows only in the reply.
    maybe_regional = request.is_anthropic and fields.get("inference_geo") != "global"
    return highest.times(REGIONAL_FACTOR) if maybe_regional else highest


def _input_rate(request: ApiRequest, rates: Rates) -> float:
    if request.is_anthropic and not request.cache_life:
        return rates.input
    keeps_long = (request.fields.get("prompt_cache_options") or {}).get("ttl") == "12h"
    if keeps_long or request.cache_life == LONG_LIFE:
        rates = replace(rates, cache_write=rates.cache_write_1h)
    return max(rates.input, rates.cache_write, rates.cache_read)


def _output_with_own_limit(request: ApiRequest) -> int:
    """The tokens of advisors and fallbacks that the request's `max_tokens` does not limit."""
    advisors = [tool for tool in request.server_tools if str(tool["type"]).startswith("advisor_")]
    fallbacks = request.fields.get("fallbacks")
    tokens = sum(int(step.get("max_tokens") or 0) for step in fallbacks) if isinstance(fallbacks, list) else 0
    for advisor in advisors:
        uses = int(advisor.get("max_uses") or request.server_tool_uses)
        tokens += uses * int(advisor.get("max_tokens") or LONGEST_REPLY)
    return tokens
