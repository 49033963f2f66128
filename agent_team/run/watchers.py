"""Watches for pauses, notes and changes to the eval during a run, and sends notifications."""

import asyncio
import shutil
from pathlib import Path

from agent_team.journal import events as e
from agent_team.journal.journal import Journal
from agent_team.loop.protocols import Engine
from agent_team.machine.files import read_utf8
from agent_team.machine.process.commands import Command
from agent_team.referee.standing import shown_gain
from agent_team.units import show_dollars, show_score, some
from agent_team.workspace.workspace import Workspace

_NOTIFY_SECONDS = 30
_QUIET_SECONDS = 600
_STILL_FILLING = 100e6


class Lookout:
    """Looks at what the user and the machine do beside the run."""

    def __init__(self, engine: Engine, pause_file: Path | None) -> None:
        self._engine = engine
        self._pause_file = pause_file
        self._free_at_pause = 0.0
        workspace = engine.evaluator.workspace
        linked = (workspace.repo.root / link for link in workspace.task.links)
        self._linked = [path for path in linked if path.exists()]

    def look(self) -> None:
        """Pause for the pause file, a missing linked path and a filling disk, and take in new notes."""
        control = self._engine.control
        workspace = self._engine.evaluator.workspace
        paused = self._pause_file and self._pause_file.exists()
        control.set_paused("file", f"{self._pause_file} exists; remove it to go on" if paused else None)
        self._look_at_links()
        least = workspace.task.config.min_free_gb * 1e9
        free, folder = min(
            (shutil.disk_usage(f).free, f) for f in (workspace.places.record, workspace.places.work)
        )
        self._free_at_pause = max(self._free_at_pause, free) if free < least else 0
        control.disk_filling = self._free_at_pause - free > min(self._free_at_pause / 4, _STILL_FILLING)
        reason = (
            f"low disk: under {least / 1e9:g} GB are free at {folder}; the run goes on when there is room"
        )
        control.set_paused("disk", reason if free < least else None)
        self._engine.notes.all()

    def excuse_missing_links(self) -> None:
        """The user wants the run to go on without the linked paths that are gone."""
        self._linked = [path for path in self._linked if path.exists()]
        self._look_at_links()

    def _look_at_links(self) -> None:
        """`git clean -x` removes a virtual environment, and every candidate would then be paid for and fail."""
        reason = None
        if gone := [str(path) for path in self._linked if not path.exists()]:
            journal = self._engine.evaluator.journal
            resume = journal.history.run.command("resume")
            reason = (
                f"{some(gone)}, which the task links, is gone; the run goes on when it is back, "
                f"or without it after `{resume}`"
            )
        self._engine.control.set_paused("link", reason)


class EvalWatch:
    """Says so when the eval in the user's own checkout changes under a run, whoever changed it."""

    def __init__(self, workspace: Workspace, journal: Journal, commit: str) -> None:
        self._root = workspace.repo.root
        self._journal = journal
        paths = [*workspace.repo.files(commit, f"{workspace.task.folder}/"), *workspace.task.called]
        watched = (
            path
            for path in paths
            if workspace.task.rules.unguarded or not workspace.task.rules.may_edit(path)
        )
        self._seen = {path: self._content(path) for path in watched}

    def __call__(self, event: e.AnyEvent) -> None:
        if isinstance(event, e.Advanced) and (
            edited := [p for p, seen in self._seen.items() if self._content(p) != seen]
        ):
            self._journal.warn(
                f"{some(edited)} changed in your own checkout during the run. Scores still come from the eval as "
                "it was at the launch. If that was not you, undo it before the next launch."
            )

    def _content(self, path: str) -> int:
        return hash(read_utf8(self._root / path))


class Notifier:
    """Runs the `notify` command on a new best, a wait, a stall and the end. The message is data, never code."""

    def __init__(self, workspace: Workspace, journal: Journal, command: str) -> None:
        self._workspace = workspace
        self._journal = journal
        self._command = command
        self._running: set[asyncio.Task[None]] = set()
        self._last_wait = 0.0

    def __call__(self, event: e.AnyEvent) -> None:
        history = self._journal.history
        if isinstance(event, e.Advanced) and event.promoted and not event.loop:
            self._send("best", f"New best in iteration {event.n}: {show_score(event.best_score)}.")
        elif isinstance(event, e.Stalled) and not event.stops:
            self._send("stuck", event.text)
        elif isinstance(event, e.StateChanged) and event.state in ("waiting", "paused"):
            if event.at - self._last_wait > _QUIET_SECONDS:
                self._last_wait = event.at
                self._send("wait", f"The run is {event.state}: {event.reason}")
        elif isinstance(event, e.StateChanged) and event.state != "running":
            best = shown_gain(history).new if history.epoch else history.best_score
            figures = f"Best {show_score(best)}, spent {show_dollars(history.ledger.spent())}."
            self._send("end", f"The run {event.state}: {event.reason}. {figures}")

    async def drain(self, seconds: float) -> None:
        if self._running:
            await asyncio.wait(self._running, timeout=seconds)

    def _send(self, kind: str, message: str) -> None:
        task = asyncio.create_task(self._run(kind, message.replace("\0", "")[:4000]))
        self._running.add(task)
        task.add_done_callback(self._running.discard)

    async def _run(self, kind: str, message: str) -> None:
        workspace = self._workspace
        env = {
            **workspace.env,
            "EAT_EVENT": kind,
            "EAT_MESSAGE": message,
            "EAT_RUN": str(workspace.places.record),
        }
        argv = ["bash", "-c", self._command, "notify", message]
        done = await workspace.processes.run(Command(argv, workspace.repo.root, env), _NOTIFY_SECONDS)
        if done.code:
            self._journal.warn(
                f"The notify command exited with code {done.code}: {done.output[-300:].strip()}"
            )
