"""Finds the number to score in what a script prints: by the label that the user gave, or as its one timing."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from agent_team.errors import UsageError
from agent_team.scaffold.draft import listing
from agent_team.scaffold.outputs import RATE_LABEL, TIME_LABEL
from agent_team.scaffold.readers.base import TIME_UNIT, number, seconds
from agent_team.scaffold.runtime.benchmark import metric_name
from agent_team.scaffold.runtime.figures import FIGURE, from_figure_on, last_digit, quantity
from agent_team.scaffold.runtime.settings import Figure

# What may stand between a label and its number: punctuation, a remark in brackets, a few small words,
# and the name of a NumPy type.
_GAP = (
    r"""(?:[ \t:=|"'>~≈,*]|-(?= )|\.\.+|\([^()\n]*\)|\[[^\[\]\n]*\]|\b(?:is|of|was|took|takes|time|in)\b"""
    r"|np\.\w+\()*?"
)
# In "loss at step 5: 0.3" and "mAP@0.5: 0.61", the first number belongs to the label.
_QUALIFIER = r"[^\d\n:=]{1,40}\d[\d.:/-]*(?::[ \t]| ?=)[ \t]*"
_NUMBER_START = r"(?<![\w.,])"
_RATE_UNIT = re.compile(r" ?[kKMGT]?i? ?([A-Za-z ]{0,20}?(?:/ ?s(?:ec|econd)?\b|per sec|fps\b|(?i:flop|hz)))")
_RESULT = re.compile(r"(?:loss|\bacc|_acc|accuracy|error|ppl|perplexity|reward|mse|bpb|auc|f1)\W*$", re.I)
_PREPARATION = re.compile(r"load|set.?up|start|init|compil|warm|import|generat", re.IGNORECASE)
# A figure must be this many times its last digit to show a gain of a few percent.
_FINE_ENOUGH = 50
_MAX_LINES = 5000


@dataclass(frozen=True)
class Timing:
    """A time or a rate that a script prints, and that differs from run to run."""

    label: str
    figure: Figure
    is_fine: bool
    """Whether it has enough digits."""

    @property
    def is_preparation(self) -> bool:
        return self.figure["kind"] == "time" and bool(_PREPARATION.search(self.label))

    @property
    def is_clear(self) -> bool:
        return self.is_fine and self.figure["matches"] == 1 and not self.is_preparation


def label_name(label: str) -> str:
    """The metric's name for a label or a pattern. A slash would make it a case."""
    words = re.sub(r"\\[a-zA-Z]|\([^)]*[\\\[.][^)]*\)", " ", label.replace("/", "_per_"))
    return metric_name("_".join(re.findall(r"[\w@-]+", words))) or "value"


def labelled(label: str, texts: Sequence[str], wall: float, flag: str) -> Figure:
    """The figure that a label or a pattern names, in these runs of the original."""
    pattern, unit = _pattern_for(label, texts[0], flag)
    found = [list(re.finditer(pattern, text, re.MULTILINE)) for text in texts]
    if not all(found):
        raise UsageError(f"{flag} {label}: the command prints it in some runs only.")
    last = found[0][-1]
    digits, size, kind = quantity(from_figure_on(last), unit)
    if not math.isfinite(number(digits)):
        raise UsageError(f"{flag} {label}: it is followed by {last[1]!r}, which is not a finite number.")
    scale = 1.0
    if not kind:
        kind, scale = _kind_by_label(last.string[last.start() : last.start(1)].strip() or label)
    # A printed time that is longer than the run is a result, such as a simulated journey's 5400 s.
    is_too_long = (number(digits) - last_digit(digits) / 2) * size * scale > wall
    # In "loss 2.31 tok/s 5000", what follows the loss is the next label and not its unit.
    if not kind or (kind == "time" and is_too_long) or _RESULT.search(label):
        return Figure(pattern=pattern, kind="value", scale=size, unit=unit, matches=0)
    counts = {len(matches) for matches in found}
    matches = len(found[0]) if len(counts) == 1 and len(found[0]) == 1 else 0
    return Figure(pattern=pattern, kind=kind, scale=scale, unit=unit, matches=matches)


def as_value(figure: Figure, text: str) -> Figure:
    """The same number, read in the unit that the original printed it in."""
    last = list(re.finditer(figure["pattern"], text, re.MULTILINE))[-1]
    _, size, _ = quantity(from_figure_on(last), figure["unit"])
    return Figure(pattern=figure["pattern"], kind="value", scale=size, unit=figure["unit"], matches=0)


def _pattern_for(label: str, text: str, flag: str) -> tuple[str, str]:
    """The pattern, and the label again if it is the unit that follows the number."""
    words = r"\s+".join(map(re.escape, label.strip(" :=").split()))
    boundary = r"(?![\w-])" if label.strip(" :=")[-1:].isalnum() else ""
    before = (rf"(?<![\w-]){words}{boundary}{_GAP}({FIGURE})", "")
    bare_unit = re.sub(r"^[kKMGT]i?(?=[Bb]|(?i:flop|ops|hz))", "", label)
    unit = TIME_UNIT if re.fullmatch(TIME_UNIT, label) else rf"(?:[kKMGT]i? ?)?{re.escape(bare_unit)}"
    after = (rf"{_NUMBER_START}({FIGURE})%? ?{unit}{boundary}", bare_unit)
    qualified = (rf"(?<![\w-]){words}{boundary}{_QUALIFIER}({FIGURE})", "")
    loose = (rf"(?<![\w-]){words}{boundary}[^\d\n]{{0,40}}?{_NUMBER_START}({FIGURE})", "")
    # "120 calls/s 3 errors" has its number first, and "calls/s: 120" has it last.
    is_unit = bool(_RATE_UNIT.fullmatch(label) or re.fullmatch(TIME_UNIT, label))
    is_heading = re.search(rf"{words} ?[:=] *{FIGURE}", text)
    forms = [after, before] if is_unit and not is_heading else [before, after]
    forms += [qualified, loose]
    for case in ("", "(?i)"):
        for pattern, trailing in forms:
            if words and re.search(case + pattern, text):
                return case + pattern, trailing
    if "(" in label:
        try:
            compiled = re.compile(label, re.MULTILINE)
        except re.error as error:
            raise UsageError(
                f"{flag} {label}: it is not printed, and not a valid pattern: {error}."
            ) from None
        if compiled.groups != 1:
            raise UsageError(f"{flag} {label}: a pattern needs exactly one group, around the number.")
        if compiled.search(text):
            return label, ""
    printed = set(re.findall(r"([A-Za-z][\w/]+)[ \t:=|]+[+-]?\d", text[-20_000:]))
    hint = (
        f" It prints numbers after {listing(printed, 12)}." if printed else " It prints no labelled number."
    )
    raise UsageError(f"{flag} {label}: the command prints no number with that label.{hint}")


def _kind_by_label(label: str) -> tuple[str, float]:
    """Whether a number with no unit is a time or a rate, and the seconds in one of a time's units."""
    if RATE_LABEL.search(label) or re.search(r"per_s(ec)?\b|\b[qrt]ps\b", label, re.IGNORECASE):
        return "rate", 1
    if TIME_LABEL.search(label):
        unit = re.search(rf"(?<![a-z])({TIME_UNIT})(?![a-z])", label.replace("min", ""))
        return "time", seconds("1", unit[1]) if unit else 1
    return "", 1


def printed_timings(texts: Sequence[str], wall: float) -> list[Timing]:
    """The times and rates that differ among these runs of the original."""
    candidates: dict[str, tuple[str, Figure]] = {}
    for line in texts[0].splitlines()[-_MAX_LINES:]:
        for label, figure in _timings_in(line[:300]):
            candidates.setdefault(figure["pattern"], (label, figure))
    timings = []
    for label, figure in list(candidates.values())[:200]:
        found = [list(re.finditer(figure["pattern"], text, re.MULTILINE)) for text in texts]
        if not all(found):
            continue
        read = [quantity(from_figure_on(matches[-1]), figure["unit"]) for matches in found]
        amounts = [number(digits) * size * figure["scale"] for digits, size, _ in read]
        if len(set(amounts)) == 1 or (figure["kind"] == "time" and min(amounts) > wall):
            continue
        is_fine = max(number(digits) / last_digit(digits) for digits, _, _ in read) >= _FINE_ENOUGH
        figure["matches"] = max(map(len, found))
        timings.append(Timing(label, figure, is_fine))
    return timings


def _timings_in(line: str) -> list[tuple[str, Figure]]:
    timings = []
    position = 0
    for match in re.finditer(rf"(?<![\w.,])(?<!\d:)(?:\d+:\d\d:\d\d(?:\.\d+)?|(?=\d){FIGURE})", line):
        lead = line[position : match.start()]
        position = match.end()
        if lead.rstrip().endswith(("±", "+-", "+/-")):
            continue
        if lead != line[: match.start()]:  # drop the unit of the number before
            lead = re.sub(rf"^ ?{TIME_UNIT}\b", "", lead)
        words = lead.strip(" \t:=|,([%").split()[-4:]
        label = " ".join(words)
        start = r"(?<![\w-])" + r"\s+".join(map(re.escape, words)) + r"[\s:=|,(\[]*" if words else ""
        _, _, kind = quantity(line[match.start() :])
        if ":" in match[0]:  # a time of day, unless its label says otherwise
            kind = ""
        scale = 1.0
        unit = ""
        ending = ""
        if kind == "rate" and (rate := _RATE_UNIT.match(line, match.end())):
            unit = rate[1]
            ending = rf"(?= ?[kKMGT]?i? ?{re.escape(unit)})"
        elif kind == "time":
            ending = rf"(?= ?{TIME_UNIT}\b)"
        else:
            kind, scale = _kind_by_label(lead)
        if kind:
            pattern = f"{start or _NUMBER_START}({FIGURE}){ending}"
            figure = Figure(pattern=pattern, kind=kind, scale=scale, unit=unit, matches=0)
            has_name = label not in ("", "in", "at")
            timings.append((label if has_name else unit or "time", figure))
    return timings
