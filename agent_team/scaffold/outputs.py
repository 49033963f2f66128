"""Tells an output's results from its measured time and memory, by comparing several runs of the original."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

from agent_team.scaffold.runtime.figures import RATE_PREFIX
from agent_team.scaffold.runtime.results import alike, pattern, without_measured

_UNITS = {"n": 1e-9, "nano": 1e-9, "u": 1e-6, "µ": 1e-6, "μ": 1e-6, "micro": 1e-6, "m": 1e-3, "milli": 1e-3}
_UNIT = r"(?:[nuµμm]?s|(?:milli|micro|nano)?sec(?:ond)?s?|min)"
_QUANTITY = re.compile(
    r"(?<![\w.])(?:(?P<clock>(?:\d{4}-\d\d-\d\d[T ])?\d+:\d\d:\d\d(?:[.,]\d+)?)"
    r"|(?P<number>\d+(?:,\d{3})*(?:\.\d+)?(?:e[+-]?\d+)?))"
    rf"(?: ?(?:(?P<unit>{_UNIT})|(?P<size>(?i:[kmgt]i?b|bytes)|B))\b| ?{RATE_PREFIX})?"
)
TIME_LABEL = re.compile(
    r"(?:time|timing|elapsed|took|duration|latency|wall|(?<![a-z])(?:sec(?:ond)?s?|[nuµm]s))(?![a-z])[^\d,;]{0,16}$",
    re.IGNORECASE,
)
RATE_LABEL = re.compile(
    r"(?:throughput|speed|per.sec|/ ?s(?:ec|econd)?\b|\bfps|flops)[^\d,;]{0,16}$", re.IGNORECASE
)
_RATE_UNIT = re.compile(r" ?[a-z ]{0,20}?(?:/ ?s(?:ec|econd)?\b|per sec|fps\b|flop|hz\b)", re.IGNORECASE)
_MEMORY = r"(?<![a-z])(?:mem(?:ory)?|(?:max)?rss|v?ram|heap)(?![a-z])"
# "peak 17" and "memory cells: 17" are results. So a looser label counts only if the number has a unit of size.
_MEMORY_LABEL = re.compile(
    rf"{_MEMORY}(?:[\W_]|usage|used?|peak|bytes|[kmg]i?b)*$|peak[\W_]+[kmg]i?b\W*$", re.I
)
_SIZE_LABEL = re.compile(rf"(?:{_MEMORY}|peak|current|alloc|reserved|resident)[^\d,;]{{0,20}}$", re.I)
_SIZE_SUFFIX = re.compile(rf" (?:of )?(?:{_MEMORY}|peak|allocated|resident)", re.I)
_DIGITS = re.compile(r"\d(?:[\d,_]*\d)?")
_VALUE = re.compile(r"[\w.+-]*\d[\w.+-]*")


@dataclass(frozen=True)
class Reading:
    """What several runs show about one output."""

    templates: dict[str, list[int]] = field(default_factory=dict)
    """Its lines with measured figures, as measure.py takes them."""
    rest: str = ""
    """Its text without those figures and the words beside them."""
    unsteady: str = ""
    """How it differs from run to run, if it does."""


def read_output(outputs: Sequence[bytes], seconds: Sequence[float], tolerance: float) -> Reading:
    """Read the same output of several runs, which took these times."""
    if b"\0" in outputs[0]:
        steady = len(set(outputs)) == 1
        return Reading(rest=outputs[0][:4096].hex()) if steady else Reading(unsteady="its bytes differ")
    runs = [output.decode(errors="surrogateescape").split("\n") for output in outputs]
    if len({len(run) for run in runs}) > 1:
        return Reading(unsteady="the number of lines differs")
    tidy = [[" ".join(line.split()) for line in run] for run in runs]
    places: dict[str, list[int]] = defaultdict(list)
    rest = []
    for number, lines in enumerate(zip(*tidy, strict=True), 1):
        pieces = _around_measured(lines, seconds)
        # The words around a measured figure only describe it, and may come from a library.
        rest.append(pieces[0] if len(pieces) == 1 else " ".join(_DIGITS.findall(" ".join(pieces))))
        if len(pieces) > 1:
            places["<measured>".join(_VALUE.sub("<value>", piece) for piece in pieces)].append(number)
    # A template that would also match a line of results applies only to the line numbers where it was seen.
    templates = {}
    for template, numbers in places.items():
        fitting = sum(map(bool, map(re.compile(pattern(template)).fullmatch, tidy[0])))
        templates[template] = numbers if fitting > len(numbers) else []
    masked = [without_measured(output, templates) for output in outputs]
    for index, lines in enumerate(zip(*masked, strict=True)):
        if not all(alike(lines[0], line, tolerance) for line in lines):
            first, second, *_ = dict.fromkeys(run[index] for run in runs)
            return Reading(unsteady=f"line {index + 1} was {first[:80]!r}, then {second[:80]!r}")
    return Reading(templates, "\n".join(rest))


def holds_a_result(reading: Reading, literals: str, code: str) -> bool:
    """Whether the output holds a computed result, and not just text from the source, such as "Done" or "n=1000"."""
    known = set(_words(literals))
    if reading.templates:
        known |= set(_words(" ".join(re.findall(r"(?<![=<>!+*/%-])=\s*(\d[\d_]*)\b", code))))
        # The counters of lines such as "run 2: 0.31 s".
        known |= {str(count) for count in range(reading.rest.count("\n") + 1) if reading.rest.count("\n") > 2}
    else:
        known = {word for word in known if not word.isdigit()}
    return any(word not in known for word in _words(reading.rest))


def _words(text: str) -> list[str]:
    return re.findall(r"\d+|[^\W\d_]+", re.sub(r"(?<=\d)[,_](?=\d{3})", "", text.lower()))


def _around_measured(lines: Sequence[str], seconds: Sequence[float]) -> list[str]:
    """The first run's line, split at its measured figures."""
    found = [list(_QUANTITY.finditer(line)) for line in lines]
    if len({len(quantities) for quantities in found}) > 1:
        return [lines[0]]
    pieces = []
    start = 0
    for quantity in zip(*found, strict=True):
        if _is_measured(quantity, seconds):
            pieces.append(lines[0][start : quantity[0].start()])
            start = quantity[0].end()
    return [*pieces, lines[0][start:]]


def _is_measured(runs: Sequence[re.Match[str]], seconds: Sequence[float]) -> bool:
    """Whether a number is a measurement. "travel time: 5400 s" is not, if the program ran for one second."""
    first = runs[0]
    varies = len({match[0] for match in runs}) > 1
    if any(match["clock"] for match in runs):
        now = [f"{moment:%F %H:}" for moment in (datetime.now(), datetime.now(UTC))]
        return varies or first[0].replace("T", " ").startswith((*now, *(n[11:] for n in now), "0:00:0"))
    before = first.string[max(0, first.start() - 40) : first.start()]
    after = first.string[first.end() :]
    digits = len(re.sub(r"e.*|\D", "", first["number"]).lstrip("0"))
    if not first["unit"] and (_RATE_UNIT.match(after) or RATE_LABEL.search(before)):
        return varies
    if first["size"]:
        return varies or bool(_SIZE_LABEL.search(before) or _SIZE_SUFFIX.match(after))
    if not first["unit"] and _MEMORY_LABEL.search(before):
        return True
    label = TIME_LABEL.search(before)
    if varies and (first["unit"] or label):
        return True
    values = [float(match["number"].replace(",", "")) for match in runs]
    if first["unit"] or label:
        # Rounding can make a measured time repeat, but never to many digits, nor above the run's own time.
        scaled = re.search(r"(?<![a-z])(n|u|µ|μ|m|nano|micro|milli)s(?:ec|\b)", first["unit"] or before)
        scale = 60 if first["unit"] == "min" else _UNITS[scaled[1]] if scaled else 1
        rounding = 0.5 * 10.0 ** -len(first["number"].partition(".")[2])
        return digits <= 5 and (values[0] - rounding) * scale <= min(seconds)
    # A number with no unit or label counts as a time only if it is a fair part of each run's duration.
    plausible = all(took / 10 <= value <= took for value, took in zip(values, seconds, strict=True))
    return varies and plausible and "." in first["number"]
