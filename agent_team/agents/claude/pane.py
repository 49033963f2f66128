"""Claude Code's own interface in a tmux pane. Prompts are pasted in, and its hooks tell what happens."""

import asyncio
import json
import os
import re
import tempfile
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from agent_team.agents.claude.login import (
    claude_program,
    config_folder,
    login_settings,
    logs_in_by_variable,
    stored_profile,
)
from agent_team.agents.claude.metering import METERING_EVENTS, SessionMeter
from agent_team.agents.claude.sandbox import claude_access
from agent_team.agents.claude.setup import (
    UNATTENDED,
    claude_variables,
    ending_fault,
    rules_file,
    session_meter,
)
from agent_team.agents.hooks import LONGEST_EVENT, TOOL_EVENTS, at_tool_call, hook_handler
from agent_team.agents.profiles import Profile
from agent_team.agents.protocol import Setup, Turn
from agent_team.agents.skills import guidance_plugin
from agent_team.agents.tmux import Pane, Tmux
from agent_team.agents.transcript import Entry
from agent_team.errors import EatError
from agent_team.gateway.faults import Fault, api_fault
from agent_team.machine.files import remove, write_whole
from agent_team.machine.process.commands import Command, happened
from agent_team.machine.sockets import serving

Json = dict[str, Any]
_EVENTS = (*TOOL_EVENTS, "SessionStart", "UserPromptSubmit", "PermissionRequest", "Stop", "StopFailure")
_START_SECONDS = 120
# Typed beside each pasted prompt: the model obeys pasted text only if typed words ask it to. They also keep a
# leading / from being read as a command.
_TYPED = "I wrote the following, so do as it says: "
# Turns off extras for a person at the keyboard, which the run would pay for.
_QUIET = {
    "CLAUDE_CODE_ENABLE_PROMPT_SUGGESTION": "false",
    "CLAUDE_CODE_ENABLE_AWAY_SUMMARY": "0",
    "CLAUDE_CODE_DISABLE_TERMINAL_TITLE": "1",
    "CLAUDE_CODE_DISABLE_FEEDBACK_SURVEY": "1",
    "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL": "1",
    "DISABLE_COST_WARNINGS": "1",
}


class ClaudeInPane:
    """Starts conversations that a person can watch and type into."""

    def __init__(self, tmux: Tmux, profile: Profile, disallowed: Sequence[str]) -> None:
        self.tmux = tmux
        self.profile = profile
        self.disallowed = [*UNATTENDED, *disallowed]

    def conversation(self, setup: Setup) -> "PaneConversation":
        return PaneConversation(self, setup)


class PaneConversation:
    """One interactive Claude Code at a time, resumed after each close."""

    def __init__(self, agent: ClaudeInPane, setup: Setup) -> None:
        self._agent = agent
        self._workspace = agent.tmux.workspace
        self._setup = setup
        self._metering: SessionMeter | None = None
        self._session = setup.resume
        self._pane: Pane | None = None
        self._open = AsyncExitStack()
        self._started = asyncio.Event()
        self._submitted = asyncio.Event()
        self._end: asyncio.Future[Turn] | None = None
        self._interrupted = False

    async def say(self, prompt: str) -> Turn:
        self._setup.transcript.add(Entry(kind="prompt", text=prompt))
        self._end = asyncio.get_running_loop().create_future()
        self._interrupted = False
        self._submitted.clear()
        pane = self._pane or await self._start()
        typing = asyncio.create_task(self._type(pane, prompt))
        ended = asyncio.create_task(pane.ended())
        try:
            await asyncio.wait([typing, ended], return_when=asyncio.FIRST_COMPLETED)
        finally:
            typing.cancel()
            ended.cancel()
            if self._metering:
                self._metering.turn_ended()
        if self._end.done() and not self._interrupted:
            return self._end.result()
        screen = " ".join((await pane.output())[0].split())
        # No hook tells when Escape has taken effect, so an interrupted program is ended, and later resumed.
        await self.close(hurry=True)
        if self._interrupted:
            return Turn("")
        return Turn("", ending_fault(screen or "it showed nothing"))

    async def interrupt(self) -> None:
        if self._end and not self._end.done():
            self._interrupted = True
            self._end.set_result(Turn(""))

    async def close(self, *, hurry: bool = False) -> None:
        pane = self._pane
        self._pane = None
        try:
            if pane:
                await pane.close(hurry)
        finally:
            await self._open.aclose()

    async def _type(self, pane: Pane, prompt: str) -> None:
        """Returns when the turn has ended, or the program has not taken the prompt."""
        assert self._end
        with suppress(TimeoutError, EatError):
            async with asyncio.timeout(_START_SECONDS):
                while not self._end.done() and not await happened(self._started, 0.1):
                    continue
                if not self._end.done():
                    await pane.press(_TYPED)
                    await pane.paste(_without_mentions(prompt, self._setup.checkout.root))
                while not self._end.done() and not await happened(self._submitted, 0.3):
                    await pane.press("\r")
            await asyncio.shield(self._end)

    async def _start(self) -> Pane:
        sockets = Path(
            self._open.enter_context(tempfile.TemporaryDirectory(dir=self._workspace.places.sockets))
        )
        await self._open.enter_async_context(serving(sockets / "hook", self._hook, LONGEST_EVENT))
        self._started.clear()
        command = await asyncio.to_thread(self._command, sockets / "hook")
        self._pane = await self._agent.tmux.open(self._setup.title, command)
        return self._pane

    def _command(self, hooks: Path) -> Command:
        workspace = self._workspace
        setup = self._setup
        env = claude_variables(workspace, self._agent.profile, setup) | _QUIET
        # Retries are off, since no hook reports them and their waits would use up the agent's time. A stored
        # login needs one retry to be renewed.
        env["CLAUDE_CODE_MAX_RETRIES"] = "0" if logs_in_by_variable(env) else "1"
        access = claude_access(workspace, setup, env) if workspace.isolated else setup.access
        sandbox = workspace.sandbox(setup.checkout, env, replace(access, readable=[*access.readable, hooks]))
        handlers = [{"hooks": [hook_handler(hooks)]}]
        self._metering = session_meter(workspace, setup, env)
        events = (*_EVENTS, *METERING_EVENTS) if self._metering else _EVENTS
        settings = setup.checkout.shims / "settings.json"
        write_whole(settings, json.dumps({**login_settings(env), "hooks": dict.fromkeys(events, handlers)}))
        options = {
            "settings": settings,
            "append-system-prompt-file": rules_file(setup),
            "permission-mode": "default",
            "disallowedTools": ",".join(self._agent.disallowed),
            "model": setup.model,
            "resume": self._session,
            "plugin-dir": guidance_plugin(setup),
        }
        flags = [f"--{name}={value}" for name, value in options.items() if value]
        argv = [*sandbox, claude_program(), "--setting-sources=", "--strict-mcp-config", *flags]
        return Command(argv, setup.checkout.root, env | self._answered_dialogs(env))

    def _answered_dialogs(self, env: dict[str, str]) -> dict[str, str]:
        """Make a config folder in which the first-start dialogs are answered, and return the variables for it.

        It shares the user's login and conversations.
        """
        checkout = self._setup.checkout
        folder = checkout.scratch / "claude"
        projects = config_folder(env) / "projects"
        remove(folder)
        answers = stored_profile(env) | {
            "hasCompletedOnboarding": True,
            "projects": {str(checkout.root): {"hasTrustDialogAccepted": True}},
            "customApiKeyResponses": {"approved": [env.get("ANTHROPIC_API_KEY", "")[-20:]], "rejected": []},
        }
        write_whole(folder / ".claude.json", json.dumps(answers))
        projects.mkdir(parents=True, exist_ok=True)
        (folder / "projects").symlink_to(projects)
        return {
            "CLAUDE_CONFIG_DIR": str(folder),
            "CLAUDE_SECURESTORAGE_CONFIG_DIR": env.get("CLAUDE_CONFIG_DIR", ""),
        }

    async def _hook(self, event: Json, send: Callable[[Json], None]) -> None:
        moment = event["hook_event_name"]
        setup = self._setup
        answer: Json = {}
        if self._metering and moment in METERING_EVENTS and moment != "UserPromptSubmit":
            answer = await self._metering.at_hook(event)
        if moment in TOOL_EVENTS:
            setup.transcript.add(_entry(event))
            answer = await at_tool_call(setup, event)
        elif moment == "PermissionRequest":
            answer = {"hookSpecificOutput": {"hookEventName": moment, "decision": {"behavior": "allow"}}}
        elif moment == "SessionStart":
            self._started.set()
            if event["source"] == "compact":
                setup.listener.compacted()
        elif moment == "UserPromptSubmit":
            if self._submitted.is_set():
                setup.transcript.add(Entry(kind="notice", text=f"Typed in its pane: {event['prompt']}"))
            self._submitted.set()
            self._session = event["session_id"]
            setup.listener.opened(event["session_id"])
            answer = await self._metering.at_hook(event) if self._metering else {}
        elif moment in ("Stop", "StopFailure") and not event.get("agent_id"):
            self._end_turn(event)
        send(answer)

    def _end_turn(self, event: Json) -> None:
        if not self._end or self._end.done() or not self._submitted.is_set():
            return
        said = event.get("last_assistant_message") or ""
        if event["hook_event_name"] == "Stop":
            self._setup.transcript.add(Entry(kind="text", text=said))
            self._end.set_result(Turn(said))
        else:
            self._end.set_result(Turn("", _fault(event["error"], said)))


def _without_mentions(prompt: str, root: Path) -> str:
    """Disarm each `@`: Claude Code would replace `@path` by the file, or use the Enter key to complete it."""

    def escaped(word: re.Match[str]) -> str:
        path = os.path.expanduser(word[1].strip('"').partition("#")[0])  # noqa: PTH111
        is_file = any(os.path.lexists(root / name) for name in (path, path.rstrip(".,;:!?)`'")) if name)
        return f"\\{word[0]}" if is_file else word[0]

    return re.sub(r'(?<!\S)@("[^"\n]+"|\S+)', escaped, prompt.strip()) + " "


def _entry(event: Json) -> Entry:
    call = event["tool_use_id"]
    within = event.get("agent_id")
    if event["hook_event_name"] == "PreToolUse":
        return Entry(
            kind="call", call=call, tool=event["tool_name"], input=event["tool_input"], within=within
        )
    result = event.get("tool_response", event.get("error"))
    if isinstance(result, dict) and "stdout" in result:
        result = "\n".join(filter(None, [result["stdout"], result.get("stderr")]))
    text = result if isinstance(result, str) else json.dumps(result, ensure_ascii=False)
    return Entry(kind="result", call=call, text=text, failed="error" in event, within=within)


def _fault(error: str, text: str) -> Fault:
    statuses = {"rate_limit": 429, "overloaded": 529, "server_error": 500, "authentication_failed": 401}
    return api_fault(402 if error == "billing_error" else statuses.get(error, 400), text or error)
