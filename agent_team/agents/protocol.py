"""What the engine needs of a coding agent."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from agent_team.agents.transcript import Transcript
from agent_team.gateway.faults import Fault
from agent_team.gateway.self_meter import SelfMeter
from agent_team.machine.git.checkout import Checkout
from agent_team.task.config.billing import CacheLife
from agent_team.workspace.workspace import Access


@dataclass(frozen=True)
class ToolCall:
    """A call that the agent is about to make, or has made."""

    tool: str
    input: Mapping[str, Any]
    may_write: bool
    overwrites: str | None
    """The file that it replaces or edits, if it names one."""


class Listener(Protocol):
    """The engine's side of a conversation."""

    def opened(self, session: str) -> None: ...

    def compacted(self) -> None: ...

    def flooded(self) -> None:
        """Called when a command of the agent's prints without end."""

    def objection(self, call: ToolCall) -> str | None:
        """Why this call must not run."""

    async def news(self, call: ToolCall | None, done: bool) -> str:
        """What to tell the model before a tool call, or after it; or, with no call, as a turn begins."""

    def retrying(self, fault: Fault | None) -> None:
        """The program is waiting out a fault by itself; None when it goes on."""

    def refused(self, refusal: Fault) -> None:
        """The model has declined. The turn is interrupted, and nobody asks again."""

    def warn(self, text: str) -> None:
        """Tell the user."""


@dataclass(frozen=True)
class Setup:
    """All that a conversation is started with."""

    title: str
    checkout: Checkout
    env: Mapping[str, str]
    access: Access
    rules: str
    """They go into the system prompt, where they survive compaction."""
    model: str | None
    resume: str | None
    transcript: Transcript
    listener: Listener
    meter: SelfMeter | None
    """Set if the gateway does not meter the program. It then asks here before a request, and reports its usage."""
    skills: Path | None = None
    """A folder of `<name>/SKILL.md`, to load as the agent's own skills."""
    subagents: Path | None = None
    """A folder of sub-agent definitions: `<name>.md` with YAML front matter, or `<name>.toml`."""
    cache_life: CacheLife = "auto"
    """The task's setting. Under `auto` the gateway, or else `meter`, chooses."""
    effort: str | None = None
    """How hard the model is to think: low, medium, high, xhigh or max. None leaves it to the program."""


@dataclass(frozen=True)
class Turn:
    """The agent's last words in a turn, and the fault that ended it, if one did."""

    text: str
    fault: Fault | None = None


class Conversation(Protocol):
    """One agent at work. It starts its program at the first `say`."""

    async def say(self, prompt: str) -> Turn:
        """One turn, with all its tool calls. Faults are returned, never raised."""

    async def interrupt(self) -> None:
        """Make the running turn return soon. The conversation stays usable."""

    async def close(self, *, hurry: bool = False) -> None:
        """End the program and all that it started. A later `say` resumes the conversation."""


class Agent(Protocol):
    """An agent program that is ready to run."""

    def conversation(self, setup: Setup) -> Conversation: ...
