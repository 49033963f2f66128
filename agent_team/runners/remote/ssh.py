"""The transport for machines that the user's own `ssh` reaches."""

import asyncio
import shutil
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from agent_team.errors import EatError, UsageError
from agent_team.runners.plugin import RunnerPlan, RunnerRequest
from agent_team.runners.remote.nodes import Node
from agent_team.runners.remote.runner import open_remote
from agent_team.runners.remote.transport import Shell, Transport, is_for_models, start_shell
from agent_team.runners.remote.wire import Broken
from agent_team.units import show_duration

# Keys, jump hosts and host-key checks are left to the user's config. Nobody is there to answer a prompt, and
# the evals must get none of what that config forwards for interactive work: ports, the key agent, a display.
_OPTIONS = ("-T", "-a", "-x", "-oBatchMode=yes", "-oClearAllForwardings=yes", "-oRemoteCommand=none")
# Nothing else is sent while a job waits in a queue, and routers drop a silent connection.
_KEEP_ALIVE = "-oServerAliveInterval=30"


def plugin(request: RunnerRequest) -> RunnerPlan:
    config = request.config
    if not config.hosts:
        raise UsageError(
            "The task has `runner: ssh`, but no hosts. Set `hosts: [NAME]` in config.yaml, or give --host NAME."
        )
    transport = Ssh(config.hosts, ssh_environment(request), config.remote_timeout)
    return RunnerPlan(partial(open_remote, transport), remote=True)


def ssh_environment(request: RunnerRequest) -> dict[str, str]:
    """Without the model's variables, which `SendEnv` could send. Other secrets stay, for jump-host commands."""
    env = request.env_before
    if not shutil.which("ssh", path=env.get("PATH")):
        raise EatError(
            "The task's evals run over SSH, but there is no `ssh` on PATH. Install OpenSSH's client."
        )
    return {name: value for name, value in env.items() if not is_for_models(name, request.config)}


def ssh_command(host: str, command: str) -> list[str]:
    return ["ssh", *_OPTIONS, _KEEP_ALIVE, "--", host, command]


class Ssh(Transport):
    """Each host is one node."""

    label = "SSH"
    name = "the SSH hosts"

    def __init__(self, hosts: Sequence[str], env: Mapping[str, str], timeout: float) -> None:
        super().__init__()
        self._hosts = hosts
        self._env = env
        self._timeout = timeout

    async def nodes(self) -> list[Node]:
        return [Node(host, host) for host in self._hosts]

    async def connect(self, node: Node, on_wait: Callable[[str], None]) -> Shell:
        shell = await start_shell(ssh_command(node.name, "sh"), self._env)
        try:
            async with asyncio.timeout(self._timeout):
                await shell.greet()
        except BaseException as error:
            shell.close(by_force=True)
            if isinstance(error, TimeoutError):
                raise Broken(f"no answer in {show_duration(self._timeout)}") from None
            raise
        return shell
