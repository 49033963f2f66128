"""`eat report` and `eat export`."""

import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agent_team.cli.common import find_repo, record_of, require_operator, say
from agent_team.errors import EatError, UsageError

if TYPE_CHECKING:
    from agent_team.report.run import Run

_RUN_HELP = (
    "A repository, a record's folder, or the name or id of a run here. By default this repository's run."
)
_STDOUT = Path("-")


class Format(StrEnum):
    json = "json"
    csv = "csv"
    atif = "atif"


def report(
    names: Annotated[list[str] | None, typer.Argument(metavar="RUN", help=_RUN_HELP)] = None,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="- is standard output.")
    ] = Path("eat-report.html"),
    every: Annotated[
        bool, typer.Option("--all", help="This repository's run and its archived ones.")
    ] = False,
    title: Annotated[
        str | None, typer.Option(metavar="TEXT", help="By default the repository's name.")
    ] = None,
    transcripts: Annotated[bool, typer.Option(help="Without them, only each role's report is shown.")] = True,
) -> None:
    """Write the run as one HTML file. Several runs are compared at equal spend."""
    from agent_team.report.page import render_page

    runs = _open(names or [], every=every)
    if unmeasured := next((run for run in runs if not run.history.epoch), None):
        raise EatError(f"The run in {unmeasured.record} has no starting score yet. See `eat status`.")
    _check_file(output, runs)
    page = render_page(
        runs, title=title, with_heldout=_is_private(output, runs), with_transcripts=transcripts
    )
    _write(output, [page])


def export(
    name: Annotated[str | None, typer.Argument(metavar="RUN", help=_RUN_HELP)] = None,
    form: Annotated[
        Format, typer.Option("--format", help="The curve as json or csv, or all transcripts as atif.")
    ] = Format.json,
    output: Annotated[
        Path,
        typer.Option(
            "--output",
            "-o",
            metavar="PATH",
            help="By default standard output. For atif, a name without .json is a folder, with a file for each agent.",
        ),
    ] = _STDOUT,
) -> None:
    """Write the score curve or the transcripts for other programs."""
    from agent_team.machine.files import write_whole
    from agent_team.report import atif
    from agent_team.report.export import curve_csv, curve_json

    (run,) = runs = _open([name] if name else [])
    if form == Format.atif and (output.is_dir() or not (_is_stream(output) or output.suffix == ".json")):
        if output.is_file():
            raise UsageError(f"{output} is a file. Give -o a folder, or a name that ends in .json.")
        count = -1
        for file, text in atif.as_files(run):
            write_whole(output / file, text)
            count += 1
        say(f"Wrote the trajectories of the run and of {count} agent(s) to {output}.", error=True)
        return
    _check_file(output, runs)
    if form == Format.json:
        _write(output, [curve_json(run, run.status(with_heldout=_is_private(output, runs)))])
    else:
        _write(output, [curve_csv(run)] if form == Format.csv else atif.as_one_document(run))


def _open(names: list[str], *, every: bool = False) -> list["Run"]:
    from agent_team.report.run import archived, find_record, open_run

    require_operator()
    here = None
    with suppress(*[UsageError] if names and not every else []):  # named runs need no repository
        here = record_of(find_repo())
    records = [find_record(name, here) for name in names]
    if here and (every or not names):
        records.insert(0, here)
    runs = [open_run(record) for record in dict.fromkeys(records)]
    for record in archived(here) if here and every else ():
        try:
            if record not in records and len((run := open_run(record)).curve) > 1:  # more than a baseline
                runs.append(run)
        except EatError as error:  # a damaged journal is one reason why a run was archived
            say(f"The archived run {record.name} is left out: {error}", error=True)
    return runs


def _is_stream(output: Path) -> bool:
    return output == _STDOUT or output.is_char_device() or output.is_fifo()


def _check_file(output: Path, runs: list["Run"]) -> None:
    from agent_team.home import JOURNAL

    if output != _STDOUT and output.is_dir():
        raise UsageError(f"{output} is a folder. Give -o the name of a file.")
    if output.resolve().name in (JOURNAL, "transcript.jsonl", "lock") and _in_record(output, runs):
        raise UsageError(f"{output} is part of the run's record. Give -o another name.")


def _in_record(output: Path, runs: list["Run"]) -> bool:
    from agent_team.home import RECORD

    place = output.resolve()
    return f"/{RECORD}/" in place.as_posix() or any(place.is_relative_to(run.record) for run in runs)


def _is_private(output: Path, runs: list["Run"]) -> bool:
    """Whether held-out scores may be written there. They may not be in the record, which agents read."""
    if output == _STDOUT or not _in_record(output, runs):
        return True
    if any(run.status().heldout for run in runs):
        say(f"Agents can read {output}, so the held-out score is left out of it.", error=True)
    return False


def _write(output: Path, pieces: Iterable[str]) -> None:
    content = (piece.encode(errors="replace") for piece in pieces)
    if output in (_STDOUT, Path("/dev/stdout")):
        sys.stdout.buffer.writelines(content)
        sys.stdout.flush()
        return
    target = output if _is_stream(output) else output.resolve()
    draft = target if _is_stream(output) else target.with_name(f".{target.name}.{os.getpid()}.tmp")
    try:
        draft.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("wb") as file:
            file.writelines(content)
        if draft != target:
            draft.replace(target)
            say(f"Wrote {output} ({max(target.stat().st_size / 1000, 1):,.0f} kB).", error=True)
    except OSError as error:
        raise EatError(f"Cannot write {output}: {error.strerror}.") from None
    finally:
        if draft != target:
            with suppress(OSError):
                draft.unlink()
