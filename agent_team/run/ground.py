"""Checking the task and the machine, and setting up what measuring needs. Runs and one-off evals share this."""

import asyncio
import tempfile
import uuid
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import platformdirs

from agent_team.agents.claude_login import launch_environment
from agent_team.agents.gateway import Gateway
from agent_team.agents.metering import Gate, Meter
from agent_team.agents.prices import Prices
from agent_team.errors import EatError, UsageError
from agent_team.home import EAT_HOME, RECORD
from agent_team.journal.events import Settings
from agent_team.journal.journal import Journal
from agent_team.machine.clock import Clock
from agent_team.machine.files import remove
from agent_team.machine.git import Repo
from agent_team.machine.gpus import Gpu, find_gpus
from agent_team.machine.isolation import why_unavailable
from agent_team.machine.leases import Leases
from agent_team.machine.process import Command, Processes
from agent_team.machine.room import WEB_TOOLS, Room, this_room
from agent_team.referee.local import LocalRunner
from agent_team.referee.station import Lab
from agent_team.run.settings import Options, read_options, variables_from
from agent_team.task.secrets import Redactor
from agent_team.task.site import Machine, Places, Site, source
from agent_team.task.task import Task, load_task, read_scripts, task_folder
from agent_team.units import some


@dataclass(frozen=True)
class Ground:
    repo: Repo
    commit: str
    task: Task
    env_before: dict[str, str]
    env: dict[str, str]
    variables: dict[str, str]
    options: Options
    gpus: tuple[Gpu, ...]
    not_isolated: str | None
    """Why there is no isolation; None if there is."""
    room: Room | None

    @property
    def record(self) -> Path:
        return self.repo.root / RECORD

    @property
    def state(self) -> Path:
        folder = (
            Path(self.env.get("EAT_STATE_DIR") or platformdirs.user_state_path("eat")).expanduser().resolve()
        )
        if folder.is_relative_to(self.repo.root):
            raise UsageError(
                f"Worktrees would go to {folder}, inside the repository. Set EAT_STATE_DIR elsewhere."
            )
        return folder

    @property
    def redactor(self) -> Redactor:
        return Redactor(self.env, (*self.task.config.eval_env, *self.task.config.key_variables))

    def warnings(self) -> list[str]:
        found = []
        if self.not_isolated:
            found.append(
                f"No isolation: {self.not_isolated}. Agents and evals can read and write whatever you can."
            )
        if self.task.rules.unguarded:
            calls = f"The eval calls {some(self.task.called, 20)}, which agents may edit. " * bool(
                self.task.called
            )
            found.append(
                f"Neither `editable` nor `protect` is set in {self.task.folder}/config.yaml, so only "
                f"{self.task.folder}/ is protected. {calls}A promotion that changes a file the eval calls is flagged."
            )
        if self.task.config.writable and not self.not_isolated:
            found.append(
                f"Agents and evals share {some(self.task.config.writable)}, so a score may rest on what is left there."
            )
        heldout = self.repo.root / self.task.heldout / "eval.sh"
        if any(path.is_symlink() and not path.exists() for path in (heldout, heldout.parent)):
            found.append(
                f"{self.task.heldout} links to something that can't be seen from here, so it will not run."
            )
        if heldout.is_file() and self.repo.resolve(self.repo.git("hash-object", str(heldout)) + "^{blob}"):
            found.append("The held-out eval is in the repository's git history, where agents can read it.")
        return found


def survey(repo: Repo, commit: str, recorded: Settings | None, gpus: str | None = None) -> Ground:
    """Read the task that `commit` holds, and refuse whatever would fail later."""
    env = before = launch_environment()
    folder = task_folder(repo, variables_from(env, recorded, gpus).get("EAT_TASK"))
    if script := read_scripts(repo, commit, folder).get("env.sh"):
        own = {"EAT_HOME": str(EAT_HOME), "EAT_ROOT": str(repo.root), "TASK": folder, "EAT_ITER": "0"}
        own |= {
            "EAT_RUN": str(repo.root / RECORD),
            "EAT_MEMORY": str(repo.root / RECORD / "memory"),
            "EAT_ROLE": "",
        }
        env = asyncio.run(_source_at_launch(repo, folder, script, env | own))
    variables = variables_from(env, recorded, gpus)
    task = load_task(repo, commit, folder, variables.get("EVAL_CMD") or None)
    options = read_options(variables, task.config)
    found = find_gpus(options.gpus, env)
    if task.config.eval_gpus > max(1, len(found)):
        raise UsageError(
            f"`eval_gpus` is {task.config.eval_gpus}, but the run has {len(found)}. Give more with --gpus."
        )
    # A clean room's claim rests on the record and the repository, which only isolation keeps from the agents.
    isolation = "required" if (room := this_room()) else task.config.isolation
    reason = "`isolation` is off" if isolation == "off" else why_unavailable()
    if reason and isolation == "required":
        raise EatError(f"{'A clean room' if room else 'The task'} requires isolation, but {reason}.")
    if room:
        options = replace(options, disallowed=(*options.disallowed, *WEB_TOOLS))
    return Ground(repo, commit, task, before, env, variables, options, found, reason, room)


async def _source_at_launch(repo: Repo, folder: str, script: bytes, env: dict[str, str]) -> dict[str, str]:
    with Clock() as clock, tempfile.TemporaryDirectory(prefix="eat-") as scratch:
        file = repo.root / folder / "env.sh"
        if not file.is_file() or file.read_bytes() != script:
            file = Path(scratch, "env.sh")
            file.write_bytes(script)
        try:
            return await source(Processes(uuid.uuid4().hex, clock, 1), file, [], Command((), repo.root, env))
        except EatError as error:
            raise UsageError(str(error)) from None


@asynccontextmanager
async def open_lab(
    ground: Ground,
    journal: Journal,
    record: Path,
    work: Path,
    processes: Processes,
    gate: Gate,
) -> AsyncIterator[Lab]:
    with ExitStack() as stack:
        work.mkdir(parents=True, exist_ok=True, mode=0o700)
        remove(work / "bin")  # an earlier launch may have had another interpreter
        # A socket's path has at most about 100 bytes, which rules out the work folder and TMPDIR.
        short = ground.room.sockets if ground.room else "/tmp"
        sockets = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="eat-sockets-", dir=short)))
        places = Places(record, ground.state, work, sockets)
        machine = Machine(ground.env_before, ground.env, ground.gpus, not ground.not_isolated)
        site = Site(ground.repo, ground.task, places, processes, machine)
        meter = Meter(journal, Prices(ground.task.config.prices), gate)
        gateway = Gateway(meter, ground.env, web=not ground.room)
        async with gateway.serving():
            yield Lab(site, journal, LocalRunner(site, Leases(ground.gpus, ground.env)), meter, gateway, gate)
