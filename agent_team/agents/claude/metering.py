"""Metering Claude Code without the gateway: its hooks ask before each request, and its session files tell the usage."""

import asyncio
import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from agent_team.agents.protocol import Listener
from agent_team.gateway.faults import refusal_fault
from agent_team.gateway.prompts import IMAGE_TOKENS
from agent_team.gateway.self_meter import MAIN, SelfMeter
from agent_team.gateway.usage import Usage

BEFORE_REQUEST = ("UserPromptSubmit", "SubagentStart", "PostToolBatch")
METERING_EVENTS = (*BEFORE_REQUEST, "PreCompact", "SubagentStop", "Stop")
_WRITE_SECONDS = 3
"""Claude Code writes a reply to its session file about 0.1 s after the reply has ended."""
_POLL_SECONDS = 0.05
_INTERRUPT_SECONDS = 60


class SessionMeter:
    """Follows one Claude Code process."""

    def __init__(self, meter: SelfMeter, listener: Listener, projects: Path) -> None:
        """`projects` is the folder of session files, as the harness sees it."""
        self._meter = meter
        self._listener = listener
        self._projects = projects
        self._session_file: Path | None = None
        self._offsets: dict[Path, int] = {}
        self._booked: set[str] = set()
        self._asking: dict[str, asyncio.Task[None]] = {}
        """For each thread that was allowed a request, the task that books its reply."""

    async def at_hook(self, event: Mapping[str, Any]) -> dict[str, Any]:
        """Returns when Claude Code may go on, with what to answer."""
        moment = event["hook_event_name"]
        thread = event.get("agent_id") or MAIN
        if not self._session_file:
            self._open(Path(event["transcript_path"]))
        if moment == "PreCompact":
            self._meter.compacted(thread)
        else:
            await self._settle(thread)
        if moment not in BEFORE_REQUEST:
            return {}
        if await self._meter.before_request(thread, _new_tokens(event)):
            self._asking[thread] = asyncio.create_task(self._book_reply(thread))
            return {}
        await asyncio.sleep(_INTERRUPT_SECONDS)  # the session interrupts the turn, which cancels this hook
        return {"continue": False}

    async def subagent_ended(self, thread: str) -> None:
        """Book a sub-agent's last request. This is needed because no hook runs for a sub-agent that fails."""
        await self._settle(thread)

    def turn_ended(self) -> None:
        for thread, booking in self._asking.items():
            booking.cancel()
            self._book_new(thread)
        self._asking.clear()
        self._meter.ended()

    def _open(self, as_seen_inside: Path) -> None:
        """Begin to follow a session file from its end. What it holds already has been booked."""
        self._session_file = file = self._projects / as_seen_inside.parent.name / as_seen_inside.name
        for message in self._new_messages(file):
            self._meter.resumes(Usage.from_api(message["usage"]))

    async def _book_reply(self, thread: str) -> None:
        """Book a reply as soon as it is written. The thread's next hook may be hours away, or start sub-agents."""
        while not self._book_new(thread):
            await asyncio.sleep(_POLL_SECONDS)
        self._meter.ended(thread)

    async def _settle(self, thread: str) -> None:
        """The thread's request is over, though its reply may not have been written yet."""
        if booking := self._asking.get(thread):
            await asyncio.wait([booking], timeout=_WRITE_SECONDS)
            booking.cancel()
            self._asking.pop(thread, None)
        self._book_new(thread)
        self._meter.ended(thread)

    def _book_new(self, thread: str) -> bool:
        assert self._session_file
        file = self._session_file
        if thread != MAIN:
            file = file.with_suffix("") / "subagents" / f"agent-{Path(thread).name}.jsonl"
        messages = list(self._new_messages(file))
        for message in messages:
            self._meter.used(thread, message["model"], Usage.from_api(message["usage"]))
            if message["stop_reason"] == "refusal":
                self._listener.refused(refusal_fault(message.get("stop_details")))
        return bool(messages)

    def _new_messages(self, file: Path) -> Iterator[dict[str, Any]]:
        """Each finished reply once, although the file has a line for each of its blocks."""
        for line in self._new_lines(file):
            with suppress(ValueError, KeyError, TypeError, AttributeError):
                message = json.loads(line)["message"]
                counts = Usage.from_api(message["usage"]).counts().values()
                is_reply = message["stop_reason"] and message["model"] and counts and min(counts) > 0
                if is_reply and message["id"] not in self._booked:
                    self._booked.add(message["id"])
                    yield message

    def _new_lines(self, file: Path) -> list[bytes]:
        if not file.is_file():
            return []
        with file.open("rb") as stream:
            stream.seek(self._offsets.get(file, 0))
            whole, newline, _ = stream.read().rpartition(b"\n")
        self._offsets[file] = self._offsets.get(file, 0) + len(whole + newline)
        return [line for line in whole.split(b"\n") if b'"usage"' in line]


def _new_tokens(event: Mapping[str, Any]) -> int:
    """An upper bound on the tokens that the event adds: one for each byte of its prompt or tool results."""
    results = [call.get("tool_response") for call in event.get("tool_calls") or ()]
    text = json.dumps([event.get("prompt"), _without_images(results)], ensure_ascii=False)
    return len(text.encode(errors="replace"))


def _without_images(result: object) -> object:
    if isinstance(result, list):
        return [_without_images(block) for block in result]
    is_image = isinstance(result, dict) and result.get("type") == "image"
    return " " * IMAGE_TOKENS if is_image else result
