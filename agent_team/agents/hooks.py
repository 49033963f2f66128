"""Answering an agent program's hooks, which Claude Code and Codex define alike."""

import re
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from agent_team.agents import hook
from agent_team.agents.protocol import Setup, ToolCall
from agent_team.agents.transcript import Entry

LONGEST_PAUSE = 20 * 86400  # seconds; without the gateway, a paused agent waits inside a hook
TOOL_EVENTS = ("PreToolUse", "PostToolUse", "PostToolUseFailure")
LONGEST_EVENT = 64 * 2**20
_READING = frozenset({"Read", "Glob", "Grep", "WebFetch", "WebSearch", "TodoWrite", "view_image"})
_EDITING = frozenset({"Write", "Edit", "MultiEdit", "NotebookEdit"})
_PATCHED = re.compile(r"^\*\*\* (?:Add File|Update File|Delete File|Move to): (.+)$", re.MULTILINE)


def hook_handler(socket: Path) -> dict[str, object]:
    """The setting that makes a program send its hook events to `socket`."""
    command = shlex.join([sys.executable, "-I", "-S", hook.__file__, str(socket)])
    return {"type": "command", "command": command, "timeout": LONGEST_PAUSE}


async def at_tool_call(setup: Setup, event: Mapping[str, Any]) -> dict[str, Any]:
    """What to answer before a tool call or after it."""
    moment = event["hook_event_name"]
    tool = event["tool_name"]
    given = event["tool_input"]
    targets = [given.get("file_path")] if tool in _EDITING else []
    targets += _PATCHED.findall(given["command"]) if tool == "apply_patch" else []
    calls = [ToolCall(tool, given, tool not in _READING, target) for target in targets or [None]]
    output = {"hookEventName": moment}
    if moment == "PreToolUse" and (
        objection := next(filter(None, map(setup.listener.objection, calls)), None)
    ):
        output |= {"permissionDecision": "deny", "permissionDecisionReason": objection}
    # News given to a sub-agent would never reach the agent that has to act on it.
    elif not event.get("agent_id") and (news := await setup.listener.news(calls[0], moment != "PreToolUse")):
        setup.transcript.add(Entry(kind="notice", text=news))
        output["additionalContext"] = news
    return {"hookSpecificOutput": output}
