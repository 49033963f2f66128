"""Showing a run as it goes: a live board on a terminal, plain lines anywhere else."""

import io
import os
import re
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from textwrap import TextWrapper
from typing import TYPE_CHECKING

from agent_team.cli.common import say
from agent_team.errors import EatError
from agent_team.units import printable

if TYPE_CHECKING:
    from rich.console import Console

FRAMES_PER_SECOND = 2
# For a terminal whose encoding lacks them.
_PLAIN = str.maketrans("▁▂▃▄▅▆▇█░→✓▶·…", "__..==##->+>-~")


class _Terminal(io.TextIOBase):
    """Standard output, until the terminal closes or the run is sent to the background."""

    def __init__(self) -> None:
        self._is_screen = has_screen()

    def write(self, text: str) -> int:
        if has_screen() or not self._is_screen:
            unicode = sys.stdout.encoding.lower().startswith("utf")
            try:
                print(text if unicode else text.translate(_PLAIN), end="", flush=True)
            except OSError:
                say("")  # a failed write redirects all later output to the null device
        return len(text)


def has_screen() -> bool:
    """Whether a live board can be drawn: not when piped, nor from a background job."""
    with suppress(OSError, ValueError):
        in_front = os.tcgetpgrp(sys.stdout.fileno()) == os.getpgrp()
        return in_front and os.environ.get("TERM", "dumb") not in ("dumb", "unknown")
    return False


def folded(text: str) -> str:
    """On a terminal, long lines break between words, and go on below their label or indentation."""
    if not has_screen():
        return text

    def fold(line: str) -> str:
        hang = re.match(r"[a-z-]+  +| +|", line)
        indent = len(hang[0]) + 2 * line.startswith(" ") if hang else 0
        whole_words = TextWrapper(width, "", " " * indent, break_long_words=False, break_on_hyphens=False)
        return whole_words.fill(line)

    width = shutil.get_terminal_size().columns
    return "\n".join(map(fold, printable(text).split("\n")))


def console() -> "Console":
    from rich.console import Console

    return Console(file=_Terminal(), force_terminal=sys.stdout.isatty(), highlight=False)  # type: ignore[arg-type]


@contextmanager
def progress_display(record: Path) -> Iterator[Callable[[str], None]]:
    """Gives a foreground run its way to print. On a terminal, the board stays below the lines."""
    if not has_screen():
        yield say
        return
    from rich.live import Live
    from rich.text import Text

    from agent_team.report.board import board
    from agent_team.report.run import Run
    from agent_team.report.status import GOING

    screen = console()
    run = Run(record)  # its own reading, as the board is drawn in another thread

    def frame() -> Text:
        with suppress(EatError, OSError):  # whatever is wrong with the record, the run itself says it
            history = run.catch_up().history
            if run.alive and history.launches and history.state.state in GOING:
                return Text("\n") + board(run, screen.width, max(screen.height - 4, 1), compact=True)
        return Text()

    with Live(
        console=screen,
        get_renderable=frame,
        refresh_per_second=FRAMES_PER_SECOND,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    ):
        screen.show_cursor()  # or a killed run would leave the shell without one
        yield lambda text: screen.print(Text(folded(text)), soft_wrap=True) if has_screen() else say(text)
