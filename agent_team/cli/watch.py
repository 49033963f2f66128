"""`eat watch`."""

import os
import select
import signal
import sys
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from agent_team.cli.common import find_repo, record_of, say
from agent_team.cli.display import FRAMES_PER_SECOND, console, has_screen

if TYPE_CHECKING:
    from agent_team.report.run import Run

_UNLIMITED_LINES = 1000


def watch(
    once: Annotated[bool, typer.Option("--once", help="Print the view once, and return.")] = False,
) -> None:
    """Follow the run live, until it ends. Ctrl-C leaves it running. Piped, this prints plain lines."""
    from agent_team.report.board import board
    from agent_team.report.run import open_run

    run = open_run(record_of(find_repo()))
    with suppress(KeyboardInterrupt):
        if once or (has_screen() and not run.alive):
            screen = console()
            screen.print(board(run, screen.width, _UNLIMITED_LINES))
        elif has_screen():
            _draw(run)
        else:
            _print_lines(run)


def _draw(run: "Run") -> None:
    from rich.live import Live

    from agent_team.report.board import board

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the terminal is put back
    screen = console()
    live = Live(console=screen, screen=True, auto_refresh=False, redirect_stdout=False, redirect_stderr=False)
    with suppress(KeyboardInterrupt), live:
        while run.catch_up().alive:
            if run.history.launches:
                live.update(board(run, screen.width, screen.height), refresh=True)
            time.sleep(1 / FRAMES_PER_SECOND)
    if run.history.launches:
        screen.print(board(run, screen.width, _UNLIMITED_LINES))


def _print_lines(run: "Run") -> None:
    from agent_team.report.progress import progress_line
    from agent_team.report.status_text import describe

    output = os.fstat(sys.stdout.fileno())
    say(describe(run.status()))
    if not run.alive:
        return
    while run.alive and _has_reader(output):
        time.sleep(1 / FRAMES_PER_SECOND)
        for event in run.follow():
            if line := progress_line(event, run.history):
                say(line)
    say(f"\n{describe(run.status())}")


def _has_reader(output: os.stat_result) -> bool:
    """Whether anything still reads the output, so that `eat watch

    head` ends when `head` does.
    """
    poll = select.poll()
    poll.register(sys.stdout, select.POLLERR | select.POLLHUP)
    # After a failed write, `say` has put the null device in the pipe's place.
    return os.path.samestat(os.fstat(sys.stdout.fileno()), output) and not poll.poll(0)
