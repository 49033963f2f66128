"""The report: one HTML file that needs nothing else."""

import base64
import hashlib
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from agent_team.errors import EatError
from agent_team.journal.events import Candidate
from agent_team.journal.progress import Iteration
from agent_team.machine.files import clean_text
from agent_team.machine.git.repo import Repo
from agent_team.report import agents, bars, charts, excerpts
from agent_team.report.compare import compare
from agent_team.report.excerpts import Line
from agent_team.report.headline import Tile, cautions, no_gain, outcomes, tiles
from agent_team.report.lineage import ensemble_of, guidance_texts
from agent_team.report.run import Run
from agent_team.report.status import Status
from agent_team.report.strategies import StrategyComparison, strategy_chart
from agent_team.ship.shipment import Shipment, read_shipment
from agent_team.task.task import task_folder
from agent_team.units import (
    clip,
    digits_for,
    printable,
    show_dollars,
    show_duration,
    show_gain,
    show_score,
    some,
)

ROOM = 12_000_000
"""Characters for all transcripts and diffs of a page, so that it can still be mailed."""
_TEMPLATES = Path(__file__).with_name("templates")
_LONGEST_DIFF = 200_000
_FAVOURED = 8
"""How much more room a promoted or recent iteration gets, when there is too little."""
_RECENT = 5
_SHORTEST_TEXT = 1_000


@dataclass(frozen=True)
class Change:
    line: str
    lines: list[Line] | None
    """None if the commits are not at hand."""


@dataclass(frozen=True)
class Section:
    """All that the page shows of one run."""

    run: Run
    status: Status
    task: str
    best_change: Change | None
    changes: dict[int, Change]
    agents: dict[int, list[str]]
    transcripts: dict[str, list[Line]]
    longest_text: int
    """The most characters that are shown of a diagnosis or a team config."""
    tiles: list[Tile]
    cautions: list[str]
    outcomes: dict[int, str]
    shipment: Shipment | None


def render_page(
    runs: Sequence[Run],
    *,
    title: str | None = None,
    with_heldout: bool = True,
    with_transcripts: bool = True,
    room: int = ROOM,
    strategies: StrategyComparison | None = None,
) -> str:
    sections = [_section(run, room // len(runs), with_heldout, with_transcripts) for run in runs]
    script = (_TEMPLATES / "page.js").read_text(encoding="utf-8")
    repo = runs[0].repo()
    return (
        _environment(max(digits_for(run.history.best_score for run in runs), *(run.digits for run in runs)))
        .get_template("page.html.j2")
        .render(
            title=title or (repo.root.name if repo else "EAT report"),
            sections=sections,
            strategies=strategies,
            comparison=compare(runs) if len(runs) > 1 and not strategies else None,
            runs=dict(enumerate(runs)),
            script=Markup(script),
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
            now=time.time(),
        )
    )


def _environment(digits: int) -> Environment:
    env = Environment(
        loader=FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    env.filters |= {
        "usd": show_dollars,
        "duration": show_duration,
        "score": partial(show_score, digits=digits),
        "metric": partial(show_score, digits=4),
        "gain": show_gain,
    }
    env.filters |= {"clip": clip, "some": some, "date": _date, "counted": _counted}
    env.globals |= {
        "digits": digits,
        "anchor": charts.anchor,
        "by_iteration": partial(charts.score_chart, by_dollars=False),
        "by_dollars": partial(charts.score_chart, by_dollars=True),
        "role_timeline": charts.role_timeline,
        "ensemble_of": ensemble_of,
        "guidance_texts": guidance_texts,
        "phases_of": agents.phases_of,
        "no_gain": no_gain,
        "ship_bars": bars.ship_bars,
        "spending_bars": bars.spending_bars,
        "strategy_chart": strategy_chart,
    }
    return env


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def _date(at: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(at))


def _section(run: Run, room: int, with_heldout: bool, with_transcripts: bool) -> Section:
    history = run.history
    repo = run.repo()
    differ = excerpts.Differ(repo)
    iterations = list(history.iterations.values())
    paths = {it.n: agents.transcribed(run, it) for it in iterations}
    shown = {it.n: found for it in iterations if (found := _shown_candidate(it, history.sign))}
    ends = {n: (history.iterations[n].started.start, candidate.commit) for n, candidate in shown.items()}
    patches = {n: differ.patch(*commits, _LONGEST_DIFF) for n, commits in ends.items()}

    # A diff goes by the path of its iteration.
    wants = {str(n): min(excerpts.diff_size(patch), _LONGEST_DIFF) for n, patch in patches.items() if patch}
    talked = [path for found in paths.values() for path in found] if with_transcripts else []
    wants |= {path: excerpts.transcript_size(run.folder(path)) for path in talked}
    favoured = {str(it.n) for it in iterations if it.promoted} | {str(it.n) for it in iterations[-_RECENT:]}
    weights = {path: _FAVOURED if path.partition("/")[0] in favoured else 1 for path in wants}
    shares = excerpts.allot(wants, weights, room)

    def change(line: str, old: str, new: str, patch: str | None, share: int) -> Change:
        command = f"git diff {old[:12]} {new[:12]}"
        return Change(line, None if patch is None else excerpts.diff(patch, share, command))

    whole = (history.pinned.baseline_commit, history.best_commit)
    status = run.status(with_heldout=with_heldout)
    return Section(
        run=run,
        status=status,
        tiles=tiles(history, status, run.digits),
        cautions=cautions(history, status),
        outcomes=outcomes(history, status),
        shipment=read_shipment(run.record),
        task=_task_text(run, repo),
        best_change=(
            change(history.run.best_branch, *whole, differ.patch(*whole, _LONGEST_DIFF), _LONGEST_DIFF)
            if history.has_gain
            else None
        ),
        changes={n: change(shown[n].line, *ends[n], patches[n], shares.get(str(n), 0)) for n in shown},
        agents=paths,
        transcripts={path: excerpts.transcript(run.folder(path), shares[path]) for path in talked},
        longest_text=max(room // 4 // max(len(iterations), 1), _SHORTEST_TEXT),
    )


def _shown_candidate(iteration: Iteration, sign: int) -> Candidate | None:
    """The promoted one, else the one that scored best, else the worker's final result."""
    score = iteration.score(sign)
    best = (judged.candidate for judged in iteration.judged.values() if judged.verdict.score == score)
    proposed = iteration.proposed.candidates if iteration.proposed else ()
    return iteration.promoted or next(best, next(iter(proposed), None))


def _task_text(run: Run, repo: Repo | None) -> str:
    with suppress(EatError):
        if repo:
            folder = task_folder(repo, run.history.launch.settings.variables.get("EAT_TASK"))
            return clean_text(repo.blob(f"{run.history.pinned.source_commit}:{folder}/task.md")).strip()
    return ""
