"""An agent's transcript, for programs and for people, and what it shows of where the time went."""

import json
import os
import re
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field

from agent_team.journal.events import Activity
from agent_team.machine.disk import is_disk_full
from agent_team.machine.files import read_utf8
from agent_team.units import clip, show_duration

UNSEEN = "unseen"
"""The `tool` of a notice which says that the calls of a turn are not recorded."""
_LONGEST_RESULT = 20_000


class Entry(BaseModel):
    """One line of a transcript."""

    kind: Literal["prompt", "thinking", "text", "call", "result", "notice"]
    at: float = Field(default_factory=time.time)
    elapsed: float = 0
    """Seconds on the agent's own clock."""
    text: str = ""
    call: str = ""
    tool: str = ""
    input: dict[str, Any] = {}
    failed: bool = False
    within: str | None = None
    """The call that started the sub-agent to which this entry belongs."""

    @property
    def action(self) -> str:
        detail = self.input.get("command") or self.input.get("file_path") or json.dumps(self.input)
        return str(detail) if self.tool == "Bash" else f"{self.tool} {detail}"


class Transcript:
    """Appends entries, with secrets removed, to transcript.jsonl and transcript.md."""

    def __init__(self, folder: Path, redact: Callable[[str], str], elapsed: Callable[[], float]) -> None:
        self._folder = folder
        self._redact = redact
        self._elapsed = elapsed
        self._unwritten = {"transcript.jsonl": bytearray(), "transcript.md": bytearray()}
        self._writing = threading.RLock()
        if read_utf8(folder / "transcript.jsonl")[-1:] not in ("", "\n"):  # torn by a crash
            self._unwritten["transcript.jsonl"] += b"\n"

    def add(self, entry: Entry) -> None:
        """A full disk does not end the agent's work: the entry is written with a later one, or by `flush`."""
        entry.elapsed = round(self._elapsed(), 3)
        entry.text = self._redact(entry.text)
        if entry.kind == "result":
            entry.text = clip(entry.text, _LONGEST_RESULT)
        line = json.dumps(entry.model_dump(exclude_defaults=True) | {"at": entry.at})
        with self._writing:
            self._unwritten["transcript.jsonl"] += f"{self._redact(line)}\n".encode(errors="replace")
            self._unwritten["transcript.md"] += self._redact(_readable(entry)).encode(errors="replace")
            try:
                self.flush()
            except OSError as error:
                if not is_disk_full(error):
                    raise

    def flush(self) -> None:
        """Write what is still unwritten. After an OSError it is safe to repeat."""
        with self._writing:
            for name, data in self._unwritten.items():
                while data:
                    self._folder.mkdir(parents=True, exist_ok=True)
                    with (self._folder / name).open("ab", buffering=0) as file:
                        del data[: file.write(data)]


def read_entries(folder: Path, tail: int | None = None) -> Iterator[Entry]:
    """All of them, or those in the last `tail` bytes."""
    with suppress(FileNotFoundError), (folder / "transcript.jsonl").open("rb") as file:
        if tail:
            file.seek(max(file.seek(0, os.SEEK_END) - tail, 0))
        for line in file:
            with suppress(ValueError):
                yield Entry.model_validate(json.loads(line))


def fenced(text: str) -> str:
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}\n{text.rstrip()}\n{fence}"


def _readable(entry: Entry) -> str:
    who = "sub-agent " if entry.within else ""
    when = f"[{show_duration(entry.elapsed)}]"
    if entry.kind == "call":
        body = entry.action if entry.tool == "Bash" else json.dumps(entry.input, indent=1, ensure_ascii=False)
        return f"### {when} {who}{entry.tool}\n\n{fenced(clip(body, 4000))}\n\n"
    if entry.kind == "result":
        return f"{when} {'FAILED' if entry.failed else 'result'}:\n\n{fenced(clip(entry.text, 3000))}\n\n"
    title = {"prompt": "prompt", "notice": "the harness", "thinking": "thinks", "text": "says"}[entry.kind]
    return (
        f"### {when} {who}{title}\n\n{fenced(clip(entry.text, 2000 if entry.kind == 'prompt' else 8000))}\n\n"
    )


def summarise(folder: Path, evals: Sequence[tuple[float, float]] = ()) -> Activity:
    """`evals` are the start and the end of each `eat eval`, on the agent's clock."""
    running: dict[str, tuple[str, str, float]] = {}
    by_tool: defaultdict[str, float] = defaultdict(float)
    seconds: defaultdict[str, float] = defaultdict(float)
    runs: Counter[str] = Counter()
    failures: Counter[str] = Counter()
    failed_as: dict[str, str] = {}
    last_failure = {}
    before = 0.0
    for entry in read_entries(folder):
        # Each stretch goes to the newest call that was running, so that the parts add up to the whole.
        tool, _, _ = next(reversed(running.values()), ("the model", "", 0))
        in_evals = _overlap(before, entry.elapsed, evals)
        if in_evals:
            by_tool["eat eval"] += in_evals
        by_tool[tool] += max(0.0, entry.elapsed - before - in_evals)
        before = entry.elapsed
        if entry.kind == "prompt":
            running.clear()
        elif entry.kind == "call":
            action = clip(" ".join(entry.action.split()), 160)
            running[entry.call] = (entry.tool, action, entry.elapsed)
            runs[action] += 1
        elif entry.kind == "result" and entry.call in running:
            _, action, began = running.pop(entry.call)
            seconds[action] += entry.elapsed - began
            if entry.failed:
                # Count repeats by the error and not by the command, which agents vary as they retry it.
                error = (entry.text.strip().splitlines() or [""])[-1].strip()[-200:]
                key = failed_as.setdefault(
                    action, action if re.fullmatch(r"(Exit code \d+)?", error) else error
                )
                failures[key] += 1
                last_failure[key] = (action, error)
    slowest = sorted(seconds, key=lambda action: -seconds[action])[:3]
    return Activity(
        tool_calls=runs.total(),
        failed_calls=failures.total(),
        seconds_by_tool={
            tool: round(by_tool[tool], 1) for tool in sorted(by_tool, key=lambda t: -by_tool[t])[:6]
        },
        slowest=tuple((action, runs[action], round(seconds[action], 1)) for action in slowest),
        failing=tuple(
            (last_failure[key][0], n, last_failure[key][1]) for key, n in failures.most_common(5) if n > 1
        ),
    )


def _overlap(start: float, end: float, spans: Sequence[tuple[float, float]]) -> float:
    """How much of the time from `start` to `end` lies in any of the spans."""
    covered = 0.0
    for began, ended in sorted(spans):
        if (until := min(ended, end)) > max(began, start):
            covered += until - max(began, start)
            start = until
    return covered
