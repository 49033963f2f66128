"""Claude Code, through the Claude Agent SDK."""

import asyncio
import json
import logging
import os
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import claude_agent_sdk as sdk
import psutil

from agent_team.agents.claude.login import claude_program, login_settings
from agent_team.agents.claude.messages import entry_of, fault_of, refusal_in, totals_of
from agent_team.agents.claude.metering import METERING_EVENTS, SessionMeter
from agent_team.agents.claude.sandbox import claude_access
from agent_team.agents.claude.setup import (
    UNATTENDED,
    claude_variables,
    ending_fault,
    rules_file,
    session_meter,
)
from agent_team.agents.hooks import LONGEST_PAUSE, TOOL_EVENTS, at_tool_call
from agent_team.agents.profiles import Profile
from agent_team.agents.program import end_watchdog
from agent_team.agents.protocol import Setup, Turn
from agent_team.agents.skills import guidance_plugin
from agent_team.agents.transcript import Entry
from agent_team.gateway.faults import api_fault, fallback_warning
from agent_team.machine.files import read_utf8
from agent_team.machine.process.commands import WATCHDOG, Command
from agent_team.workspace.workspace import Workspace

_SET_BY_SDK = ("CLAUDE_CODE_ENTRYPOINT", "CLAUDE_AGENT_SDK_VERSION", "PWD")

# The SDK logs each exit that the watchdog causes as a fatal error. Real ones reach us as exceptions.
logging.getLogger("claude_agent_sdk").addHandler(logging.NullHandler())


@dataclass(frozen=True)
class ClaudeCode:
    """Starts conversations that the SDK drives."""

    workspace: Workspace
    profile: Profile
    disallowed: Sequence[str]

    def conversation(self, setup: Setup) -> "ClaudeConversation":
        return ClaudeConversation(self.workspace, self.profile, setup, [*UNATTENDED, *self.disallowed])


class ClaudeConversation:
    """One Claude Code process at a time, resumed after each close."""

    def __init__(self, workspace: Workspace, profile: Profile, setup: Setup, disallowed: list[str]) -> None:
        self._workspace = workspace
        self._profile = profile
        self._setup = setup
        self._disallowed = disallowed
        self._session = setup.resume
        self._client: sdk.ClaudeSDKClient | None = None
        self._stderr: deque[str] = deque(maxlen=10)
        self._pid_file = setup.checkout.slot / "watchdog.pid"
        self._metering: SessionMeter | None = None
        self._orders: dict[str, str] = {}

    async def say(self, prompt: str) -> Turn:
        self._setup.transcript.add(Entry(kind="prompt", text=prompt))
        said = ""
        error = None
        try:
            client = self._client or await self._connect()
            await client.query(prompt)
            while not isinstance(message := await self._next(), sdk.ResultMessage):
                self._observe(message)
                await self._observe_unmetered(message)
                if isinstance(message, sdk.AssistantMessage) and not message.parent_tool_use_id:
                    text = "\n".join(b.text for b in message.content if isinstance(b, sdk.TextBlock))
                    error = message.error
                    said = said if error or not text else text
        except (_Died, sdk.ClaudeSDKError) as died:
            await self.close()
            return Turn(said, ending_fault(" ".join([str(died), *self._stderr])))
        finally:
            self._setup.listener.retrying(None)
            if self._metering:
                self._metering.turn_ended()
        if self._setup.meter and (totals := totals_of(message)):
            self._setup.meter.totalled(message.session_id, totals)
        return Turn(said, fault_of(message, error)) if message.is_error else Turn(message.result or said)

    async def interrupt(self) -> None:
        with suppress(Exception):  # a program that can't be interrupted gets closed instead
            if self._client:
                await self._client.interrupt()

    async def close(self, *, hurry: bool = False) -> None:
        client = self._client
        self._client = None
        if not client:
            return
        # The watchdog goes first: the SDK would kill it before it had ended the agent's processes.
        pid = read_utf8(self._pid_file)
        with suppress(psutil.Error, ValueError):
            process = psutil.Process(int(pid))
            if process.ppid() == os.getpid():
                await end_watchdog(process, hurry)
        with suppress(Exception):
            await client.disconnect()
        watchdog_finished = self._pid_file.exists() and not read_utf8(self._pid_file)
        if not watchdog_finished:
            await asyncio.to_thread(self._workspace.processes.sweep, self._orders)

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
        setup = self._setup
        env = claude_variables(self._workspace, self._profile, setup)
        command = Command([*self._sandbox(env), claude_program()], setup.checkout.root, env)
        dropped = os.environ.keys() - env.keys() - set(_SET_BY_SDK)
        self._orders = self._workspace.processes.orders(command, dropped, self._pid_file)
        self._metering = session_meter(self._workspace, setup, env)
        events = [*TOOL_EVENTS, *(METERING_EVENTS if self._metering else ())]
        hooks: Any = {event: [sdk.HookMatcher(hooks=[self._hook], timeout=LONGEST_PAUSE)] for event in events}
        return sdk.ClaudeAgentOptions(
            cli_path=self._workspace.tool("watchdog", WATCHDOG),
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
            extra_args={"append-system-prompt-file": str(rules_file(setup))},
            setting_sources=[],
            settings=json.dumps(login_settings(env)),
            include_partial_messages=setup.meter is not None,
            max_budget_usd=self._own_limit(),
            strict_mcp_config=True,
            plugins=[{"type": "local", "path": str(plugin)}] if (plugin := guidance_plugin(setup)) else [],
            verbatim_prompts=True,
            forward_subagent_text=True,
            permission_mode="default",  # `bypassPermissions` refuses to run as root
            can_use_tool=_allow,
            disallowed_tools=self._disallowed,
            hooks=hooks,
            max_buffer_size=64 * 2**20,
            stderr=self._stderr.append,
        )

    def _own_limit(self) -> float | None:
        """A budget for Claude Code itself to enforce, as a second safeguard, if it knows the model's price."""
        meter = self._setup.meter
        model = self._setup.model or ""
        if not meter or model in self._workspace.task.config.prices:
            return None
        return meter.budget_left or None

    def _sandbox(self, env: dict[str, str]) -> list[str]:
        workspace = self._workspace
        if not workspace.isolated:
            return []
        return workspace.sandbox(self._setup.checkout, env, claude_access(workspace, self._setup, env))

    async def _hook(self, data: Any, _call_id: str | None, _context: sdk.HookContext) -> Any:
        if self._metering and data["hook_event_name"] in METERING_EVENTS:
            return await self._metering.at_hook(data)
        return await at_tool_call(self._setup, data)

    async def _observe_unmetered(self, message: sdk.Message) -> None:
        """Without the gateway, learn from the SDK's messages what the gateway would have seen."""
        listener = self._setup.listener
        if not self._metering:
            return
        if refusal := refusal_in(message):
            listener.refused(refusal)
            await self.interrupt()  # at once, or Claude Code would repeat the request
        elif isinstance(message, sdk.SystemMessage) and message.subtype == "task_notification":
            await self._metering.subagent_ended(message.data["task_id"])
        elif isinstance(message, sdk.SystemMessage) and message.subtype == "model_fallback":
            wanted, used = (message.data.get(f"{which}_model") for which in ("original", "fallback"))
            listener.warn(fallback_warning(str(wanted), str(used), str(message.data.get("trigger"))))

    def _observe(self, message: sdk.Message) -> None:
        listener = self._setup.listener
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
