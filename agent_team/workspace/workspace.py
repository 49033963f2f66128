"""How a task's commands run on this machine: their checkouts, variables and sandboxes."""

import asyncio
import json
import os
import re
import shlex
import sys
import tempfile
import threading
import uuid
import zlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from agent_team.errors import EatError, UsageError
from agent_team.home import EAT, EAT_HOME, PACKAGE, RECORD, record_path
from agent_team.machine.clock import Clock
from agent_team.machine.files import link_chain, remove, write_whole
from agent_team.machine.git.checkout import Checkout
from agent_team.machine.git.repo import Repo, without_git_redirects
from agent_team.machine.git.slots import Slots
from agent_team.machine.gpu.devices import Gpu
from agent_team.machine.process import watchdog
from agent_team.machine.process.commands import Command, Processes
from agent_team.machine.process.isolation import TEMPORARY, View, confine, lend_from_tmp
from agent_team.machine.room import this_room
from agent_team.machine.state import home_folder
from agent_team.task.secrets import LOGIN_FILES, is_secret
from agent_team.task.task import Task
from agent_team.workspace.python_paths import find_editable_installs

# Sources the text in $1, then prints the environment on a line of its own.
_SOURCE = 'eat_python=$2; set -a; source "$1" >&2; set +a; "$eat_python" -I -S -c "{}"'.format(
    "import json, os; print(); print(json.dumps(dict(os.environ)))"
)
AGENTS_STATE = "conversations"  # in the work folder; it outlives the worktrees, as a run may be extended
OTHER_AGENTS_STATE = "other-conversations"  # likewise, for all but Claude Code, whose agents write the first
_SHELL_STATE = ("_", "SHLVL", "PWD", "OLDPWD", watchdog.MARK)
_SEARCH_PATHS = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH")
_COMPILER_CACHES = {
    "XDG_CACHE_HOME": "",
    "TRITON_CACHE_DIR": "triton",
    "TORCHINDUCTOR_CACHE_DIR": "inductor",
    "TORCH_EXTENSIONS_DIR": "torch_extensions",
    "CUDA_CACHE_PATH": "cuda",
    "NUMBA_CACHE_DIR": "numba",
    "CCACHE_DIR": "ccache",
}
# On a node, EAT's environment may use the libraries of the Python that it was made from.
_BORROWED_LIBRARIES = [
    Path(folder) for folder in sys.path if folder.endswith("-packages") and not folder.startswith(sys.prefix)
]
_IN_TMP = re.compile(r"(?<![\w./-])(?:/var)?/tmp/[^\s\"':;=$*()<>|&]+")


@dataclass(frozen=True)
class Places:
    """The folders of one run."""

    record: Path
    state: Path
    """Holds every run's work folder; no agent or eval sees into it."""
    work: Path
    sockets: Path

    @property
    def memory(self) -> Path:
        return self.record / "memory"


@dataclass(frozen=True)
class Machine:
    """What a launch found here."""

    env_before: Mapping[str, str]
    env: Mapping[str, str]
    """With the task's env.sh sourced."""
    gpus: Sequence[Gpu]
    isolated: bool
    hidden: Sequence[Path] = ()
    """From everything that is confined."""
    withheld: Sequence[str] = ()
    """The variables that no agent and no eval gets."""


@dataclass(frozen=True)
class Access:
    """What a process may touch beyond its own checkout."""

    writable: Sequence[Path] = ()
    readable: Sequence[Path] = ()
    hidden: Sequence[Path] = ()
    replaced: Mapping[Path, Path] = field(default_factory=dict)
    """Folders in whose place it gets others, to write."""
    loose: bool = False


async def source(
    processes: Processes, script: Path, sandbox: Sequence[str], command: Command
) -> dict[str, str]:
    """The environment that results from sourcing `script` in `command`'s."""
    argv = [*sandbox, "bash", "-c", _SOURCE, str(script), str(script), sys.executable]
    done = await processes.run(Command(argv, command.cwd, command.env), timeout=600)
    try:
        env: dict[str, str] = json.loads(done.stdout.splitlines()[-1])
    except (IndexError, ValueError):
        raise EatError(f"env.sh ended the shell that sourced it:\n{done.output[-2000:]}") from None
    if b"syntax error" in done.stderr:
        raise EatError(f"env.sh is not valid shell:\n{done.stderr.decode(errors='replace')[-2000:]}")
    return {name: value for name, value in env.items() if name not in _SHELL_STATE}


def launch_variables(repo: Repo, folder: str, name: str = "") -> dict[str, str]:
    """What a script gets that runs in the repository itself. `name` is the run's."""
    record = repo.root / record_path(name)
    own = {"EAT_HOME": str(EAT_HOME), "EAT_ROOT": str(repo.root), "TASK": folder, "EAT_ITER": "0"}
    return own | {"EAT_RUN": str(record), "EAT_MEMORY": str(record / "memory"), "EAT_ROLE": ""}


async def source_at_launch(
    repo: Repo, folder: str, script: bytes | None, env: dict[str, str], name: str = ""
) -> dict[str, str]:
    """`env` with the task's env.sh sourced in the repository itself."""
    if not script:
        return env
    with Clock() as clock, tempfile.TemporaryDirectory(prefix="eat-") as scratch:
        file = repo.root / folder / "env.sh"
        if not file.is_file() or file.read_bytes() != script:
            file = Path(scratch, "env.sh")
            file.write_bytes(script)
        command = Command((), repo.root, env | launch_variables(repo, folder, name))
        try:
            with Processes(uuid.uuid4().hex, clock, 1) as processes:
                return await source(processes, file, [], command)
        except EatError as error:
            raise UsageError(str(error)) from None


class Workspace:
    """Gives each of a run's processes its checkout, its variables and its sandbox."""

    def __init__(
        self, repo: Repo, task: Task, places: Places, processes: Processes, machine: Machine
    ) -> None:
        self.repo = repo
        self.task = task
        self.places = places
        self.processes = processes
        self.env = machine.env
        self.gpus = machine.gpus
        self.isolated = machine.isolated
        self.home = home_folder(machine.env_before)
        self._env_before = machine.env_before
        self._hidden = machine.hidden
        self._withheld_from_all = machine.withheld
        self.slots = Slots(lambda name: Checkout(repo, places.work / name, task.links))
        self._installs = find_editable_installs(repo.root, task.links, self.env)
        self._in_repository: dict[str, Path | None] = {}
        self.room = this_room()
        self._bin = places.work / "bin"
        self._writing_tools = threading.Lock()
        self._write_tool("eat", [*EAT])

    @property
    def written_folders(self) -> list[Path]:
        """One on each disk that a run writes to."""
        places = self.places
        return [places.work, places.record, places.sockets, self.repo.common_dir, Path(tempfile.gettempdir())]

    def tool(self, name: str, argv: Sequence[str]) -> Path:
        """An executable file that runs `argv` with its own arguments added."""
        with self._writing_tools:  # agents start in threads, side by side
            if not (self._bin / name).exists():
                self._write_tool(name, argv)
        return self._bin / name

    async def reset_for_scripts(self, checkout: Checkout, commit: str) -> None:
        """Check out `commit` so that the task's scripts run however they were saved."""
        await asyncio.to_thread(checkout.reset, commit)
        for name, content in self.task.scripts.items():
            script = checkout.root / self.task.folder / name
            if not script.exists() or script.read_bytes() != content:
                remove(script)
                script.write_bytes(content)
            script.chmod(0o755)

    async def environment(self, checkout: Checkout, path: str, role: str) -> dict[str, str]:
        """The variables for a process in `checkout`, secrets included. `path` is its place in the journal."""
        iteration = path.partition("/")[0]
        own = {
            "EAT_HOME": str(EAT_HOME),
            "EAT_ROOT": str(checkout.root),
            "EAT_RUN": str(self.places.record),
            "EAT_MEMORY": str(self.places.memory),
            "EAT_ITER": iteration if iteration.isdigit() else "0",
            "EAT_ROLE": role,
            "TASK": self.task.folder,
        }
        env = {
            name: value
            for name, value in without_git_redirects(self._env_before).items()
            if name not in _SHELL_STATE
        }
        if script := self.task.scripts.get("env.sh"):
            copy = checkout.root / self.task.folder / "env.sh"
            if not copy.is_file() or copy.read_bytes() != script:
                copy = checkout.shims / "env.sh"
                copy.write_bytes(script)
            # Confined like the rest, as it may source files that agents can edit.
            sandbox = self.sandbox(checkout, self.env, Access())
            env = await source(self.processes, copy, sandbox, Command((), checkout.root, env | own))
        env = {name: value for name, value in env.items() if name not in self._withheld_from_all}
        return self._pointed_at(checkout, env | own)

    def withheld(self, env: Mapping[str, str]) -> set[str]:
        """The variables that evals don't get. What env.sh spells out is in the commit, and so no secret."""
        spelt = self.task.scripts.get("env.sh", b"")
        secret = {
            name for name, value in env.items() if is_secret(name, value) and os.fsencode(value) not in spelt
        }
        return secret.union(self.task.config.key_variables) - set(self.task.config.eval_env)

    def logins(self) -> list[Path]:
        """The files that hold the user's logins, for hiding."""
        own = [Path(self.env[name]) for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME") if self.env.get(name)]
        return [*own, *(self.home / name for name in LOGIN_FILES)]

    def sandbox(self, checkout: Checkout, env: Mapping[str, str], access: Access) -> list[str]:
        """The words that confine a command to `checkout`; none without isolation."""
        temporary = self._temporary_folder(checkout)  # which also renews a link that went with /tmp
        if not self.isolated:
            return []
        root, places = self.repo.root, self.places
        opened = [root / Path(path).expanduser() for path in self.task.config.writable]
        shown = [
            Path(sys.prefix),
            Path(sys.base_prefix),
            *_BORROWED_LIBRARIES,
            *link_chain(Path(sys.executable)),
            PACKAGE,
            self._bin,
            checkout.shims,
        ]
        shown += [*(root / link for link in self.task.links), *checkout.object_folders(), *access.readable]
        shown += [Path(env[name]) for name in ("VIRTUAL_ENV", "CONDA_PREFIX") if env.get(name)]
        shown += map(Path, self.room.sources if self.room else ())
        hidden = [root, root / self.task.heldout, root / RECORD, places.state, places.sockets, *access.hidden]
        hidden += self._hidden
        # The harness's own copy of the record, and the records of other runs.
        hidden += [
            self.repo.git_dir / "eat",
            self.repo.common_dir / "eat",
            self.repo.common_dir / "worktrees",
        ]
        hidden.append(places.record / "runs")
        for home in (EAT_HOME, Path(self.env.get("EAT_SOURCE") or EAT_HOME)):  # the Gym's solutions
            hidden += [home / "gym", home / ".git"]
        view = View(
            cwd=checkout.root,
            home=self.home,
            private_home=checkout.scratch / "home",
            private_tmp=checkout.scratch / "tmp",
            writable=[checkout.root, checkout.scratch, *opened, *access.writable],
            readable=shown
            if access.loose
            else [*shown, *self._named_in_tmp(checkout, env, [*hidden, *opened])],
            hidden=hidden,
            replaced={temporary: checkout.scratch / "tmp", **access.replaced},
            loose=access.loose,
        )
        return confine(view)

    def _temporary_folder(self, checkout: Checkout) -> Path:
        """A short name for the checkout's `scratch/tmp`: programs put sockets there, whose paths hold 100 bytes.

        The sandbox mounts the folder under this name. Without one, the name is a link.
        """
        name = self.places.sockets / f"t{zlib.crc32(os.fsencode(checkout.slot)):x}"
        if not self.isolated:
            name.parent.mkdir(mode=0o700, exist_ok=True)
            with suppress(FileExistsError):
                name.symlink_to(checkout.scratch / "tmp")
        return name

    def _named_in_tmp(self, checkout: Checkout, env: Mapping[str, str], apart: Sequence[Path]) -> list[Path]:
        """/tmp is private, so what the task keeps there comes in by name. Returns what has to be mounted."""

        temporary = tuple(f"{folder}/" for folder in TEMPORARY)
        elsewhere = tuple(f"{folder}/" for folder in apart)

        def wanted(names: Iterable[str]) -> set[Path]:
            in_tmp = (name for name in map(os.path.normpath, names) if name.startswith(temporary))
            return {Path(name) for name in in_tmp if not f"{name}/".startswith(elsewhere)}

        scripts = "\n".join(script.decode(errors="replace") for script in self.task.scripts.values())
        from_env = wanted(
            part for value in env.values() if "tmp" in value for part in value.split(os.pathsep)
        )
        # A copy of a folder that holds the repository would bring the hidden parts along.
        lent = {
            path for path in wanted(_IN_TMP.findall(scripts)) if not any(path in f.parents for f in apart)
        }
        return [*from_env, *(path for path in lent if not lend_from_tmp(path, checkout.scratch / "tmp"))]

    def _write_tool(self, name: str, argv: Sequence[str]) -> None:
        write_whole(self._bin / name, f'#!/bin/sh\nexec {shlex.join(argv)} "$@"\n')
        (self._bin / name).chmod(0o755)

    def _pointed_at(self, checkout: Checkout, env: dict[str, str]) -> dict[str, str]:
        """Turn every search path, cache and installer from the user's folders to the checkout's."""
        scratch = checkout.scratch
        for name in (name for name in _SEARCH_PATHS if env.get(name)):
            env[name] = os.pathsep.join(self._moved(entry, checkout) for entry in env[name].split(os.pathsep))
        imports = self._installs.redirect(self.repo.root, checkout.root, checkout.shims, scratch / "pip")
        env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(imports), env.get("PYTHONPATH")]))
        env["PATH"] = os.pathsep.join([str(self._bin), env.get("PATH", os.defpath), str(scratch / "pip/bin")])
        # Downloaded models are inputs, not build output: they stay where the user has them.
        downloads = Path(env.get("XDG_CACHE_HOME") or self.home / ".cache")
        for name, folder in (("HF_HOME", "huggingface"), ("TORCH_HOME", "torch")):
            if (downloads / folder).is_dir():
                env.setdefault(name, str(downloads / folder))
        env |= {name: str(scratch / "cache" / folder) for name, folder in _COMPILER_CACHES.items()}
        env |= dict.fromkeys(("TMPDIR", "TMP", "TEMP"), str(self._temporary_folder(checkout)))
        env["PIP_TARGET"] = str(scratch / "pip")
        if "UV_CONFIG_FILE" not in env:
            env["UV_CONFIG_FILE"] = str(checkout.shims / "uv.toml")
            write_whole(checkout.shims / "uv.toml", f"[pip]\ntarget = {json.dumps(env['PIP_TARGET'])}\n")
        if ".venv" in self.task.links:
            env["UV_NO_SYNC"] = "1"  # `uv run` would reinstall the project into the user's environment
        return env

    def _moved(self, entry: str, checkout: Checkout) -> str:
        """An entry of a search path; moved to the checkout if it names committed files of the user's."""
        if entry not in self._in_repository:
            self._in_repository[entry] = self._committed_place(entry)
        inside = self._in_repository[entry]
        return entry if inside is None else str(checkout.root / inside)

    def _committed_place(self, entry: str) -> Path | None:
        if not entry.startswith("/") or not (place := Path(entry).resolve()).is_relative_to(self.repo.root):
            return None
        inside = place.relative_to(self.repo.root)
        return None if any(inside.is_relative_to(link) for link in self.task.links) else inside
