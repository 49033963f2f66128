"""Claude Code, through the Claude Agent SDK."""

import asyncio
import json
import logging
import os
import re
import signal
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import claude_agent_sdk as sdk
import psutil

from agent_team.agents.claude_login import claude_program, login_settings
from agent_team.agents.claude_messages import ReportedUsage, entry_of, fault_of
from agent_team.agents.claude_walls import claude_access
from agent_team.agents.faults import Fault, api_fault
from agent_team.agents.protocol import Setup, ToolCall, Turn
from agent_team.agents.skills import skills_plugin
from agent_team.agents.transcript import Entry
from agent_team.machine import keeper
from agent_team.machine.files import read_text, write_whole
from agent_team.machine.process import KEEPER, Command
from agent_team.task.site import Site

# Nobody is there to answer, and the harness owns worktrees and time.
_UNATTENDED = (
    *("AskUserQuestion", "EnterPlanMode", "ExitPlanMode", "EnterWorktree", "ExitWorktree"),
    *("CronCreate", "CronDelete", "CronList", "ScheduleWakeup", "RemoteTrigger", "PushNotification"),
    *("SendMessage", "ListAgents"),
)
_READING = frozenset({"Read", "Glob", "Grep", "WebFetch", "WebSearch", "TodoWrite"})
_EDITING = frozenset({"Write", "Edit", "MultiEdit", "NotebookEdit"})
# Set by a Claude Code session that launches EAT; an agent is not part of that session.
_OUTER_SESSION = re.compile(
    r"CLAUDECODE$|CLAUDE_(?:PID$|ENV_FILE|PROJECT_DIR|PLUGIN_|EFFORT$)"
    r"|CLAUDE_CODE_(?:ENTRYPOINT|SSE_PORT|SESSION|CHILD_SESSION|EXECPATH|MESSAGING)"
)
_SET_BY_SDK = ("CLAUDE_CODE_ENTRYPOINT", "CLAUDE_AGENT_SDK_VERSION", "PWD")
_LONGEST_PAUSE = 20 * 86400  # without the gateway, a hook is what holds a paused agent
_DAY_MS = str(24 * 3600 * 1000)

# The SDK logs each exit that the keeper causes as a fatal error. Real ones reach us as exceptions.
logging.getLogger("claude_agent_sdk").addHandler(logging.NullHandler())


class ClaudeCode:
    def __init__(self, site: Site, disallowed: Sequence[str]) -> None:
        self.site, self.disallowed = site, disallowed

    def conversation(self, setup: Setup) -> "ClaudeConversation":
        return ClaudeConversation(self.site, setup, [*_UNATTENDED, *self.disallowed])


class ClaudeConversation:
    def __init__(self, site: Site, setup: Setup, disallowed: list[str]) -> None:
        self._site, self._setup, self._disallowed = site, setup, disallowed
        self._session = setup.resume
        self._client: sdk.ClaudeSDKClient | None = None
        self._stderr: deque[str] = deque(maxlen=10)
        self._pid_file = setup.checkout.slot / "keeper.pid"
        self._usage = None if setup.self_metered_usd is None else ReportedUsage(setup.listener)
        self._orders: dict[str, str] = {}

    async def say(self, prompt: str) -> Turn:
        self._setup.transcript.add(Entry(kind="prompt", text=prompt))
        said, error = "", None
        try:
            client = self._client or await self._connect()
            await client.query(prompt)
            while not isinstance(message := await self._next(), sdk.ResultMessage):
                self._observe(message)
                if isinstance(message, sdk.AssistantMessage) and not message.parent_tool_use_id:
                    text = "\n".join(b.text for b in message.content if isinstance(b, sdk.TextBlock))
                    error = message.error
                    said = said if error or not text else text
        except (_Died, sdk.ClaudeSDKError) as died:
            await self.close()
            detail = " ".join([str(died), *self._stderr])
            gone = "No conversation found" in detail or "requires a valid session" in detail
            return Turn(said, Fault("lost" if gone else "crash", f"Claude Code ended: {detail[-600:]}"))
        finally:
            self._setup.listener.retrying(None)
        if self._usage:
            self._usage.observe(message)
        return Turn(said, fault_of(message, error)) if message.is_error else Turn(message.result or said)

    async def interrupt(self) -> None:
        with suppress(Exception):  # a program that can't be interrupted gets closed instead
            if self._client:
                await self._client.interrupt()

    async def close(self, *, hurry: bool = False) -> None:
        client, self._client = self._client, None
        if not client:
            return
        # The keeper goes first: the SDK would kill it before it had ended the agent's processes.
        pid = read_text(self._pid_file)
        with suppress(psutil.Error, ValueError):
            process = psutil.Process(int(pid))
            if process.ppid() == os.getpid():
                await _end(process, hurry)
        with suppress(Exception):
            await client.disconnect()
        await asyncio.to_thread(self._site.processes.sweep, self._orders)

    async def _connect(self) -> sdk.ClaudeSDKClient:
        self._pid_file.unlink(missing_ok=True)
        self._stderr.clear()
        self._client = client = sdk.ClaudeSDKClient(await asyncio.to_thread(self._options))
        try:
            await client.connect()
        except Exception as error:
            raise _Died(error) from None
        self._messages = client.receive_messages()
        return client

    async def _next(self) -> sdk.Message:
        try:
            return await anext(self._messages)
        except Exception as error:
            raise _Died(error) from None

    def _options(self) -> sdk.ClaudeAgentOptions:
        setup, config = self._setup, self._site.task.config
        shell_seconds = max(config.shell_timeout, 2 * (config.eval_timeout or 0))
        env = {"BASH_DEFAULT_TIMEOUT_MS": str(int(shell_seconds * 1000)), "BASH_MAX_TIMEOUT_MS": _DAY_MS}
        env |= {name: value for name, value in setup.env.items() if not _OUTER_SESSION.match(name)}
        env |= {
            "CLAUDE_CODE_TMPDIR": str(setup.checkout.scratch / "agent"),
            "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1",
            "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",
            "CLAUDE_CODE_MAX_RETRIES": "2",  # enough to renew a login; longer waits are the harness's
            "DISABLE_AUTOUPDATER": "1",
        }
        command = Command([*self._wall(env), claude_program()], setup.checkout.root, env)
        dropped = os.environ.keys() - env.keys() - set(_SET_BY_SDK)
        self._orders = self._site.processes.orders(command, dropped, self._pid_file)
        rules = setup.checkout.shims / "rules.md"  # a file, as a long task would not fit the command line
        write_whole(rules, setup.rules)
        matchers = [sdk.HookMatcher(hooks=[self._hook], timeout=_LONGEST_PAUSE)]
        return sdk.ClaudeAgentOptions(
            cli_path=self._site.tool("keeper", KEEPER),
            cwd=setup.checkout.root,
            env=self._orders | {"CLAUDE_CODE_ENTRYPOINT": "sdk-py"},
            model=setup.model,
            resume=self._session,
            system_prompt={
                "type": "preset",
                "preset": "claude_code",
                "exclude_dynamic_sections": True,
                "snapshot": False,
            },
            extra_args={"append-system-prompt-file": str(rules)},
            setting_sources=[],
            settings=json.dumps(login_settings(env)),
            include_partial_messages=self._usage is not None,
            # The SDK's own limit goes by its own prices.
            max_budget_usd=None if config.prices else setup.self_metered_usd or None,
            strict_mcp_config=True,
            plugins=[{"type": "local", "path": str(plugin)}] if (plugin := skills_plugin(setup)) else [],
            verbatim_prompts=True,
            forward_subagent_text=True,
            permission_mode="default",  # `bypassPermissions` refuses to run as root
            can_use_tool=_allow,
            disallowed_tools=self._disallowed,
            hooks={"PreToolUse": matchers, "PostToolUse": matchers, "PostToolUseFailure": matchers},
            max_buffer_size=64 * 2**20,
            stderr=self._stderr.append,
        )

    def _wall(self, env: dict[str, str]) -> list[str]:
        site, setup = self._site, self._setup
        return site.wall(setup.checkout, env, claude_access(site, setup, env)) if site.isolated else []

    async def _hook(self, data: Any, _call_id: str | None, _context: sdk.HookContext) -> Any:
        event, tool = data["hook_event_name"], data["tool_name"]
        target = data["tool_input"].get("file_path") if tool in _EDITING else None
        call = ToolCall(tool, data["tool_input"], tool not in _READING, target)
        output = {"hookEventName": event}
        if event == "PreToolUse" and (objection := self._setup.listener.objection(call)):
            output |= {"permissionDecision": "deny", "permissionDecisionReason": objection}
        # News given to a sub-agent would never reach the agent that has to act on it.
        elif not data.get("agent_id") and (
            news := await self._setup.listener.news(call, event != "PreToolUse")
        ):
            self._setup.transcript.add(Entry(kind="notice", text=news))
            output["additionalContext"] = news
        return {"hookSpecificOutput": output}

    def _observe(self, message: sdk.Message) -> None:
        listener = self._setup.listener
        if self._usage:
            self._usage.observe(message)
        if isinstance(message, sdk.SystemMessage):
            if message.subtype == "init":
                self._session = message.data["session_id"]
                listener.opened(message.data["session_id"])
            elif message.subtype == "compact_boundary":
                listener.compacted()
            elif message.subtype == "api_retry":
                listener.retrying(api_fault(message.data.get("error_status"), str(message.data.get("error"))))
        elif isinstance(message, sdk.AssistantMessage | sdk.UserMessage) and isinstance(
            message.content, list
        ):
            listener.retrying(None)
            for block in message.content:
                if entry := entry_of(block, from_model=isinstance(message, sdk.AssistantMessage)):
                    entry.within = message.parent_tool_use_id
                    self._setup.transcript.add(entry)


class _Died(Exception):
    """The program ended, or never started. The SDK has no one type for that."""


async def _allow(_tool: str, _input: dict[str, Any], _context: Any) -> sdk.PermissionResultAllow:
    return sdk.PermissionResultAllow()


async def _end(process: psutil.Process, hurry: bool) -> None:
    process.send_signal(signal.SIGUSR1 if hurry else signal.SIGTERM)
    try:
        async with asyncio.timeout(keeper.SHORT_GRACE + 2 if hurry else None):
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                await asyncio.sleep(0.01)
    except asyncio.CancelledError:
        await _end(process, hurry=True)
        raise
    except TimeoutError:
        return
