"""Classifying a failed model request by what the harness should do about it."""

import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any, Literal

from agent_team.units import clip

CLAUDE_LOGIN_FIX = "Set a valid ANTHROPIC_API_KEY or log in with `claude auth login`"
_LONGEST_WAIT = 40 * 86400


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


_NO_QUOTA = _any_of("insufficient_quota", "exceeded your current quota", r"quota exceeded\. check")
_NO_CREDIT = _any_of("credit balance", "billing", "insufficient (?:credit|funds|balance)")
_SPEND_LIMIT = _any_of(r"spend(?:ing)?[ _](?:limit|cap)", "API usage limits", "billing_hard_limit")
_NEEDS_CREDITS = _any_of(
    r"(?:usage credits?|extra usage) (?:is |are )?required",
    r"requires? (?:usage credits|extra usage)",
    r"out of (?:usage )?credits",
    "credits_required|usage_not_included",
)
_TOO_LONG = _any_of(
    "prompt is too long|prompt_too_long|input is too long",
    "context[ _](?:window|limit|length)",
)
# llama.cpp says this with a status of 400 or 500, or inside a stream.
_LOCAL_CONTEXT_FULL = _any_of("context[ _]size")
_USAGE_LIMIT = _any_of("usage[ _]limit", "hit your .*limit")
_POLICY_CODE = _any_of(r"\[(?:\w*policy\w*|invalid_prompt|content_filter)\]")
_STATUSES = {
    "authentication_error": 401,
    "invalid_api_key": 401,
    "billing_error": 402,
    "permission_error": 403,
    "request_too_large": 413,
    "conflict_error": 409,
    "overloaded_error": 529,
    "server_is_overloaded": 529,
}
_RATE_LIMITED = _any_of("rate_limit|slow_down|usage_limit")
_SERVERS_TROUBLE = _any_of("api_error|server|internal|timeout|unavailable|overload|capacity|upstream")


@dataclass(frozen=True)
class Fault:
    """A failure, sorted by what the harness does about it."""

    kind: Literal["transient", "fatal", "lost", "budget", "crash", "refusal"]
    """transient: wait and go on. fatal: only the user can fix it. lost: the conversation can't go on.
    budget: the money is spent. crash: start the program again. refusal: the model declined, so don't ask again."""
    detail: str
    retry_at: float | None = None


def api_fault(
    status: int | None,
    text: str,
    headers: Mapping[str, str] | None = None,
    *,
    login_fix: str = CLAUDE_LOGIN_FIX,
) -> Fault:
    """`status` is None when no answer came, or when it broke off."""
    said = clip(" ".join(text.split()), 300)
    if fix := _account_problem(status, text, said, login_fix):
        return Fault("fatal", f"{fix}, then run `eat resume`.")
    if status == 413 or (status == 400 and _TOO_LONG.search(text)) or _LOCAL_CONTEXT_FULL.search(text):
        return Fault("lost", f"the conversation is too long ({said})")
    if _POLICY_CODE.search(text):
        return Fault("refusal", said)
    if _USAGE_LIMIT.search(text):
        cause = "usage limit"
    elif status is None:
        cause = "connection lost"
    elif status in (408, 409, 429) or status >= 500:
        cause = {429: "rate limit", 529: "API overloaded"}.get(status, f"API error {status}")
    else:
        return Fault("crash", f"API error {status}: {said}")
    return Fault("transient", f"{cause} ({said})", _retry_at(headers or {}))


def refusal_fault(details: Mapping[str, Any] | None) -> Fault:
    """For a reply whose `stop_reason` is `refusal`, from its `stop_details`."""
    stated = [str(details[name]) for name in ("category", "explanation") if details and details.get(name)]
    return Fault("refusal", clip(" ".join(": ".join(stated).split()), 500) or "it gave no reason")


def fallback_warning(wanted: str, used: str, why: str) -> str:
    return f"The model {wanted} could not be used, so an agent fell back to {used} ({why})."


def status_of(error: Mapping[str, Any]) -> int:
    """The status that an error inside a stream would have had, if the stream had not begun."""
    names = [str(error[key]) for key in ("code", "type") if error.get(key) and error[key] != "error"]
    for name in names:
        if name.isdigit() and 400 <= int(name) < 600:
            return int(name)
        if name in _STATUSES:
            return _STATUSES[name]
        if _RATE_LIMITED.search(name):
            return 429
        if _SERVERS_TROUBLE.search(name):
            return 500
    return 400 if names else 500


def _account_problem(status: int | None, text: str, said: str, login_fix: str) -> str | None:
    """What is wrong and how to fix it, if waiting would not help."""
    if _SPEND_LIMIT.search(text):
        return f"The account has reached its spend limit ({said}). Raise the limit or wait until it resets"
    if _NEEDS_CREDITS.search(text):
        return f"The API asks for usage credits ({said}). Add them, or choose another model or an API key"
    if status == 402 or _NO_QUOTA.search(text) or (status in (400, 403) and _NO_CREDIT.search(text)):
        return f"The account has no credit ({said}). Add credit"
    if status in (401, 403):
        return f"The API refused the login ({status}: {said}). {login_fix}"
    return None


def _retry_at(headers: Mapping[str, str]) -> float | None:
    at = math.nan
    with suppress(ValueError):
        if after := headers.get("retry-after"):
            is_date = after[:1].isalpha()
            at = parsedate_to_datetime(after).timestamp() if is_date else time.time() + float(after)
        elif headers.get("anthropic-ratelimit-unified-status") == "rejected":
            at = float(headers.get("anthropic-ratelimit-unified-reset", ""))
    return at if at < time.time() + _LONGEST_WAIT else None
