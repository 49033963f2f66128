"""`eat profile`."""

import json
import os
import shutil
import signal
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from agent_team.cli import gpu
from agent_team.cli.common import Gpus, Hosts, agent_socket, find_repo, record_of, say
from agent_team.cli.measure import asking, preflight_working_tree, refuse_agents_hosts, say_waiting, warn
from agent_team.errors import EatError, UsageError
from agent_team.home import EAT
from agent_team.machine.gpu.devices import LEASED


def profile(
    command: Annotated[list[str] | None, typer.Argument(metavar="[-- COMMAND...]")] = None,
    count: Annotated[int, typer.Option(min=1, metavar="N", help="How many GPUs COMMAND needs.")] = 1,
    gpus: Gpus = None,
    host: Hosts = None,
    local: Annotated[
        bool, typer.Option("--local", help="Run COMMAND on this machine, though the task has remote ones.")
    ] = False,
    # With these hidden options `eat profile` calls itself, on the machine that measures and under the lease.
    into: Annotated[Path | None, typer.Option(hidden=True)] = None,
    script: Annotated[bool, typer.Option(hidden=True)] = False,
    trial: Annotated[bool, typer.Option("--try", hidden=True)] = False,
    limit: Annotated[float, typer.Option(hidden=True)] = 0,
) -> None:
    """Show where the time goes, in Python, native code and GPU kernels. With no command, profile the task."""
    if into or trial:
        raise typer.Exit(_record_here(command or [], into, script, limit))
    refuse_agents_hosts(host)
    folder: Path | None
    if command:
        code, folder = _profile_command(command, count, gpus, local, tuple(host or ()))
    elif local or count > 1:
        raise UsageError("--local and --count need a command: `eat profile --local -- COMMAND`.")
    else:
        code, folder = _profile_task(gpus, host)
    if folder and folder.exists():
        say(f"The raw profile is in {folder}.")
    raise typer.Exit(code)


def _record_here(command: list[str], into: Path | None, is_script: bool, limit: float) -> int:
    from agent_team.profiling import recorder
    from agent_team.profiling.target import Target
    from agent_team.units import show_duration

    def give_up(*_: object) -> None:
        raise EatError(f"The profile took over {show_duration(limit)}, and was ended.")

    signal.signal(signal.SIGALRM, give_up)
    signal.setitimer(signal.ITIMER_REAL, limit)
    if not into:
        say(json.dumps(recorder.try_profilers(os.environ)))
        return 0
    root = Path(os.environ.get("EAT_ROOT") or _nearest_checkout()).resolve()
    code, summary = recorder.record(Target(command, os.environ, into.absolute()), root, is_script=is_script)
    say(summary)
    return code


def _nearest_checkout() -> Path:
    here = Path.cwd()
    return next((folder for folder in (here, *here.parents) if (folder / ".git").exists()), here)


def _profile_task(gpus: str | None, hosts: list[str] | None) -> tuple[int, Path | None]:
    if os.environ.get(LEASED):
        raise UsageError("`eat profile` takes its own lease, so run it without `eat gpu`, or name a command.")
    if socket := agent_socket():
        with asking(socket, {"ask": "profile"}) as answer:
            say(answer["summary"])
            return answer["status"], answer["folder"] and Path(answer["folder"])
    import asyncio

    from agent_team.run.profile import profile_task

    preflight, _ = preflight_working_tree(find_repo(), gpus, hosts, only_task=False)
    folder = _new_folder()
    code, summary = asyncio.run(profile_task(preflight, folder, say_waiting, warn))
    say(summary)
    return code, folder


def _profile_command(
    command: list[str], count: int, gpus: str | None, local: bool, hosts: tuple[str, ...]
) -> tuple[int, Path]:
    folder = _new_folder()
    if not gpu.runs_elsewhere(local, hosts):
        argv = [*EAT, "profile", "--into", str(folder), "--", *command]
        return gpu.run_command(argv, count, gpus, local, hosts), folder
    # Only files of the working folder come back from another machine.
    arrived = Path(f".{folder.name}")
    try:
        argv = ["eat", "profile", "--into", str(arrived), "--", *command]
        return gpu.run_command(argv, count, gpus, local, hosts), folder
    finally:
        if arrived.exists():
            shutil.move(arrived, folder)


def _new_folder() -> Path:
    """Among the run's artifacts. Without a run, or the right to write there, it is a temporary folder."""
    from agent_team.profiling.recorder import RAW_FOLDER, new_folder_name

    name = new_folder_name(os.environ.get("EAT_ROLE", "").replace("/", "_") or "user")
    try:
        if outer := os.environ.get(RAW_FOLDER):  # called by a task's profile.sh
            artifacts = Path(outer)
        elif agent_socket() or os.environ.get(LEASED):
            artifacts = Path(os.environ["EAT_MEMORY"], "artifacts")
        else:
            artifacts = record_of(find_repo()) / "memory/artifacts"
        if os.access(artifacts, os.W_OK):
            return artifacts / name
    except (EatError, KeyError, OSError):
        pass
    return Path(tempfile.gettempdir(), name)
