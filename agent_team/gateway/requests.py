"""Reading a request to Anthropic's API or OpenAI's, and changing it so that it can cost less."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from agent_team.gateway.providers import Provider

Json = dict[str, Any]
FREE = ("v1/messages/count_tokens", "responses/input_tokens")
METERED = {"anthropic": ("v1/messages",), "openai": ("responses", "responses/compact", "chat/completions")}
LONGEST_REPLY = 128_000
"""Tokens. No model writes more, so this bounds a request that sets no limit."""
SHORT_LIFE = 300
LONG_LIFE = 3600
MIN_THINKING = 1024
"""The least `budget_tokens` that the API takes."""
_DEFAULT_TOOL_USES = 10
_LIMITS = ("max_tokens", "max_output_tokens", "max_completion_tokens")
_LOCAL_TOOLS = ("function", "custom", "namespace", "tool_search", "local_shell", "apply_patch")
_ANTHROPIC_SERVER_TOOL = re.compile(r"web_search_|web_fetch_|code_execution_|advisor_|tool_search_tool|mcp_")
_TAKES_MAX_USES = ("web_search_", "web_fetch_", "advisor_")
_PARTS = ("tools", "mcp_servers", "messages", "input", "content", "output", "source")
_COUNTED = {
    "v1/messages": "model messages system tools tool_choice thinking output_config context_management",
    "responses": "model input instructions tools tool_choice reasoning text previous_response_id conversation",
}


@dataclass(frozen=True)
class ApiRequest:
    """A request that costs money. The `with_` methods return changed copies."""

    provider: Provider
    endpoint: str
    fields: Json
    received: bytes | None
    """The bytes that the agent sent; None once the request has been changed."""

    @property
    def body(self) -> bytes:
        return self.received or json.dumps(self.fields, separators=(",", ":")).encode()

    @property
    def model(self) -> str:
        return str(self.fields["model"])

    @property
    def is_anthropic(self) -> bool:
        return self.provider.api == "anthropic"

    @property
    def streams(self) -> bool:
        return bool(self.fields.get("stream"))

    @property
    def max_output(self) -> int:
        given = [int(self.fields[name]) for name in _LIMITS if self.fields.get(name) is not None]
        # Only Anthropic's API takes 0 for no output. To some local servers, 0 and -1 mean no limit.
        limits = [tokens for tokens in given if tokens > 0 or (tokens == 0 and self.is_anthropic)]
        return max(limits, default=LONGEST_REPLY)

    @property
    def can_limit_output(self) -> bool:
        return self.provider.takes_output_limit and self.endpoint != "responses/compact"

    @property
    def thinking_budget(self) -> int:
        return int((self.fields.get("thinking") or {}).get("budget_tokens") or 0)

    @property
    def server_tools(self) -> list[Json]:
        """The tools that the API runs by itself, calling the model again after each use."""
        tools = [tool for tool in self.fields.get("tools") or () if isinstance(tool, dict)]
        if self.is_anthropic:
            return [tool for tool in tools if _ANTHROPIC_SERVER_TOOL.match(str(tool.get("type")))]
        return [tool for tool in tools if tool.get("type", "function") not in _LOCAL_TOOLS]

    @property
    def server_tool_uses(self) -> int:
        if self.is_anthropic:
            return sum(int(tool.get("max_uses") or _DEFAULT_TOOL_USES) for tool in self.server_tools)
        if self.server_tools or "web_search_options" in self.fields:
            return int(self.fields.get("max_tool_calls") or _DEFAULT_TOOL_USES)
        return 0

    @property
    def reaches_web(self) -> bool:
        if self.is_anthropic:
            return _anthropic_fetches(self.fields)
        searches = "web_search_options" in self.fields or self.fields.get("plugins")
        return bool(searches) or self.model.endswith(":online") or _openai_fetches(self.fields)

    @cached_property
    def cache_life(self) -> int:
        """For how many seconds it asks Anthropic's API to keep its prompt; 0 if it asks for no caching."""
        lives = (LONG_LIFE if mark.get("ttl") == "1h" else SHORT_LIFE for mark in _cache_marks(self.fields))
        return max(lives, default=0)

    @property
    def renewable(self) -> bool:
        """Whether the API takes it again with `max_tokens: 0`, which renews its cache for the price of a read."""
        fields = self.fields
        forces_tool = (fields.get("tool_choice") or {}).get("type") in ("any", "tool")
        structured = (fields.get("output_config") or {}).get("format") or fields.get("output_format")
        return not (self.thinking_budget or forces_tool or structured or self.compacts)

    @property
    def compacts(self) -> bool:
        managing = self.fields.get("context_management") or ()
        edits = managing.get("edits") or () if isinstance(managing, dict) else managing
        return bool(self.fields.get("compaction")) or any(
            "compact" in str(edit.get("type")) for edit in edits
        )

    def with_output_limit(self, tokens: int) -> "ApiRequest":
        if tokens >= self.max_output:
            return self
        names = [name for name in _LIMITS if self.fields.get(name) is not None] or [self._limit_name()]
        changes: Json = dict.fromkeys(names, tokens)
        if self.thinking_budget >= tokens:
            changes["thinking"] = self.fields["thinking"] | {"budget_tokens": tokens - 1}
        return self._with(changes)

    def with_long_cache(self) -> "ApiRequest":
        return self._with(_with_long_marks(self.fields))

    def with_one_server_tool_use(self) -> "ApiRequest":
        if not self.server_tools or not self.can_limit_output:
            return self
        if not self.is_anthropic:
            return self._with({"max_tool_calls": 1})
        tools = [
            tool | {"max_uses": 1} if str(tool.get("type")).startswith(_TAKES_MAX_USES) else tool
            for tool in self.fields["tools"]
        ]
        return self._with({"tools": tools})

    def as_renewal(self) -> "ApiRequest":
        return self._with({"max_tokens": 0, "stream": False})

    def for_counting(self) -> tuple[str, bytes] | None:
        """The free endpoint that counts its input tokens, and what to send there."""
        if self.endpoint not in _COUNTED:
            return None
        fields = {name: self.fields[name] for name in _COUNTED[self.endpoint].split() if name in self.fields}
        return FREE[0] if self.is_anthropic else FREE[1], json.dumps(fields).encode()

    def with_only(self, text: str) -> "ApiRequest":
        """A request to the same model whose whole input is `text`, for counting that text's tokens."""
        messages = [{"role": "user", "content": [{"type": "text", "text": text}]}]
        given = {"messages": messages} if self.is_anthropic else {"input": text}
        return replace(self, fields={"model": self.model, **given}, received=None)

    def _limit_name(self) -> str:
        if self.endpoint == "responses":
            return "max_output_tokens"
        # OpenAI's newer models refuse `max_tokens`, and many other servers know nothing else.
        return "max_completion_tokens" if re.match(r"gpt-\d|o\d", self.model) else "max_tokens"

    def _with(self, changes: Json) -> "ApiRequest":
        return replace(self, fields=self.fields | changes, received=None)


def read_request(provider: Provider, endpoint: str, body: bytes) -> ApiRequest:
    """Raises ValueError, with the reason, if it could not be metered."""
    try:
        fields = json.loads(body)
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict) or not isinstance(fields.get("model"), str):
        raise ValueError("it is not JSON with a model.")
    if fields.get("background"):
        raise ValueError("it runs in the background.")
    if endpoint == "chat/completions" and fields.get("stream"):  # such a stream reports usage only on request
        fields["stream_options"] = (fields.get("stream_options") or {}) | {"include_usage": True}
        return ApiRequest(provider, endpoint, fields, None)
    return ApiRequest(provider, endpoint, fields, body)


_MARKED = ("tools", "system", "messages", "content")


def _cache_marks(part: object) -> Iterator[Json]:
    if isinstance(part, list):
        for item in part:
            yield from _cache_marks(item)
    elif isinstance(part, dict):
        if isinstance(part.get("cache_control"), dict):
            yield part["cache_control"]
        for key in _MARKED:
            if isinstance(part.get(key), list):
                yield from _cache_marks(part[key])


def _with_long_marks(part: Any) -> Any:
    if isinstance(part, list):
        return [_with_long_marks(item) for item in part]
    if not isinstance(part, dict):
        return part
    changes = {key: _with_long_marks(part[key]) for key in _MARKED if isinstance(part.get(key), list)}
    if isinstance(part.get("cache_control"), dict):
        changes["cache_control"] = part["cache_control"] | {"ttl": "1h"}
    return part | changes


def _anthropic_fetches(part: object) -> bool:
    if isinstance(part, list):
        return any(map(_anthropic_fetches, part))
    if not isinstance(part, dict):
        return False
    kind = str(part.get("type"))
    remote = kind == "url" or kind.startswith(("web_search_2", "web_fetch_2", "code_execution_2"))
    return remote or any(
        _anthropic_fetches(part.get(key)) for key in _PARTS if key not in ("input", "output")
    )


def _openai_fetches(part: Any) -> bool:
    if isinstance(part, list):
        return any(map(_openai_fetches, part))
    if not isinstance(part, dict):
        return False
    tools = part["tools"] if isinstance(part.get("tools"), list) else []
    links = [part.get(key) for key in ("image_url", "file_url", "url")]
    return (
        any(not isinstance(tool, dict) or tool.get("type") not in _LOCAL_TOOLS for tool in tools)
        or any(isinstance(link, str) and not link.startswith("data:") for link in links)
        or any(_openai_fetches(part.get(key)) for key in (*_PARTS, "image_url"))
    )
