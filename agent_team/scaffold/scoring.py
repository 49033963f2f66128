"""Decides which number a task scores: a harness's cases, a printed figure, or the command's whole time."""

import json
import posixpath
import re
import sys
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from agent_team.errors import UsageError
from agent_team.scaffold import readers
from agent_team.scaffold.draft import InitRequest, listing
from agent_team.scaffold.labels import Timing, label_name, labelled, printed_timings
from agent_team.scaffold.project import Project
from agent_team.scaffold.readers.pytest_durations import RESOLUTION
from agent_team.scaffold.runtime.benchmark import pick
from agent_team.scaffold.runtime.figures import read_figure
from agent_team.scaffold.runtime.settings import WALL, Figure

_SPEED_UP = "The score is its speed-up, and starts near 1."
_LEAST_TEST_SECONDS = 10 * RESOLUTION


@dataclass(frozen=True)
class Names:
    """What the project and the libraries that it uses are called. A benchmark often times rivals too."""

    own: Collection[str] = ()
    others: Collection[str] = ()

    def without_rivals(self, cases: Collection[str]) -> list[str]:
        """The project's own cases, if some are named after it and some after other libraries; else all."""

        def parts(case: str) -> set[str]:
            return {_plain(part) for part in (case, *re.split(r"[\s/\[\]:()|,]+", case))}

        ours = [case for case in cases if not parts(case).isdisjoint(self.own)]
        has_rival = any(not parts(case).isdisjoint(self.others) for case in cases if case not in ours)
        return ours if ours and has_rival else list(cases)


@dataclass(frozen=True)
class Scoring:
    """The choice, and what to tell the user of it."""

    subject: str
    """What is scored, in words that follow "the speed-up of" or "the score is"."""
    notes: tuple[str, ...]
    warnings: tuple[str, ...] = ()
    figures: Mapping[str, Figure] = field(default_factory=dict)
    cases: tuple[str, ...] = ()
    direction: str = "maximize"

    @property
    def is_value(self) -> bool:
        """Whether the score is a number such as a loss, and not a speed-up."""
        return not self.cases


def names_in(project: Project, scripts: Collection[str]) -> Names:
    paths = project.tracked | project.untracked
    own = {
        project.root.name,
        *(posixpath.basename(posixpath.dirname(p)) for p in paths if p.endswith("/__init__.py")),
    }
    own |= {path.removesuffix(".py") for path in paths if path.endswith(".py") and "/" not in path}
    others = set()
    for folder in {".", project.folder}:
        with suppress(ValueError, AttributeError, TypeError):
            package = json.loads(project.text(f"{folder}/package.json"))
            own.add(str(package.get("name")))
            others |= {*package.get("dependencies", ()), *package.get("devDependencies", ())}
        crate = project.text(f"{folder}/Cargo.toml")
        own |= set(re.findall(r'^name *= *"(.*)"', crate, re.MULTILINE)[:1])
        others |= set(re.findall(r"^([\w-]+) *=", crate.partition("dependencies]")[2], re.MULTILINE))
    for script in scripts:
        others |= set(re.findall(r"^\s*(?:from|import) (\w+)", project.text(script), re.MULTILINE))
    others -= own | (sys.stdlib_module_names - {"json", "tomllib", "pickle", "re"})
    return Names({_plain(name) for name in own}, {_plain(name) for name in others})


def _plain(name: str) -> str:
    return name.lower().replace("_", "-")


def recognise(command: str, text: str) -> str:
    """The reader for the harness that printed this, if there is one."""
    return next((name for name in readers.READERS if readers.load(name).recognises(command, text)), "")


def score_harness(
    request: InitRequest, reader: str, times: Mapping[str, float], names: Names
) -> Scoring | None:
    """None if the harness's times are of no use, as when every test takes next to no time."""
    title = readers.load(reader).TITLE
    chosen = _asked_cases(request, times) or names.without_rivals(times)
    least = _LEAST_TEST_SECONDS if reader == "pytest_durations" else 1e-11
    cases = [name for name in chosen if times[name] >= least]
    if not cases and request.cases:
        raise UsageError(f"--cases: {listing(chosen)} take too little time for {title} to measure.")
    if not cases:
        return None
    if request.direction == "maximize":
        raise UsageError(f"--maximize makes no sense here: {title} measures times. Leave it out.")
    notes = [
        f"The score comes from {title}'s own times for {listing(cases)}. It is the geometric mean of their "
        "speed-ups, and starts near 1. --cases picks among them, and `--metric wall` times the whole command."
    ]
    if not request.cases and (rivals := set(times).difference(chosen)):
        notes.append(f"Not scored, as they seem to time other libraries: {listing(rivals)}.")
    if too_quick := set(chosen).difference(cases):
        notes.append(f"Not scored, as they are too quick to measure: {listing(too_quick)}.")
    return Scoring(f"each benchmark, as {title} times it", tuple(notes), cases=tuple(cases))


def score_label(request: InitRequest, label: str, texts: Sequence[str], wall: float) -> Scoring:
    figure = labelled(label, texts, wall, "--metric")
    name = label_name(label)
    _asked_cases(request, [name])
    if figure["kind"] == "value":
        if not request.direction:
            raise UsageError(f"--metric {label} is not a time or a rate, so say --minimize or --maximize.")
        better = "lower" if request.direction == "minimize" else "higher"
        subject = f"the last `{label}` that the command prints"
        now = read_figure(name, figure, texts[0])
        note = f"The score is {subject}, now {now:.6g}, and {better} is better."
        return Scoring(subject, (note,), figures={name: figure}, direction=request.direction)
    if request.direction == ("maximize" if figure["kind"] == "time" else "minimize"):
        raise UsageError(
            f"--metric {label} is a {figure['kind']}, so --{request.direction} would ask for a slower program."
        )
    subject = f"the {figure['kind']} `{label}` that the command prints"
    return Scoring(subject, (f"It measures {subject}. {_SPEED_UP}",), figures={name: figure}, cases=(name,))


def score_printed(request: InitRequest, texts: Sequence[str], wall: float, names: Names) -> Scoring:
    """A script's own timing, if it is clear which that is. Otherwise the whole command's time."""
    timings = printed_timings(texts, wall)
    by_name = {label_name(timing.label): timing for timing in timings}
    chosen = _asked_cases(request, by_name) or _clear_timings(by_name, len(timings), names)
    if not chosen:
        labels = listing({repr(timing.label) for timing in timings})
        warning = (
            f"The command prints timings ({labels}), but none is clearly the one to score, or it has too few "
            "digits. So its whole time counts, set-up included. To score one, pass --metric LABEL."
        )
        return score_wall(request, (warning,) if timings else ())
    labels = listing(f"`{by_name[name].label}`" for name in chosen)
    subject = f"the command's own {'figures' if len(chosen) > 1 else 'figure'} {labels}"
    note = f"It measures {subject}. {_SPEED_UP} `--metric wall` times the whole command instead."
    return Scoring(subject, (note,), figures={n: by_name[n].figure for n in chosen}, cases=tuple(chosen))


def _clear_timings(by_name: Mapping[str, Timing], count: int, names: Names) -> list[str]:
    if len(by_name) < count:  # two share a label
        return []
    # Prefer rates: a loop that runs for a set time shows a gain only there, and for other loops they do as well.
    rates = [name for name, timing in by_name.items() if timing.figure["kind"] == "rate"]
    candidates = rates or list(by_name)
    labels = names.without_rivals([by_name[name].label for name in candidates])
    chosen = [name for name in candidates if by_name[name].label in labels]
    if not rates and len(chosen) > 1:
        chosen = [name for name in chosen if not by_name[name].is_preparation]
        chosen = chosen if len(chosen) == 1 else []
    return chosen if all(by_name[name].is_clear for name in chosen) else []


def score_wall(request: InitRequest, warnings: tuple[str, ...] = ()) -> Scoring:
    if request.direction == "maximize":
        raise UsageError("--maximize needs --metric LABEL, to name the printed number that should rise.")
    _asked_cases(request, [WALL])
    note = f"It measures the whole command's time. {_SPEED_UP}"
    return Scoring("the whole command, by the wall clock", (note,), warnings, cases=(WALL,))


def _asked_cases(request: InitRequest, cases: Collection[str]) -> list[str]:
    globs = [glob for given in request.cases for glob in (given, *given.split(",")) if glob.strip()]
    for given in request.cases:
        if not pick(cases, [given, *given.split(",")]):
            found = f"The cases are {listing(cases, 30)}" if cases else "The command reports no cases"
            raise UsageError(f"--cases {given} matches nothing. {found}.")
    return pick(cases, globs)
