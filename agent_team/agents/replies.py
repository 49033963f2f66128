"""Reading the usage out of a Messages API reply while it streams past."""

import json
from typing import Any

from agent_team.agents.prices import Usage


class ReplyReader:
    def __init__(self, streaming: bool) -> None:
        self.model = ""
        self.complete = False
        """Whether the final usage has arrived."""
        self.error: str | None = None
        self.began = False
        self._streaming = streaming
        self._usage: dict[str, Any] = {}
        self._pending = bytearray()

    @property
    def usage(self) -> Usage:
        return Usage.from_api(self._usage)

    @property
    def uncharged(self) -> bool:
        """The API gave up before the model began."""
        return self.error is not None and not self.began

    def feed(self, chunk: bytes) -> None:
        self._pending += chunk
        if not self._streaming or b"\n" not in chunk:
            return
        *lines, self._pending = self._pending.split(b"\n")
        for line in lines:
            if line.startswith(b"data:") and (b'"usage"' in line or b'"error"' in line):
                self._read(line[5:])

    def end(self) -> None:
        if not self._streaming:
            self._read(self._pending)

    def _read(self, data: bytearray) -> None:
        try:
            event = json.loads(data)
            if event["type"] == "error":
                self.error = error_text(bytes(data))
            elif event["type"] in ("message", "message_start", "message_delta"):
                message = event.get("message", event)
                self.model = message.get("model") or self.model
                # A delta's counts are cumulative, and it leaves out or nulls the unchanged ones.
                self._usage |= {name: n for name, n in message["usage"].items() if n}
                self.began = True
                self.complete = event["type"] != "message_start"
        except (ValueError, KeyError, TypeError, AttributeError):
            return  # the request stays incomplete, and is booked at its reservation


def error_text(body: bytes) -> str:
    try:
        return str(json.loads(body)["error"]["message"])
    except (ValueError, KeyError, TypeError):
        return body.decode(errors="replace")
