"""`eat runs` and `eat clean`."""

import json
from typing import TYPE_CHECKING, Annotated, Any

import typer

from agent_team.cli.common import find_repo, say, suggest
from agent_team.cli.run_option import run_name
from agent_team.errors import EatError
from agent_team.home import branch_name, record_path
from agent_team.units import show_dollars, show_score

if TYPE_CHECKING:
    from agent_team.machine.git.repo import Repo

AsJson = Annotated[bool, typer.Option("--json", help="For programs.")]
_UNNAMED = "(unnamed)"


def runs(as_json: AsJson = False) -> None:
    """List this repository's runs."""
    from agent_team.run.catalogue import no_run, run_names

    repo = find_repo()
    names = [name for name in run_names(repo) if run_name() in ("", name)]
    if run_name() and not names:
        raise no_run(repo, run_name())
    entries = [_entry(repo, name) for name in names]
    if as_json:
        say(json.dumps(entries, indent=2))
    elif entries:
        say(_table([("run", "state", "iteration", "spent", "score", "branch"), *map(_row, entries)]))
    else:
        say("There is no run here. Start one with `eat run --budget DOLLARS`.")


def _entry(repo: "Repo", name: str) -> dict[str, Any]:
    """The keys of `eat status --json`, with the run's name and places. One damaged run does not hide the others."""
    from agent_team.api import summary_of

    try:
        status = summary_of(repo, name)["status"]
    except EatError as error:
        status = {"state": "unreadable", "reason": str(error)}
    return {**status, "name": name, "best_branch": branch_name(name), "record": record_path(name)}


def _row(entry: dict[str, Any]) -> tuple[str, ...]:
    from agent_team.report.status import Status

    name = entry["name"] or _UNNAMED
    if entry["state"] == "unreadable":
        return name, entry["state"], "", "", "", entry["best_branch"]
    score = ""
    if entry["baseline_score"] is not None:
        score = f"{show_score(entry['baseline_score'])} to {show_score(entry['best_score'])}"
    return (
        name,
        entry["state"],
        Status.model_validate(entry).progress,
        f"{show_dollars(entry['spent_usd'])} of {show_dollars(entry['budget_usd'])}",
        score,
        entry["best_branch"],
    )


def clean(
    yes: Annotated[
        bool, typer.Option("--yes", "-y", help="Remove it all. Without this, nothing is removed.")
    ] = False,
    keep_branches: Annotated[
        bool, typer.Option("--keep-branches", help="Keep the results' branches, under eat/archive/.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Show what a run left behind, and with --yes remove it."""
    from dataclasses import asdict

    from agent_team.run.leftovers import find_leftovers, remove_leftovers

    repo = find_repo()
    leftovers = find_leftovers(repo, run_name())
    notices = remove_leftovers(repo, run_name(), keep_branches=keep_branches) if yes and leftovers else []
    if as_json:
        say(json.dumps({"removed": yes, "items": [asdict(item) for item in leftovers]}, indent=2))
        return
    if not leftovers:
        say("This run has left nothing behind.")
        return
    say(_table([(item.kind, item.place, _size(item.bytes), item.remark) for item in leftovers]))
    for notice in notices:
        say(notice)
    if yes:
        say("\nRemoved. The commits that only this run had go with git's next `git gc`.")
    else:
        say(
            f"\nNothing was removed. `{suggest('clean --yes')}` removes all of this for good; "
            "--keep-branches keeps the results."
        )


def _size(count: int | None) -> str:
    return "" if count is None else f"{count / 1e6:,.1f} MB"


def _table(rows: list[tuple[str, ...]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
