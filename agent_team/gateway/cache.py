"""Choosing how long Anthropic's API keeps a prompt, from the waits that a run really has.

A prompt that is kept for 5 minutes costs 1.25 times its input price to write, and one that is kept for an hour 2 times.
The hour pays when agents wait longer than 5 minutes between requests, as they do for slow evals and GPU queues.
"""

from collections import defaultdict
from dataclasses import dataclass

from agent_team.gateway.prices import Rates
from agent_team.gateway.requests import LONG_LIFE, SHORT_LIFE
from agent_team.gateway.usage import Usage
from agent_team.task.config.billing import CacheLife

CACHE_LIFE_VARIABLE = "CLAUDE_CODE_PROMPT_CACHE_TTL"
"""Claude Code's own setting. If the user has set it, it is used in place of `cache_life: auto`."""
RENEWAL_MARGIN = 30
"""How many seconds before its end a cache is renewed."""
_UNCACHED_TAIL = 0.1
"""The part of a cached prompt that may have to be written again although the cache lives."""


@dataclass(frozen=True)
class CacheNeeds:
    """What is known of an agent's waits before it starts."""

    life: CacheLife
    """The task's `cache_life`."""
    group: str
    """Agents of one group have similar waits, so they share one choice of cache life."""
    eval_seconds: float = 0


class CachePolicy:
    """Chooses between the 5-minute and the 1-hour cache, for each group of agents.

    A group earns credit for what the hour would have saved in each wait, and loses the hour's surcharge on each write.
    It gets the hour while its credit is positive.
    """

    def __init__(self) -> None:
        self._credit: defaultdict[str, float] = defaultdict(float)

    def wants_hour(self, needs: CacheNeeds) -> bool:
        if needs.life != "auto":
            return needs.life == "1h"
        return needs.eval_seconds >= SHORT_LIFE - RENEWAL_MARGIN or self._credit[needs.group] > 0

    def saw_wait(
        self, needs: CacheNeeds, seconds: float, tokens: int, rates: Rates, *, renewable: bool
    ) -> None:
        """Note that a conversation with `tokens` in the cache waited this many seconds between two requests."""
        short, long = (
            wait_cost(seconds, life, rates, renewable=renewable) for life in (SHORT_LIFE, LONG_LIFE)
        )
        self._credit[needs.group] += tokens * (short - long)

    def saw_early_expiry(self, needs: CacheNeeds, tokens: int, rates: Rates) -> None:
        """Note that a 5-minute cache expired in less than 5 minutes, by this machine's clock."""
        self._credit[needs.group] += tokens * (rates.cache_write - rates.cache_read)

    def saw_new_text(self, needs: CacheNeeds, tokens: int, rates: Rates) -> None:
        surcharge = tokens * (rates.cache_write_1h - rates.cache_write)
        self._credit[needs.group] = max(0.0, self._credit[needs.group] - surcharge)


def wait_cost(seconds: float, life: int, rates: Rates, *, renewable: bool) -> float:
    """What a wait costs for each cached token: the renewals that bridge it, or else writing it again."""
    rewrite = rates.cache_write - rates.cache_read
    if not renewable:
        return rewrite if seconds > life else 0
    return min(rewrite, seconds // (life - RENEWAL_MARGIN) * rates.cache_read)


def max_renewals(rates: Rates) -> int:
    """How many renewals in one wait are still cheaper than writing the prompt to the cache again."""
    return int(rates.cache_write / rates.cache_read) - 1 if rates.cache_read else 0


def cached_tokens(usage: Usage) -> int:
    return usage.cache_read + usage.cache_write


def split_off_waiting(
    parts: dict[str, float], usage: Usage, before: Usage | None
) -> tuple[dict[str, float], int]:
    """Move the cost of rewriting an expired cache from `cache_write` to `waiting_write`.

    `before` is the usage of the conversation's previous request. Returns the new parts, and the rewritten tokens.
    """
    had = cached_tokens(before) if before else 0
    expired = min(had - usage.cache_read, usage.cache_write)
    if expired <= _UNCACHED_TAIL * had or "cache_write" not in parts:
        return parts, 0
    waiting = parts["cache_write"] * expired / usage.cache_write
    return parts | {"waiting_write": waiting, "cache_write": parts["cache_write"] - waiting}, expired
