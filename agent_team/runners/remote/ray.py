"""The transport for a Ray cluster: finding its address, and starting and asking the relay."""

import asyncio
import importlib.util
import json
import re
import signal
import socket
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager, suppress
from pathlib import Path
from typing import Any

import psutil

from agent_team.errors import EatError, UsageError
from agent_team.home import EAT_HOME, PYTHON
from agent_team.journal.journal import Journal
from agent_team.machine.files import read_utf8
from agent_team.machine.process import watchdog
from agent_team.runners.plugin import RunnerPlan, RunnerRequest
from agent_team.runners.remote.nodes import Node
from agent_team.runners.remote.runner import RemoteRunner, open_remote
from agent_team.runners.remote.streams import CHUNK
from agent_team.runners.remote.transport import Reservation, Shell, Transport
from agent_team.runners.remote.wire import Broken
from agent_team.task.config import Config
from agent_team.task.secrets import RAY_LOGIN, ray_token_files
from agent_team.workspace.workspace import Workspace

ADDRESS = "EAT_RAY_ADDRESS"
_FORM = re.compile(r"(?P<client>ray://)?(?:\[(?P<six>[0-9a-fA-F:.]+)\]|(?P<host>[\w.-]+)):(?P<port>\d{1,5})")
_PROBE_SECONDS = 10
_CONNECT_SECONDS = 120
_ANSWER_SECONDS = 30
_ENDING_SECONDS = 2
_RAY_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run`, Ray would upload the working folder
}
_NO_TOKEN = (
    "The Ray cluster takes work from whoever reaches it, agents and evals too, and runs it outside "
    "isolation. Start the cluster and EAT with RAY_AUTH_MODE=token."
)


def plugin(request: RunnerRequest) -> RunnerPlan:
    if request.config.hosts:
        raise UsageError(
            "`runner: ray` uses the cluster's nodes, and no SSH host. Leave out `hosts` and --host, "
            "or set `runner: ssh`. `--host ''` withdraws the hosts that a run has recorded."
        )
    address = find_cluster(request.config, request.variables, request.env)
    # Ray gets its own settings from env.sh, and not the task's library paths.
    settings = {name: value for name, value in request.env.items() if name.startswith("RAY_")}
    env = {**request.env_before, **settings, **_RAY_SETTINGS}

    def open_runner(
        workspace: Workspace, journal: Journal, commit: str
    ) -> AbstractAsyncContextManager[RemoteRunner]:
        return open_remote(Ray(address, env, workspace.places.sockets), workspace, journal, commit)

    has_token = env.get("RAY_AUTH_MODE", "").lower() == "token"
    return RunnerPlan(
        open_runner,
        remote=True,
        warnings=() if has_token or request.config.isolation == "off" else (_NO_TOKEN,),
        hidden=tuple(ray_token_files(request.env)),
        withheld=RAY_LOGIN,
    )


def find_cluster(config: Config, variables: Mapping[str, str], env: Mapping[str, str]) -> str:
    """The address of a cluster that answers. Ray itself would try a wrong one for minutes."""
    if not importlib.util.find_spec("ray"):
        source = env.get("EAT_SOURCE") or (
            EAT_HOME if (EAT_HOME / "pyproject.toml").exists() else "CLONE_OF_EAT"
        )
        raise EatError(
            f"The task has `runner: ray`, but Ray is not installed in {PYTHON[0]}. Run `pip install "
            f"'{source}[ray]'` in a Python with the cluster's versions of Python and Ray, and set EAT_PYTHON to it."
        )
    if not (address := variables.get(ADDRESS) or config.ray_address or env.get("RAY_ADDRESS")):
        raise UsageError(
            f"The task has `runner: ray`, but no address. Set `ray_address` in config.yaml, or {ADDRESS}, "
            "to the head's, such as 10.0.0.1:6379."
        )
    form = _FORM.fullmatch(address)
    if address != "auto" and not (form and 0 < int(form["port"]) < 2**16):
        raise UsageError(f"The Ray address is {address!r}. Write it as HOST:6379, ray://HOST:10001 or auto.")
    try:
        if form:
            socket.create_connection((form["six"] or form["host"], int(form["port"])), _PROBE_SECONDS).close()
    except (OSError, UnicodeError) as error:
        raise EatError(
            f"No Ray cluster answers at {address} ({getattr(error, 'strerror', None) or error}). "
            f"Start it, or set {ADDRESS} to where it is now."
        ) from None
    if not (form and form["client"]) and not any(
        p.info["name"] == "raylet" for p in psutil.process_iter(["name"])
    ):
        head = address if form else "HEAD:6379"
        raise EatError(
            "This machine is not a node of the Ray cluster. "
            f"Join it, without lending it anything: `ray start --address={head} --num-cpus=0 --num-gpus=0`."
        )
    return address


class Ray(Transport):
    """Works through the relay process. A shell or a reservation lasts until its connection to the relay closes."""

    label = "Ray"

    def __init__(self, address: str, env: Mapping[str, str], folder: Path) -> None:
        super().__init__()
        self.name = f"the Ray cluster at {address}"
        self._address = address
        self._env = env
        self._socket = folder / "ray.sock"
        self._log = folder / "ray.log"
        self._relay: asyncio.subprocess.Process | None = None
        self._starting = asyncio.Lock()

    async def nodes(self) -> list[Node]:
        """The live nodes. If the relay has died or hangs, this starts another."""
        async with self._starting:
            if not self._relay or self._relay.returncode is not None:
                await self._start_relay()
            try:
                async with asyncio.timeout(_ANSWER_SECONDS):
                    answer, shell = await self._ask(ask="nodes")
            except (TimeoutError, Broken):
                await self.close()
                raise Broken(f"{self.name} no longer answers") from None
        shell.close()
        return [Node(n["id"], n["name"], n["cpus"], tuple(n["gpus"])) for n in answer["nodes"]]

    async def connect(self, node: Node, on_wait: Callable[[str], None]) -> Shell:
        answer, shell = await self._ask(ask="shell", node=node.id)
        shell.python = answer["python"]
        return shell

    async def reserve(self, node: Node, gpus: int) -> Reservation:
        answer, shell = await self._ask(ask="reserve", node=node.id, gpus=gpus)
        return Reservation(answer["visible"], shell.close)

    async def close(self) -> None:
        if relay := self._relay:
            self._relay = None
            assert relay.stdin
            relay.stdin.close()
            try:
                await asyncio.wait_for(relay.wait(), _ENDING_SECONDS)
            except TimeoutError:
                watchdog.send([relay.pid], signal.SIGKILL)
                await relay.wait()

    async def _start_relay(self) -> None:
        await self.close()
        self._socket.unlink(missing_ok=True)
        with self._log.open("wb") as log:
            self._relay = await asyncio.create_subprocess_exec(
                *(*PYTHON, "-m", f"{__package__}.ray_relay", self._address, self._socket),
                cwd="/",
                env=self._env,
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=log,
                start_new_session=True,  # so that Ctrl-C reaches only the harness
            )
        assert self._relay.stdout
        ready = b""
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(_CONNECT_SECONDS):
                    ready = await self._relay.stdout.readline()
        finally:
            if not ready:
                await self.close()
        if not ready:
            # Ray's own message may take several lines, below those of the traceback.
            said = re.split(r"(?m)^  File .*\n(?:    .*\n)*", read_utf8(self._log))[-1]
            cause = " ".join(said.split())[-600:] or "it did not answer"
            if self._address.startswith("ray://"):
                cause = (
                    f"{cause.rstrip('.')}. Ray's client often fails so; join the cluster, and use HOST:6379"
                )
            raise Broken(f"Ray could not connect to the cluster at {self._address}: {cause}")

    async def _ask(self, **request: object) -> tuple[dict[str, Any], Shell]:
        try:
            shell = Shell(*await asyncio.open_unix_connection(self._socket, limit=CHUNK))
        except OSError:
            raise Broken("the connection to the cluster ended") from None
        try:
            shell.writer.write(json.dumps(request).encode() + b"\n")
            return json.loads(await shell.reader.readline()), shell
        except BaseException as error:
            shell.close()
            if isinstance(error, OSError | ValueError):
                raise Broken("the connection ended") from None
            raise
