"""Reading a reply while it streams past: its usage, its errors, and how far it got."""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from agent_team.gateway.faults import Fault, refusal_fault, status_of
from agent_team.gateway.usage import Usage

# The API's running estimate of hidden thinking is only approximate, so it is booked with a margin.
_ESTIMATE_FACTOR = 2
_HIDDEN_BLOCKS = ("thinking", "redacted_thinking")
_LOCAL_ITEMS = ("message", "reasoning", "function_call", "custom_tool_call", "tool_search_call")


class ReplyReader(ABC):
    """What is known of one reply so far."""

    def __init__(self, streaming: bool) -> None:
        self.model = ""
        self.usage = Usage()
        self.complete = False
        """Whether the final usage has arrived."""
        self.error: str | None = None
        self.error_status: int | None = None
        self.refusal: Fault | None = None
        self.began = False
        """Whether the model has begun, so that the request is billed."""
        self.awaits_tools = False
        self.text = bytearray()
        """The text, thinking and tool input that the stream has shown, as UTF-8."""
        self.counted_text_tokens: int | None = None
        """The most tokens that `text` can be, if the API has been asked to count it."""
        self._other_tokens = 0
        self.hides_reasoning = False
        """Whether the model did hidden thinking for which the stream gave no token estimate."""
        self.ran_server_steps = False
        """Whether the API ran a tool or another model. Only the final usage reports those tokens."""
        self._streaming = streaming
        self._pending = bytearray()

    @property
    def uncharged(self) -> bool:
        """The API gave up before the model began."""
        return self.error is not None and not self.began

    @property
    def shown_tokens(self) -> int:
        """An upper bound on the output tokens that the stream has shown. A token holds at least one byte."""
        return min(len(self.text), self.counted_text_tokens or len(self.text)) + self._other_tokens

    def feed(self, chunk: bytes) -> None:
        self._pending += chunk
        if not self._streaming or b"\n" not in chunk:
            return
        *lines, self._pending = self._pending.split(b"\n")
        for line in lines:
            if line.startswith(b"data:"):
                self._parse(line[5:])

    def end(self) -> None:
        self._parse(self._pending.removeprefix(b"data:"))

    def _parse(self, data: bytearray) -> None:
        # If the final usage can't be read, the request stays incomplete and is booked as a broken one.
        with suppress(ValueError, KeyError, TypeError, AttributeError):
            self._read(json.loads(data))

    def _fail(self, error: object) -> None:
        fields = error if isinstance(error, dict) else {"message": error}
        self.error = _describe(fields)
        self.error_status = status_of(fields)

    @abstractmethod
    def _read(self, event: dict[str, Any]) -> None: ...


class AnthropicReader(ReplyReader):
    """For the Messages API."""

    def __init__(self, streaming: bool) -> None:
        super().__init__(streaming)
        self._counts: dict[str, Any] = {}
        self._estimates = False

    def _read(self, event: dict[str, Any]) -> None:
        kind = event.get("type", "error")
        if kind == "error":
            self._fail(event["error"])
        elif kind.endswith("_error"):  # llama.cpp sends the error itself, with nothing around it
            self._fail(event)
        elif kind == "content_block_start":
            self._read_block(event["content_block"])
        elif kind == "content_block_delta":
            self._read_delta(event["delta"])
        elif kind in ("message", "message_start", "message_delta"):
            message = event.get("message", event)
            self.model = message.get("model") or self.model
            # A delta's counts are cumulative, and it leaves out or nulls the unchanged ones.
            self._counts |= {name: n for name, n in message["usage"].items() if n}
            self.usage = Usage.from_api(self._counts)
            self.began = True
            self.complete = kind != "message_start"
            ending = event.get("delta", message)
            self.awaits_tools = ending.get("stop_reason") == "tool_use"
            if ending.get("stop_reason") == "refusal":
                self.refusal = refusal_fault(ending.get("stop_details"))

    def _read_block(self, block: dict[str, Any]) -> None:
        if block["type"] in _HIDDEN_BLOCKS:
            self.hides_reasoning = not self._estimates
        elif block["type"] == "tool_use":
            self._other_tokens += len(json.dumps(block))
        elif block["type"] != "text":
            self.ran_server_steps = True

    def _read_delta(self, delta: dict[str, Any]) -> None:
        for key in ("text", "thinking", "partial_json"):
            self.text += _utf8(delta.get(key))
        if estimate := delta.get("estimated_tokens"):
            self._other_tokens += _ESTIMATE_FACTOR * estimate
            self._estimates = True
            self.hides_reasoning = False


class OpenAiReader(ReplyReader):
    """For the Responses API and for Chat Completions."""

    def __init__(self, streaming: bool) -> None:
        super().__init__(streaming)
        self._sends_deltas = False

    def _read(self, event: dict[str, Any]) -> None:
        kind = event.get("type") or ""
        response = event.get("response") or event
        choices = event.get("choices") or ()
        self.model = response.get("model") or self.model
        self.began |= kind.startswith("response.output") or bool(choices)
        self.hides_reasoning |= bool(choices)  # Chat Completions never shows reasoning
        self._read_output(kind, event)
        if error := response.get("error") or (kind == "error" and event):
            self._fail(error)
        if reason := _openai_refusal(response):
            self.refusal = refusal_fault({"explanation": reason})
        if response.get("usage"):
            self.usage = Usage.from_openai(response)
            # Some servers send the usage so far with every chunk, so usage alone does not mean the end.
            going = any(not choice.get("finish_reason") for choice in choices)
            self.complete = not (going and self._streaming) and response.get("status") != "in_progress"

    def _read_output(self, kind: str, event: dict[str, Any]) -> None:
        if kind.endswith(".delta"):
            self._sends_deltas = True
            self.text += _utf8(event.get("delta"))
        elif item := event.get("item"):
            self.hides_reasoning |= item["type"] == "reasoning"
            self.ran_server_steps |= item["type"] not in _LOCAL_ITEMS
            if kind.endswith(".done") and not self._sends_deltas:
                self._other_tokens += len(json.dumps(item))

    def end(self) -> None:
        super().end()
        self.complete |= bool(self.usage.output) and not self.error


READERS: dict[str, type[ReplyReader]] = {"anthropic": AnthropicReader, "openai": OpenAiReader}


def error_text(body: bytes) -> str:
    try:
        return _describe(json.loads(body)["error"])
    except (ValueError, KeyError, TypeError, AttributeError):
        return body.decode(errors="replace")


def reset_time(body: bytes) -> float | None:
    """When a ChatGPT subscription's usage limit ends."""
    with suppress(ValueError, KeyError, TypeError):
        return float(json.loads(body)["error"]["resets_at"])
    return None


def _describe(error: Mapping[str, Any]) -> str:
    details = error.get("details")
    code = error.get("code") or (details.get("error_code") if isinstance(details, dict) else None)
    message = str(error.get("message") or error.get("type"))
    return f"{message} [{code}]" if code else message


def _openai_refusal(response: Mapping[str, Any]) -> str | None:
    endings = [choice.get("finish_reason") for choice in response.get("choices") or ()]
    endings.append((response.get("incomplete_details") or {}).get("reason"))
    if "content_filter" in endings:
        return "the content filter stopped the reply"
    parts = (part for item in response.get("output") or () for part in item.get("content") or ())
    return next((part["refusal"] for part in parts if part.get("type") == "refusal"), None)


def _utf8(text: object) -> bytes:
    return text.encode(errors="replace") if isinstance(text, str) else b""
