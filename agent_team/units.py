"""Durations, dollars, percentages and long text, as people type and read them."""

import math
import re
from collections.abc import Collection, Iterable
from itertools import islice, pairwise

_NUMBER = r"(?:\d+(?:\.\d*)?|\.\d+)"
_DURATION_PART = re.compile(rf"({_NUMBER})\s*([a-z]+)\.?(?:\s*,|\s+and\b)?\s*", re.ASCII)
_SECONDS = {
    name: seconds
    for seconds, names in {
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
    }.items()
    for name in names.split()
}
_DOLLARS = re.compile(
    rf"(?:us\$|usd|\$)?\s*([1-9]\d{{0,2}}(?:,\d{{3}})+(?:\.\d*)?|{_NUMBER}(?:e[+-]?\d+)?)"
    r"\s*(?:usd|dollars?|\$)?",
    re.ASCII,
)
_CONTROL = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_DIGITS = 6
_MAX_DIGITS = 15


def parse_duration(text: str, *, bare_unit: float = 1) -> float:
    """Seconds in `90s`, `1.5h` or `1 hour 30 min`. A bare number counts `bare_unit` seconds each."""
    cleaned = " ".join(text.lower().split())
    if re.fullmatch(_NUMBER, cleaned, re.ASCII):
        seconds = float(cleaned) * bare_unit
    else:
        parts = _DURATION_PART.findall(cleaned)
        readable = parts and not _DURATION_PART.sub("", cleaned) and all(u in _SECONDS for _, u in parts)
        seconds = sum(float(number) * _SECONDS[unit] for number, unit in parts) if readable else math.nan
    if not math.isfinite(seconds):
        raise ValueError(f"{text!r} is not a duration; write it like 90s, 45 minutes or 1.5h")
    return seconds


def parse_dollars(text: str) -> float:
    """Dollars in `200`, `$200.50` or `1,000 USD`. Never negative; `200,50` is refused as ambiguous."""
    match = _DOLLARS.fullmatch(" ".join(text.lower().split()))
    dollars = float(match[1].replace(",", "")) if match else math.nan
    if not math.isfinite(dollars):
        raise ValueError(f"{text!r} is not an amount of dollars; write it like 200 or $200.50")
    return dollars


def parse_fraction(text: str) -> float:
    """The fraction in `0.5%` or `0.005`."""
    match = re.fullmatch(rf"({_NUMBER}(?:e[+-]?\d+)?)\s*(%?)", text.strip().lower(), re.ASCII)
    if not match or not math.isfinite(float(match[1])):
        raise ValueError(f"{text!r} is not a percentage; write it like 0.5%")
    return float(match[1]) / (100 if match[2] else 1)


def show_duration(seconds: float) -> str:
    if seconds < 10:
        return f"{seconds:.1f} s"
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def show_dollars(dollars: float) -> str:
    return f"${dollars:,.2f}"


def show_score(score: float | None, digits: int = _DIGITS) -> str:
    return "none" if score is None else f"{score:.{digits}g}"


def digits_for(scores: Iterable[float | None]) -> int:
    """As many as it takes to tell these scores apart."""
    neighbours = list(pairwise(sorted({score for score in scores if score is not None})))
    for digits in range(_DIGITS, _MAX_DIGITS):
        if all(show_score(a, digits) != show_score(b, digits) for a, b in neighbours):
            return digits
    return _MAX_DIGITS


def show_gain(fraction: float | None) -> str:
    """A gain under 0.1% keeps two digits, since on some tasks that is a record."""
    if fraction is None:
        return ""
    return f"{100 * fraction:+.2g}%" if 0 < abs(fraction) < 0.001 else f"{fraction + 0:+,.1%}"


def printable(text: str) -> str:
    """Agents and evals wrote much of what is shown, and it must not steer the terminal or reorder a line."""
    return _CONTROL.sub("", text)


def clip(text: str, most: int) -> str:
    """At most about `most` characters: the beginning and the end."""
    if len(text) <= most:
        return text
    return (
        f"{text[: most * 2 // 3]} [... {len(text) - most:,} characters left out ...] {text[-(most // 3) :]}"
    )


def some(items: Collection[str], most: int = 8) -> str:
    """The first few items, and how many more there are, on one line: a file's name may hold a line break."""
    shown = ", ".join(clip(item, 200).replace("\n", "\\n") for item in islice(items, most))
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"
