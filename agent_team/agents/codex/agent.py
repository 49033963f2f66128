"""Codex, through its app server."""

import asyncio
import os
import re
import tempfile
import uuid
from collections import Counter
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from pathlib import Path

from agent_team.agents.codex.home import codex_access, prepare_home
from agent_team.agents.codex.login import require_codex
from agent_team.agents.codex.messages import entries_of, fault_of
from agent_team.agents.codex.server import AppServer, Gone, Json, Rejected
from agent_team.agents.hooks import LONGEST_EVENT, at_tool_call
from agent_team.agents.profiles import Profile
from agent_team.agents.program import Background, Program
from agent_team.agents.protocol import Setup, Turn
from agent_team.agents.tmux import Tmux
from agent_team.agents.transcript import Entry
from agent_team.gateway.faults import Fault
from agent_team.machine.process.commands import Command
from agent_team.machine.sockets import serving
from agent_team.workspace.workspace import Workspace

# Set by a Codex session that launches EAT, or a login that would get past the gateway.
_NOT_INHERITED = re.compile(r"CODEX_(?!CA_CERTIFICATE|REFRESH_TOKEN_URL)")
_TOKEN = "EAT_CODEX_TOKEN"
# Codex tells of a command's first 10,000 pieces of output only, of up to 8 KiB each.
_MAX_PRINTED = 64 * 2**20


class Codex:
    """Starts conversations with Codex."""

    def __init__(self, workspace: Workspace, profile: Profile, tmux: Tmux | None) -> None:
        self.workspace = workspace
        self.profile = profile
        self.tmux = tmux

    def conversation(self, setup: Setup) -> "CodexConversation":
        return CodexConversation(self, setup)


class CodexConversation:
    """One app server at a time, whose thread is resumed after each close."""

    def __init__(self, agent: Codex, setup: Setup) -> None:
        self._workspace = agent.workspace
        self._profile = agent.profile
        self._tmux = agent.tmux
        self._setup = setup
        self._thread = setup.resume
        self._server: AppServer | None = None
        self._programs: list[Program] = []
        self._open = AsyncExitStack()
        self._turns: dict[str, str] = {}
        """Those under way, by thread."""
        self._heard: asyncio.Future[Json]
        self._completed: asyncio.Future[Json]
        self._interrupting = False
        self._held: Json | None = None
        """The turn that a person has interrupted in the pane. EAT's turn goes on with what they type next."""
        self._said = ""
        self._begun: set[str] = set()
        self._printed: Counter[str] = Counter()

    async def say(self, prompt: str) -> Turn:
        self._setup.transcript.add(Entry(kind="prompt", text=prompt))
        loop = asyncio.get_running_loop()
        self._interrupting = False
        self._held = None
        self._said = ""
        self._heard = loop.create_future()
        self._completed = loop.create_future()
        try:
            server = self._server or await self._connect()
            await server.ask("turn/start", threadId=self._thread, input=[{"type": "text", "text": prompt}])
            assert self._thread
            self._setup.listener.opened(self._thread)
            await self._show(server)
            turn = await server.until(self._completed)
        except (Gone, Rejected) as error:
            errors = (await self._programs[0].output())[1]
            await self.close(hurry=True)
            lost = isinstance(error, Rejected) and self._thread
            return Turn(
                self._said, Fault("lost" if lost else "crash", f"Codex ended: {str(error) or errors[-600:]}")
            )
        if turn["status"] == "failed" and self._profile.provider:
            return Turn(self._said, fault_of(turn["error"], self._profile.provider.login_fix))
        return Turn(self._said)

    async def interrupt(self) -> None:
        self._interrupting = True
        if self._held and not self._completed.done():
            self._completed.set_result(self._held)
        # Sub-agents go first: left running, they would use up the last turn's requests.
        for thread, turn in sorted(self._turns.items(), key=lambda item: item[0] == self._thread):
            with suppress(Gone, Rejected):
                if server := self._server:
                    await server.ask("turn/interrupt", threadId=thread, turnId=turn)
                    await server.ask("thread/backgroundTerminals/clean", threadId=thread)

    async def close(self, *, hurry: bool = False) -> None:
        programs = self._programs
        self._programs = []
        self._server = None
        self._turns = {}
        try:
            await asyncio.gather(*(program.close(hurry) for program in programs))
        finally:
            await self._open.aclose()

    async def _connect(self) -> AppServer:
        workspace = self._workspace
        setup = self._setup
        sockets = Path(self._open.enter_context(tempfile.TemporaryDirectory(dir=workspace.places.sockets)))
        await self._open.enter_async_context(serving(sockets / "hook", self._hook, LONGEST_EVENT))
        self._codex = codex = await asyncio.to_thread(self._command, sockets)
        server = AppServer(self._observe)
        self._open.push_async_callback(server.close)
        self._programs.append(await Background.start(workspace.processes, codex(*server.arguments)))
        await server.connect(self._programs[0])
        await self._trust_hooks(server)
        settings = {"developerInstructions": setup.rules}
        if self._thread:
            await server.ask(
                "thread/resume",
                threadId=self._thread,
                excludeTurns=True,
                cwd=str(setup.checkout.root),
                model=setup.model,
                modelProvider="eat",
                **settings,
            )
        else:
            self._thread = (await server.ask("thread/start", **settings))["thread"]["id"]
        self._server = server
        return server

    async def _trust_hooks(self, server: AppServer) -> None:
        """Register our hooks' hashes with Codex, which runs no hook that it has not been told to trust."""
        listed = await server.ask("hooks/list", cwds=[str(self._setup.checkout.root)])
        ours = (hook for hook in listed["data"][0]["hooks"] if hook["source"] == "user")
        trusted = {hook["key"]: {"trusted_hash": hook["currentHash"]} for hook in ours}
        edit = {"keyPath": "hooks.state", "mergeStrategy": "upsert", "value": trusted}
        await server.ask("config/batchWrite", edits=[edit], reloadUserConfig=True)

    async def _show(self, server: AppServer) -> None:
        """Codex's own interface, as a second client of the server. It can join once the conversation is on disk."""
        if not self._tmux or len(self._programs) > 1:
            return
        await server.until(self._heard)
        # Without a name, the interface would pay a model to think of one.
        await server.ask("thread/name/set", threadId=self._thread, name=self._setup.title)
        command = self._codex(
            "resume",
            f"--remote={server.url}",
            f"--remote-auth-token-env={_TOKEN}",
            self._thread,
        )
        # It would fetch tips from the web, which a clean room's audit would hold against the run.
        offline = dict.fromkeys(("HTTPS_PROXY", "https_proxy"), "http://127.0.0.1:0")
        env = {**command.env, **offline, _TOKEN: server.token}
        self._programs.append(await self._tmux.open(self._setup.title, replace(command, env=env)))

    def _command(self, sockets: Path) -> Callable[..., Command]:
        """Returns a function that gives the sandboxed Codex command for some arguments."""
        workspace = self._workspace
        setup = self._setup
        program = require_codex(workspace.env)
        home = prepare_home(workspace, self._profile, setup, sockets / "hook")
        env = {name: value for name, value in setup.env.items() if not _NOT_INHERITED.match(name)}
        env["CODEX_HOME"] = str(home)
        if (tools := program.parent.parent / "codex-path").is_dir():  # its models expect `rg`
            env["PATH"] += f"{os.pathsep}{tools}"
        sandbox = workspace.sandbox(
            setup.checkout, env, codex_access(self._profile, setup, program, [home, sockets])
        )
        return lambda *words: Command([*sandbox, str(program), *words], setup.checkout.root, env)

    async def _hook(self, event: Json, send: Callable[[Json], None]) -> None:
        send(await at_tool_call(self._setup, event))

    def _complete(self, turn: Json) -> None:
        if self._tmux and turn["status"] == "interrupted" and not self._interrupting:
            self._held = turn
        for waiting in (self._heard,) if self._held else (self._heard, self._completed):
            if not waiting.done():
                waiting.set_result(turn)

    def _observe(self, method: str, params: Json) -> None:
        own = params.get("threadId") == self._thread
        entries: list[Entry] = []
        if method == "turn/started":
            self._turns[params["threadId"]] = params["turn"]["id"]
            self._held = None if own else self._held
        elif method == "turn/completed":
            self._turns.pop(params["threadId"], None)
            if own:
                self._complete(params["turn"])
        elif method == "item/commandExecution/outputDelta":
            self._printed[params["itemId"]] += len(params["delta"].encode(errors="replace"))
            if self._printed[params["itemId"]] > _MAX_PRINTED:
                self._setup.listener.flooded()
        elif method == "item/commandExecution/terminalInteraction" and params["stdin"]:
            call = uuid.uuid4().hex
            entries += [Entry(kind="call", call=call, tool="write_stdin", input={"chars": params["stdin"]})]
            entries += [Entry(kind="result", call=call)]
        elif method in ("item/started", "item/completed"):
            item = params["item"]
            done = method == "item/completed"
            entries += entries_of(
                item, done=done, begun=item["id"] in self._begun, root=str(self._setup.checkout.root)
            )
            (self._begun.discard if done else self._begun.add)(item["id"])
            if own and done and item["type"] == "agentMessage":
                self._said = item["text"] or self._said
            elif own and done and item["type"] == "userMessage" and not self._heard.done():
                self._heard.set_result(item)
            elif own and done and item["type"] == "userMessage":
                typed = "\n".join(part.get("text", "") for part in item["content"])
                entries.append(Entry(kind="notice", text=f"Typed in its pane: {typed}"))
            elif own and done and item["type"] == "contextCompaction":
                self._setup.listener.compacted()
        for entry in entries:
            entry.within = None if own else params["threadId"]
            self._setup.transcript.add(entry)
