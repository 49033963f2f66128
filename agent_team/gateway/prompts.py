"""An upper bound on a prompt's tokens, from its size and from what the API counted for the prompts before it."""

import json
from collections import Counter
from dataclasses import dataclass
from typing import Any

from agent_team.gateway.requests import ApiRequest
from agent_team.gateway.usage import Usage

LONGEST_PROMPT = 1_100_000
"""Tokens. No model takes more, so this bounds a prompt that refers to files or stored state."""
_ADDED_BY_API = 1500
"""Tokens that the API may put before a prompt, to explain tools for instance."""
IMAGE_TOKENS = 10_000
_REMEMBERED = 128
_IMAGES = ("image", "input_image", "image_url")
_FILES = ("document", "input_file", "file", "item_reference")
_REASONING = ("thinking", "redacted_thinking", "reasoning")
# These fields make the API add text that it has stored, and whose size the request does not show.
_STORED_STATE = ("previous_response_id", "conversation", "prompt", "thread")
# These fields add to the prompt, or invalidate its cache when they change.
_SETTINGS = (
    "instructions",
    "tool_choice",
    "output_config",
    "output_format",
    "response_format",
    "text",
    "prefill",
)


@dataclass(frozen=True)
class Part:
    """A tool, a block of the system prompt, or a message."""

    digest: int
    max_tokens: int
    has_reasoning: bool = False


@dataclass(frozen=True)
class Prompt:
    """What a request gives the model to read, in the order in which it is cached."""

    model: str
    parts: tuple[Part, ...]
    first_message: int
    """The index in `parts` of the first message."""

    @property
    def max_tokens(self) -> int:
        return min(LONGEST_PROMPT, _ADDED_BY_API + sum(part.max_tokens for part in self.parts))

    def continues(self, earlier: "Prompt") -> bool:
        """Whether this is a later request of the same conversation. Agent programs may reword the latest message."""
        kept = max(len(earlier.parts) - 1, earlier.first_message + 1)
        return self.model == earlier.model and self.parts[:kept] == earlier.parts[:kept]


@dataclass
class AnsweredPrompt:
    """The latest request of one conversation."""

    prompt: Prompt
    usage: Usage
    sent_at: float
    cache_life: int
    """In seconds; 0 if it asked for no caching."""
    renewable: bool
    """Whether the gateway could renew its cache for as long as its agent waits."""
    token: str
    """The secret of the token that sent it."""
    renewed_at: float = 0

    @property
    def expires_at(self) -> float:
        """A cache's life is counted from the start of the latest request that used it."""
        return max(self.sent_at, self.renewed_at) + self.cache_life


class Conversations:
    """The latest prompt of each recent conversation."""

    def __init__(self) -> None:
        self._latest: list[AnsweredPrompt] = []

    def before(self, prompt: Prompt) -> AnsweredPrompt | None:
        """The earlier request that `prompt` continues, if any."""
        found = (known for known in self._latest if prompt.continues(known.prompt))
        return max(found, key=lambda known: len(known.prompt.parts), default=None)

    def remember(self, answered: AnsweredPrompt, before: AnsweredPrompt | None) -> None:
        others = [known for known in self._latest if known is not before]
        self._latest = [*others[-_REMEMBERED:], answered]


def max_prompt_tokens(prompt: Prompt, before: AnsweredPrompt | None) -> int:
    """What the API counted for the conversation so far, and one token for each byte that is new."""
    if not before:
        return prompt.max_tokens
    new = Counter(prompt.parts) - Counter(before.prompt.parts)
    added = sum(part.max_tokens * times for part, times in new.items())
    if any(part.has_reasoning for part in new):  # reasoning is sent back encrypted, so its bytes are no bound
        added += before.usage.output
    return min(LONGEST_PROMPT, before.usage.prompt + added)


def read_prompt(request: ApiRequest) -> Prompt:
    fields = request.fields
    tools = _listed(fields.get("tools"))
    # Claude Code's billing line changes from request to request, and the API leaves it out of the prompt.
    system = [block for block in _listed(fields.get("system")) if "billing-header:" not in str(block)[:80]]
    settings = {name: fields[name] for name in (*_SETTINGS, "thinking") if fields.get(name)}
    deferred = sum(
        len(_encoded(tool)) for tool in tools if isinstance(tool, dict) and tool.get("defer_loading")
    )
    opening = [_part(item, deferred) for item in (*tools, *system, settings)]
    stored = [
        Part(hash(_encoded(fields[name])), LONGEST_PROMPT) for name in _STORED_STATE if fields.get(name)
    ]
    messages = [_part(item, deferred) for item in _listed(fields.get("messages") or fields.get("input"))]
    return Prompt(request.model, (*opening, *stored, *messages), len(opening))


def _listed(value: object) -> list[Any]:
    if isinstance(value, str):
        return [{"type": "text", "text": value}]
    return value if isinstance(value, list) else []


def _part(item: object, deferred_tools: int) -> Part:
    """A token holds at least one byte. Images, files and tools that are loaded later are counted apart."""
    kinds: Counter[str] = Counter()
    data = _encoded(_plain(item, kinds))
    tokens = len(data) + kinds["image"] * IMAGE_TOKENS + kinds["file"] * LONGEST_PROMPT
    if kinds["tool_reference"]:
        tokens += deferred_tools
    return Part(hash(data), tokens, any(kinds[kind] for kind in _REASONING))


def _plain(item: Any, kinds: Counter[str]) -> Any:
    """The item without its cache marks and image data, and with all text in blocks. Counts the `kinds` in it."""
    if isinstance(item, list):
        return [_plain(inner, kinds) for inner in item]
    if not isinstance(item, dict):
        return item
    kind = str(item.get("type"))
    if kind in _IMAGES:
        kinds["image"] += 1
        return hash(_encoded({name: value for name, value in item.items() if name != "cache_control"}))
    is_text = isinstance(item.get("source"), dict) and item["source"].get("type") in ("text", "content")
    kinds["file" if kind in _FILES and not is_text else kind] += 1
    plain = {name: value for name, value in item.items() if name != "cache_control"}
    for key in ("content", "output"):
        if isinstance(plain.get(key), str | list):
            plain[key] = _plain(_listed(plain[key]), kinds)
    return plain


def _encoded(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), sort_keys=True).encode(
        errors="replace"
    )
