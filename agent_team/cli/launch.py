"""`eat run` and `eat resume`."""

import gc
import importlib
import os
import select
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agent_team.cli.common import Gpus, Hosts, find_repo, record_of, require_run, say, suggest
from agent_team.cli.display import folded, progress_display
from agent_team.cli.room import go_to_room
from agent_team.cli.run_option import run_name
from agent_team.errors import EatError, UsageError
from agent_team.home import EAT, record_path
from agent_team.run.request import LaunchRequest, read_budget, read_count, read_effort, read_hosts, read_team

if TYPE_CHECKING:
    from agent_team.journal.events import AnyEvent
    from agent_team.journal.history import History
    from agent_team.machine.git.repo import Repo

_LAUNCHER_BUDGET = 800.0
_FOLLOW_SECONDS = 60

Budget = Annotated[str | None, typer.Option(metavar="USD", help="The most that the whole run may spend.")]
Iterations = Annotated[
    str | None, typer.Option(metavar="N", help="Iterations in the whole run; at first 20.")
]
Detach = Annotated[
    bool, typer.Option("--detach", help="Go on in the background, whatever becomes of the terminal.")
]
Agents = Annotated[
    str | None,
    typer.Option(
        metavar="NAMES",
        help="claude, codex or one from config.yaml; at first claude. Of several, the first is the default.",
    ),
]
Panes = Annotated[
    bool | None, typer.Option("--tmux/--no-tmux", help="Each agent runs in a pane, which `eat attach` shows.")
]
ReadyFd = Annotated[int | None, typer.Option(hidden=True)]
Effort = Annotated[
    str | None,
    typer.Option(
        metavar="LEVEL", help="How hard the agents think, unless a role says otherwise: low to max."
    ),
]


def run(
    context: typer.Context,
    budget: Budget = None,
    iterations: Iterations = None,
    team_size: Annotated[
        str | None, typer.Option(metavar="N", help="The most roles in a team; at first 3.")
    ] = None,
    persistent: Annotated[
        bool | None,
        typer.Option(
            "--persistent/--stateless",
            help="One conversation for the supervisor, or a new one each iteration.",
        ),
    ] = None,
    gpus: Gpus = None,
    strategy: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="team, solo (one agent, no supervisor), ensemble (guidances race) or a plug-in; at first team.",
        ),
    ] = None,
    team: Annotated[
        Path | None, typer.Option(metavar="FILE", help="One fixed team, and no supervisor.")
    ] = None,
    agent: Agents = None,
    effort: Effort = None,
    host: Hosts = None,
    tmux: Panes = None,
    detach: Detach = False,
    new: Annotated[
        bool, typer.Option("--new", help="Archive the run that is here, and start another.")
    ] = False,
    launcher: Annotated[bool, typer.Option("--launcher", hidden=True)] = False,
    ready_fd: ReadyFd = None,
) -> None:
    """Start a run, or continue the one in this repository. Omitted values keep their recorded ones."""

    words = context.args  # the launcher's values by position
    if words and not launcher:
        raise UsageError(
            f"`eat run` takes flags, not {words[0]!r}: --iterations N --team-size N --budget USD."
        )
    if len(words) > 4:
        raise UsageError("The launcher takes at most: iterations, team size, budget, first iteration.")
    placed = dict(zip(("iterations", "team size", "budget", "first iteration"), words, strict=False))
    flags = {"iterations": iterations, "team size": team_size, "budget": budget}
    given = placed | {name: text for name, text in flags.items() if text is not None}
    request = LaunchRequest(
        name=run_name(),
        budget_usd=read_budget(given.get("budget")),
        iterations=read_count("iterations", given.get("iterations")),
        team_size=read_count("team size", given.get("team size")),
        first_iteration=read_count("first iteration", given.get("first iteration")),
        persistent=persistent,
        strategy=strategy,
        team=read_team(team),
        gpus=gpus,
        agent=agent,
        effort=read_effort(effort),
        hosts=read_hosts(host or None),
        tmux=tmux,
        new=new,
        default_budget_usd=_LAUNCHER_BUDGET if launcher else 0,
    )
    _launch(find_repo(), request, detach, ready_fd)


def resume(
    budget: Budget = None,
    iterations: Iterations = None,
    effort: Effort = None,
    host: Hosts = None,
    tmux: Panes = None,
    detach: Detach = False,
    ready_fd: ReadyFd = None,
) -> None:
    """Go on after a pause, a stop or a crash. --budget and --iterations are new totals."""
    from agent_team.journal.lock import is_alive
    from agent_team.run.operator import tell_run

    request = LaunchRequest(
        name=run_name(),
        budget_usd=read_budget(budget),
        iterations=read_count("iterations", iterations),
        effort=read_effort(effort),
        hosts=read_hosts(host or None),
        tmux=tmux,
    )
    repo = find_repo()
    if is_alive(record_of(repo)) and request != LaunchRequest(name=run_name()):
        raise UsageError(
            f"The run is alive. To change its settings, run `{suggest('stop --now')}` first; no work is lost."
        )
    if answer := tell_run(record_of(repo), {"ask": "resume"}):
        reason = f": {answer['reason']}" if answer["reason"] else ""
        say(f"The run is {answer['state']}{reason}.")
        return
    require_run(repo)
    _launch(repo, request, detach, ready_fd)


def attach(
    read_only: Annotated[bool, typer.Option("--read-only", help="Watch, and let no key through.")] = False,
) -> None:
    """Show the panes of a run that has --tmux. What you type there reaches the agent."""
    from agent_team.agents.tmux import SOCKET
    from agent_team.journal.lock import is_alive

    repo = find_repo()
    launch = require_run(repo).launch
    if not is_alive(record_of(repo)):
        raise EatError("No run is going in this repository.")
    if not launch.settings.tmux:
        raise UsageError(
            f"This run has no panes. `{suggest('stop --now')}`, then `{suggest('resume --tmux')}`, gives it some."
        )
    words = ["tmux", "-S", f"{launch.sockets}/{SOCKET}", "attach-session"]
    if read_only:
        words.append("-r")
    os.execvpe("tmux", words, {name: value for name, value in os.environ.items() if name != "TMUX"})


def _launch(repo: "Repo", request: LaunchRequest, detach: bool, ready_fd: int | None) -> None:
    from agent_team.journal.journal import read_history
    from agent_team.journal.lock import require_idle

    record = record_of(repo)
    require_idle(record)  # before the slow imports
    gc.disable()  # those and the journal make millions of objects, nearly all of which stay
    if not request.new:
        go_to_room(repo, read_history(record))
    # Importing aiohttp loads the system's certificates, which another core can do meanwhile.
    threading.Thread(target=importlib.import_module, args=["aiohttp"]).start()
    from agent_team.api import play
    from agent_team.cli.signals import stop_on_signals
    from agent_team.report.progress import progress_line
    from agent_team.report.status import status_of
    from agent_team.report.status_text import describe
    from agent_team.run.plan import plan_launch

    only_checks = detach and ready_fd is None
    plan = plan_launch(repo, request, preload=not only_checks)
    gc.freeze()
    gc.enable()
    if only_checks:
        _detach(record)
        return
    if plan.settings.tmux:
        say(
            f"The agents will work in tmux. `{suggest('attach')}` shows them, and Ctrl-b d leaves them again."
        )

    def ready() -> None:
        if ready_fd is not None:
            with suppress(OSError):
                os.write(ready_fd, b".")

    with progress_display(record) as tell:

        def show(event: "AnyEvent", history: "History") -> None:
            if line := progress_line(event, history):
                tell(line)
            if event.type == "launched":
                for model in event.models:
                    tell(f"Model: {model}.")

        history = play(plan, stop_on_signals(), show, tell, ready)
    # A detached run prints into the record, which agents can read.
    say("\n" + folded(describe(status_of(history, alive=False, with_heldout=ready_fd is None))))
    if history.has_gain:
        say(
            folded(
                f"\n`{suggest('diff')}` shows the change. `{suggest('ship')}` turns it into measured commits "
                f"for a pull request, and `{suggest('apply')}` brings it into your working tree as it is."
            )
        )


def _detach(record: Path) -> None:
    """Start this same command in a session of its own, and follow it until the starting score is known."""
    from agent_team.journal.durable import make_record
    from agent_team.run.folders import CONSOLE_LOG

    make_record(record)
    hears, tells = os.pipe()
    command = [
        *EAT,
        sys.argv[1],
        f"--ready-fd={tells}",
        *sys.argv[2:],
    ]
    with (record / CONSOLE_LOG).open("ab") as log, (record / CONSOLE_LOG).open("rb") as seen:
        seen.seek(0, os.SEEK_END)
        child = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[tells],
            start_new_session=True,
        )
        os.close(tells)
        deadline = time.monotonic() + _FOLLOW_SECONDS
        heard = False
        while not heard and time.monotonic() < deadline:
            heard = bool(select.select([hears], [], [], 0.2)[0])
            if text := seen.read():
                say(text.decode(errors="replace").removesuffix("\n"))
    if heard and not os.read(hears, 1):
        raise typer.Exit(child.wait() and max(child.returncode, 1))
    doing = "goes on" if heard else "is still measuring the starting score"
    log_path = f"{record_path(run_name())}/{CONSOLE_LOG}"
    say(f"The run {doing} in the background. See `{suggest('status')}`, or {log_path}.")
