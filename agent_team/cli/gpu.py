"""`eat gpu`: any command under a lease, on this machine or where the task's evals run."""

import os
import signal
import subprocess
from functools import cache
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated, Any

import typer

from agent_team.cli.common import Gpus, Hosts, agent_socket, find_repo, say
from agent_team.cli.measure import (
    asking,
    echo,
    find_task,
    preflight_working_tree,
    refuse_agents_hosts,
    say_waiting,
    warn,
)
from agent_team.errors import EatError, UsageError
from agent_team.machine.gpu.devices import LEASED, chosen_gpus, list_gpus, showing_only, with_gpu_variables
from agent_team.units import some

if TYPE_CHECKING:
    from agent_team.run.preflight import Preflight


def gpu(
    command: Annotated[list[str] | None, typer.Argument(metavar="[-- COMMAND...]")] = None,
    count: Annotated[int, typer.Option(min=1, metavar="N", help="How many GPUs the command needs.")] = 1,
    gpus: Gpus = None,
    host: Hosts = None,
    local: Annotated[
        bool, typer.Option("--local", help="Use this machine, though the task's evals run elsewhere.")
    ] = False,
) -> None:
    """Run a command alone on a GPU, or in the CPU slot if there is none. With no command, list the GPUs."""
    hosts = tuple(host or ())
    if command:
        raise typer.Exit(run_command(command, count, gpus, local, hosts))
    if preflight := _remote_task(local, hosts):
        raise typer.Exit(_on_remote(preflight, None, count, gpus))
    here = "\n".join(f"{g.label}  {g.name}  {g.uuid}" for g in list_gpus(os.environ))
    say(_agents_nodes() or here or "No GPU is visible.")


def runs_elsewhere(local: bool, hosts: tuple[str, ...]) -> bool:
    """Whether `run_command` would send its command to another machine."""
    return not os.environ.get(LEASED) and bool(_remote_task(local, hosts) or _agents_nodes())


def run_command(command: list[str], count: int, gpus: str | None, local: bool, hosts: tuple[str, ...]) -> int:
    """Run it under a lease, wherever the task is measured. Returns its exit code."""
    if preflight := _remote_task(local, hosts):
        return _on_remote(preflight, command, count, gpus)
    if os.environ.get(LEASED):
        return _run(command, dict(os.environ))
    if socket := agent_socket():
        with asking(socket, {"ask": "gpu", "count": count}) as answer:
            if "env" in answer:
                return _run(command, with_gpu_variables(os.environ, answer["env"]))
        return _through_harness(socket, command, count, answer)
    return _run_leased(command, count, gpus)


def _remote_task(local: bool, hosts: tuple[str, ...]) -> "Preflight | None":
    refuse_agents_hosts(hosts)
    if hosts and local:
        raise UsageError("--host and --local name different machines. Leave one out.")
    if hosts and os.environ.get(LEASED):
        raise UsageError("This command is inside `eat gpu`, and runs on its lease. Leave out --host.")
    socket = agent_socket()
    if local and socket:
        raise UsageError("The run decides where an agent's `eat gpu` goes. Leave out --local.")
    return None if local or socket or os.environ.get(LEASED) else _task_with_remote_runner(hosts)


def _agents_nodes() -> str | None:
    """For an agent whose run has other machines, a description of them."""
    if not (socket := agent_socket()):
        return None
    with asking(socket, {"ask": "devices"}) as answer:
        description: str | None = answer["cluster"]
    return description


@cache
def _task_with_remote_runner(hosts: tuple[str, ...]) -> "Preflight | None":
    """The task around here, if it is measured on other machines. `eat gpu` also works with no task, or a faulty one."""
    from agent_team.machine.files import read_text
    from agent_team.task.config import parse_config
    from agent_team.task.config.runner import DEFAULT_RUNNER
    from agent_team.task.task import config_paths

    try:
        repo = find_repo()
        folder, history = find_task(repo)
    except EatError:
        if any(hosts):
            raise
        return None
    texts = {name: read_text(repo.root / name) for name in config_paths(folder)}
    runners = {parse_config(text, name).runner for name, text in texts.items() if "runner" in text}
    recorded_hosts = history.launch.settings.hosts if history.launches else ()
    if runners <= {DEFAULT_RUNNER} and not (hosts or recorded_hosts):
        return None
    preflight, _ = preflight_working_tree(repo, None, hosts, only_task=False)
    return preflight if preflight.runner.remote else None


def _on_remote(preflight: "Preflight", command: list[str] | None, count: int, gpus: str | None) -> int:
    import asyncio
    import tempfile

    from agent_team.home import RECORD
    from agent_team.machine.archive import pack
    from agent_team.machine.git.repo import split_paths
    from agent_team.run import remote_commands
    from agent_team.runners.commands import RemoteCommand

    if gpus is not None:
        raise UsageError(
            "--gpus names this machine's GPUs, and the command would run elsewhere. Add --local."
        )
    repo = preflight.repo
    if not command:
        say(asyncio.run(remote_commands.list_nodes(preflight, warn)))
        return 0
    others = ("ls-files", "-z", "--others", "--exclude-standard", "--exclude=__pycache__/")
    apart = (f":!{path}" for path in (preflight.task.heldout, RECORD, *preflight.task.links))
    with tempfile.TemporaryFile() as archive:
        pack(repo.root, split_paths(repo.raw(f"--work-tree={repo.root}", *others, "--", *apart)), archive)
        remote_command = RemoteCommand(command, str(repo.root), _within(repo.root), preflight.commit, archive)
        code, remarks = asyncio.run(
            remote_commands.execute(preflight, remote_command, count, echo, say_waiting, warn)
        )
        _bring_back(archive, repo.root, remarks)
    return code


def _through_harness(socket: Path, command: list[str], count: int, worktree: dict[str, Any]) -> int:
    import tempfile

    from agent_team.machine.archive import pack

    root = Path(worktree["root"])
    with tempfile.NamedTemporaryFile(dir=worktree["scratch"], prefix="archive-", buffering=0) as archive:
        pack(root, worktree["changed"], archive)
        request = {
            "ask": "command",
            "argv": command,
            "cwd": _within(root),
            "count": count,
            "archive": archive.name,
        }
        with asking(socket, request) as answer:
            _bring_back(archive, root, answer["remarks"])
    return int(answer["status"])


def _within(root: Path) -> str:
    if not Path.cwd().is_relative_to(root):
        raise UsageError(f"Only the files of {root} travel to the other machine. Run `eat gpu` from there.")
    return str(Path.cwd().relative_to(root))


def _bring_back(archive: IO[bytes], root: Path, remarks: list[str]) -> None:
    from agent_team.machine.archive import unpack

    archive.seek(0)
    changed = unpack(archive, root, through_links=True)
    if changed:
        remarks = [*remarks, f"It changed {some(changed)}."]
    say(" ".join(["eat:", *remarks]), error=True)


def _run_leased(command: list[str], count: int, wanted: str | None) -> int:
    import asyncio

    from agent_team.machine.gpu.leases import Blocker, Leases

    chosen = chosen_gpus(wanted, os.environ)

    def on_wait(blockers: tuple[Blocker, ...]) -> None:
        say(
            f"Waiting for {some([f'{blocker.who} on {blocker.device}' for blocker in blockers])}.", error=True
        )

    async def leased() -> int:
        async with Leases(chosen, os.environ).take(
            f"`eat gpu` in {Path.cwd()}", count=count, on_wait=on_wait
        ) as lease:
            return _run(command, showing_only(lease.gpus, os.environ))

    return asyncio.run(leased())


def _run(command: list[str], env: dict[str, str]) -> int:
    from agent_team.machine.process.watchdog import die_with_parent

    try:
        child = subprocess.Popen(command, env=env | {LEASED: "1"}, preexec_fn=die_with_parent)
    except OSError as error:
        raise UsageError(f"Cannot run {command[0]}: {error.strerror}.") from None
    for signum in (signal.SIGTERM, signal.SIGINT):  # the lease must last as long as the command does
        signal.signal(signum, lambda number, _: child.send_signal(number))
    return child.wait() if child.wait() >= 0 else 128 - child.returncode
