"""What the commands share: printing, and finding the repository and its run."""

import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agent_team.cli.run_option import run_name
from agent_team.errors import EatError, UsageError
from agent_team.home import eat_command, record_path
from agent_team.units import printable

if TYPE_CHECKING:
    from agent_team.journal.events import Settings
    from agent_team.journal.history import History
    from agent_team.machine.git.repo import Repo
    from agent_team.report.summary import Summary
    from agent_team.run.preflight import Preflight

Gpus = Annotated[str | None, typer.Option(metavar="LIST", help="The GPUs to use, such as 0,1 or 0-3.")]
Hosts = Annotated[
    list[str] | None,
    typer.Option("--host", metavar="NAME", help="Run the evals on this SSH host. Repeat it for several."),
]


def say(text: str, *, error: bool = False) -> None:
    stream = sys.stderr if error else sys.stdout
    try:
        print(printable(text), file=stream, flush=True)
    except OSError:  # a run outlives its terminal or its pipe
        with suppress(OSError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def suggest(words: str) -> str:
    """A command for the user to type next, with the `--run` of this one."""
    return eat_command(run_name(), words)


def agent_socket() -> Path | None:
    """Set when this command runs inside an agent of a run."""
    return Path(socket) if (socket := os.environ.get("EAT_SOCKET")) else None


def require_operator() -> None:
    if agent_socket():
        raise UsageError(
            "An agent has `eat eval`, `eat profile`, `eat gpu` and `eat learn`. The other commands are the operator's."
        )


def find_repo() -> "Repo":
    from agent_team.machine.git.repo import Repo

    require_operator()
    return Repo.find(Path.cwd())


def record_of(repo: "Repo") -> Path:
    """The record of the run that `--run` names. If it was cleaned away, it is brought back."""
    from agent_team.journal.durable import restore_if_lost

    record = repo.root / record_path(run_name())
    restore_if_lost(record)
    return record


def preflight_for(
    repo: "Repo",
    commit: str,
    recorded: "Settings | None",
    gpus: str | None = None,
    hosts: Sequence[str] | None = None,
) -> "Preflight":
    """The preflight of a command that measures, for the run that `--run` names."""
    from agent_team.run.preflight import run_preflight
    from agent_team.run.request import LaunchRequest, read_hosts

    request = LaunchRequest(name=run_name(), gpus=gpus, hosts=read_hosts(hosts or None))
    return run_preflight(repo, commit, recorded, request)


def require_run(repo: "Repo", *, measured: bool = False) -> "History":
    from agent_team.journal.journal import read_history
    from agent_team.run.catalogue import no_run

    history = read_history(record_of(repo))
    if not history.launches:
        raise no_run(repo, run_name())
    if measured and not history.epoch:
        raise EatError(f"The run has no starting score yet. See `{suggest('status')}`.")
    return history


def require_summary(repo: "Repo") -> "Summary":
    from agent_team.api import summary_of

    return summary_of(repo, run_name())
