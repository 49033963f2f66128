"""What a request costs: by the task's own prices, else the genai-prices table, else the prices shipped here."""

import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import astuple, dataclass
from datetime import UTC, date, datetime
from functools import lru_cache
from typing import Any

from agent_team.gateway.usage import Usage
from agent_team.task.config.billing import Price

# Models that Claude Code can choose and genai-prices 0.4.0 lacks, from Anthropic's price list.
SHIPPED = {
    "claude-opus-5-6": Price(input=4, output=20, cache_read=0.2),
    "claude-sonnet-5-6": Price(input=2, output=10, cache_read=0.1),
    "claude-mythos-5-1": Price(input=10, output=50, cache_read=0.25),
}
REGIONAL_FACTOR = 1.1
"""For inference that is kept in one region."""
_FAST_FACTOR = 2
_WEB_SEARCH_USD = 0.01
_FILE_SEARCH_USD = 0.0025
# Cloud prefixes, versions and dates in a model's name. None of them changes which model it is.
_DECORATION = re.compile(
    r"^.*(?:anthropic[./]|openai/)|\[1m\]$|-latest$|-v\d+(?::\d+)?|[-@]\d{8}|-\d{4}-\d\d-\d\d|@default$"
)
_IN_A_CLOUD_REGION = re.compile(r"(?:^|/)(?!global\.)[a-z-]+\.anthropic\.")


@dataclass(frozen=True)
class Rates:
    """Dollars for one token."""

    input: float
    output: float
    cache_read: float
    cache_write: float
    cache_write_1h: float

    def times(self, factor: float) -> "Rates":
        return Rates(*(rate * factor for rate in astuple(self)))

    def describe(self) -> str:
        million = self.times(1e6)
        return (
            f"a million tokens cost ${million.input:g} as input, ${million.output:g} as output "
            f"and ${million.cache_read:g} from the cache"
        )


def unpriced(model: str) -> str:
    return (
        f"EAT knows no price for the model {model!r}, and does not guess one. Give its dollars per million "
        f'tokens in eat/config.yaml, as `prices: {{"{model}": {{input: 3, output: 15}}}}`, and commit that.'
    )


class Prices:
    """The prices that hold for one task."""

    def __init__(self, overrides: Mapping[str, Price]) -> None:
        self.overrides = overrides

    def knows(self, model: str) -> bool:
        return self.rates(model) is not None

    def rates(self, model: str, prompt_tokens: int = 0, speed: str = "standard") -> Rates | None:
        """Some models charge more for a long prompt, or for speed."""
        if price := self.overrides.get(model):
            return _rates_of(price).times(_FAST_FACTOR if speed == "fast" else 1)
        if listed := _listed_rates(model, prompt_tokens, speed):
            return listed
        if price := SHIPPED.get(plain_name(model)):
            factor = REGIONAL_FACTOR if _IN_A_CLOUD_REGION.search(model) else 1
            return _rates_of(price).times(factor * (_FAST_FACTOR if speed == "fast" else 1))
        return None

    def cost(self, model: str, usage: Usage) -> float | None:
        parts = self.itemise(model, usage)
        return None if parts is None else sum(parts.values())

    def itemise(self, model: str, usage: Usage) -> dict[str, float] | None:
        """Dollars by what they paid for. A step by a model that has no price is priced as `model`."""
        parts: Counter[str] = Counter()
        for step in usage.steps or (usage,):
            own_rates = self.rates(step.model, step.prompt, step.speed) if step.model else None
            if not (rates := own_rates or self.rates(model, step.prompt, step.speed)):
                return None
            parts.update(_token_costs(step, rates.times(REGIONAL_FACTOR if step.region == "us" else 1)))
        searches = usage.web_searches * _WEB_SEARCH_USD + usage.file_searches * _FILE_SEARCH_USD
        return {name: usd for name, usd in {**parts, "searches": searches}.items() if usd}


def plain_name(model: str) -> str:
    """A model's name without its date, and without what a cloud adds."""
    return _DECORATION.sub("", model.lower())


def same_model(one: str, other: str) -> bool:
    """Whether two names differ only in their spelling, their date or what a cloud adds."""
    return _words(one) == _words(other)


def _token_costs(usage: Usage, rates: Rates) -> dict[str, float]:
    short_lived = usage.cache_write - usage.cache_write_1h
    return {
        "input": usage.input * rates.input,
        "output": usage.output * rates.output,
        "cache_read": usage.cache_read * rates.cache_read,
        "cache_write": short_lived * rates.cache_write + usage.cache_write_1h * rates.cache_write_1h,
    }


def _rates_of(price: Price) -> Rates:
    def given(value: float | None, times_input: float) -> float:
        return price.input * times_input if value is None else value

    return Rates(
        input=price.input,
        output=price.output,
        cache_read=given(price.cache_read, 0.1),
        cache_write=given(price.cache_write, 1.25),
        cache_write_1h=given(price.cache_write_1h, 2),
    ).times(1e-6)


def _listed_rates(model: str, prompt_tokens: int, speed: str) -> Rates | None:
    listed = _listed_price(model, speed, datetime.now(UTC).date())
    return _rates_at(listed, prompt_tokens) if listed else None


@lru_cache(maxsize=256)
def _listed_price(model: str, speed: str, _day: date) -> Any:
    """Each request needs its price several times, and the table is slow. A listed price may change with the day."""
    import genai_prices  # slow to import, and most commands never price anything

    # Bedrock and Vertex have names of their own for the same models.
    for provider in ("anthropic", "aws", "google") if "claude" in model else ("openai",):
        context = {"service_tier" if provider == "openai" else "speed": speed}
        with suppress(LookupError):
            found = genai_prices.calc_price(
                genai_prices.Usage(input_tokens=0),
                model,
                provider_id=provider,
                price_context=context,
            )
            # The table matches many names by their beginning, which would price a new model like an old one.
            by_beginning = found.model.is_match(f"{model}~")
            if not by_beginning or same_model(model, found.model.id):
                return found.model_price
    return None


def _words(model: str) -> list[str]:
    return sorted(word for word in re.split(r"[-.]", plain_name(model)) if word != "0")


def _rates_at(listed: Any, prompt_tokens: int) -> Rates:
    def rate(price: Any, otherwise: float) -> float:
        if price is None:
            return otherwise
        reached = [tier.price for tier in getattr(price, "tiers", ()) if prompt_tokens > tier.start]
        return float(reached[-1] if reached else getattr(price, "base", price)) / 1e6

    plain = rate(listed.input_mtok, 0)
    return Rates(
        input=plain,
        output=rate(listed.output_mtok, 0),
        cache_read=rate(listed.cache_read_mtok, plain),
        cache_write=rate(listed.cache_write_mtok, plain),
        cache_write_1h=rate(listed.cache_write_1h_mtok, 2 * plain),
    )
