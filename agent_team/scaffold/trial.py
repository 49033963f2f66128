"""Runs the user's commands in a throw-away copy, so that trying them changes none of the user's files."""

import os
import shutil
import signal
import subprocess
import time
from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from agent_team.errors import UsageError
from agent_team.machine.files import remove, walk
from agent_team.machine.git.repo import without_git_redirects
from agent_team.machine.links import link_folder
from agent_team.machine.process.isolation import why_unavailable
from agent_team.profiling.python import own_frames, read_samples, sampling
from agent_team.scaffold.hotspots import Profile, Stack
from agent_team.scaffold.project import Project, is_by_product
from agent_team.scaffold.runtime.commands import Finished, environment
from agent_team.scaffold.runtime.settings import Settings

_COPY_BYTES = 256 << 20
_COST_OF_A_FILE = 32 << 10
# If `eat init` itself runs under EAT, these would make a trial something other than a full run.
_RUN_MODES = ("EAT_ROLE", "EAT_QUICK", "EAT_CASES", "EAT_PROBE")

Stamps = dict[str, tuple[int, int]]
"""The size and time of each file."""


def tail(done: Finished) -> str:
    lines = (done.stdout + b"\n" + done.stderr).decode(errors="replace").strip().splitlines()
    return "\n".join(f"  {line[:200]}" for line in lines[-12:]) or "  (no output)"


class Trial:
    """One copy of the project. It is built once, and put back to that state before each run."""

    def __init__(self, project: Project, scratch: Path, task: Settings) -> None:
        self.project = project
        self.scratch = scratch
        self.task = task
        self.copy = scratch / "run" / "copy"
        self._saved = scratch / "built"
        self._built: Stamps = {}
        self._sources: set[str] = set()
        self._room = 0

    def fill(self, files: Collection[str]) -> None:
        """Start afresh, with these files and the linked paths."""
        remove(self.copy)
        (self.copy / self.project.folder).mkdir(parents=True)
        self._room = _COPY_BYTES
        try:
            for path in [*files, *self.task["link"]]:
                source = self.project.root / path
                target = self.copy / path
                target.parent.mkdir(parents=True, exist_ok=True)
                if path in self.project.environments:
                    link_folder(source, target)
                elif path in files:
                    shutil.copy2(source, target, follow_symlinks=False)
                else:
                    self._copy_linked(source, target)
        except OSError as error:
            raise UsageError(f"Could not copy the project for a trial run: {error}") from None
        self._sources = self.present()

    def remove_products(self) -> None:
        """Delete what the build made, so that the next one starts from nothing."""
        for path in self.present() - self._sources:
            remove(self.copy / path)

    def save(self) -> None:
        """Make the present state the one that `restore` goes back to."""
        remove(self._saved)
        shutil.copytree(self.copy, self._saved, symlinks=True)
        self._built = self._stamps()

    def restore(self) -> None:
        now = self._stamps()
        for path in now.keys() - self._built.keys():
            remove(self.copy / path)
        for path, entry in list(walk(self.copy)):
            if entry.is_dir(follow_symlinks=False) and not (self._saved / path).is_dir():
                remove(self.copy / path)
        for path, stamp in self._built.items():
            if now.get(path) != stamp:
                remove(self.copy / path)
                (self.copy / path).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(self._saved / path, self.copy / path, follow_symlinks=False)
        self._built = self._stamps()
        for folder in self.task["output_folders"]:
            (self.copy / folder).mkdir(parents=True, exist_ok=True)

    def write(self, files: Mapping[str, bytes]) -> None:
        for path, content in files.items():
            file = self.copy / path
            mode = file.stat().st_mode if file.exists() else 0o644
            file.parent.mkdir(parents=True, exist_ok=True)
            file.unlink(missing_ok=True)  # never write through a link
            file.write_bytes(content)
            file.chmod(mode)

    def run(
        self,
        command: str,
        *,
        folder: str = "",
        limit: float | None = None,
        variables: Mapping[str, str] | None = None,
        seed: int = 1,
    ) -> Finished:
        env = {**self._environment(seed), **(variables or {})}
        done = self._run(command, self.copy / (folder or self.project.folder), env, limit)
        return done._replace(seconds=max(done.seconds - self._overhead, done.seconds / 10))

    def run_sampled(self, command: str) -> tuple[Finished, Profile]:
        """Also see where its Python code spends the time."""
        hook = self.scratch / "hook"
        hook.mkdir()
        imports = sampling(self._environment(1), hook)["PYTHONPATH"]
        done = self.run(command, variables={"PYTHONPATH": imports, "ASV_PYTHONPATH": imports})
        micros: Counter[Stack] = Counter()
        for stack, weight in read_samples(hook).items():
            if frames := own_frames(stack, self.copy):
                micros[tuple((frame.path, frame.line) for frame in frames)] += weight
        return done, Profile(micros)

    def present(self) -> set[str]:
        return set(self._stamps())

    def written(self) -> set[str]:
        """The files that have been made or changed since the last `save` or `restore`."""
        changed = (path for path, stamp in self._stamps().items() if self._built.get(path) != stamp)
        return {path for path in changed if (self.copy / path).is_file() and not path.startswith("eat/")}

    def results(self) -> dict[str, bytes]:
        """The contents of the written files, less hidden ones, logs and what a compiler made."""
        return {
            path: (self.copy / path).read_bytes()
            for path in sorted(self.written())
            if not (is_by_product(self.copy, path) or "/." in f"/{path}" or path.endswith(".log"))
        }

    def _environment(self, seed: int) -> dict[str, str]:
        env = without_git_redirects(environment(self.task, self.project.root, self.copy, seed))
        temporary = self.scratch / "tmp"
        temporary.mkdir(exist_ok=True)
        own = {
            "TMPDIR": str(temporary),
            "PYTHONDONTWRITEBYTECODE": "1",
            "PIP_TARGET": str(self.scratch / "pip"),  # as in a run, so that no install reaches the user's
            "PYTHONPATH": f"{env['PYTHONPATH']}:{self.scratch / 'pip'}".lstrip(":"),
        }
        return {name: value for name, value in (env | own).items() if name not in _RUN_MODES}

    @cached_property
    def _guard(self) -> list[str]:
        """A command prefix that makes the user's folder and Python environment read-only, if bubblewrap works."""
        if why_unavailable():
            return []
        words = [shutil.which("bwrap") or "bwrap", "--dev-bind", "/", "/"]
        environment = (self.project.root / (self.project.bin_folder() or "bin")).parent
        for folder in (self.project.root, environment):
            words += ["--ro-bind", str(folder), str(folder)]
        return [*words, "--bind", str(self.scratch), str(self.scratch), "--"]

    @cached_property
    def _overhead(self) -> float:
        """The seconds that the guard adds, which an eval's own clock won't see."""
        if not self._guard:
            return 0
        env = {"PATH": os.environ.get("PATH", os.defpath)}
        return min(self._run("true", self.scratch, env, None).seconds for _ in range(2))

    def _run(self, command: str, folder: Path, env: Mapping[str, str], limit: float | None) -> Finished:
        argv = [*self._guard, "bash", "-o", "pipefail", "-c", command]
        started = time.perf_counter()
        with subprocess.Popen(
            argv,
            cwd=folder,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        ) as process:
            try:
                stdout, stderr = process.communicate(timeout=limit)
            except subprocess.TimeoutExpired:
                return Finished(124, time.perf_counter() - started, b"", b"It took too long.")
            finally:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
        return Finished(process.returncode, time.perf_counter() - started, stdout, stderr)

    def _stamps(self) -> Stamps:
        files = ((path, entry) for path, entry in walk(self.copy) if not entry.is_dir(follow_symlinks=False))
        about = ((path, entry.stat(follow_symlinks=False)) for path, entry in files)
        return {path: (stat.st_size, stat.st_mtime_ns) for path, stat in about}

    def _copy_linked(self, source: Path, target: Path) -> None:
        """Copy a linked path in case the command writes to it. What is too much to copy is linked."""
        self._room -= _COST_OF_A_FILE
        if source.is_dir() and self._room > 0:
            target.mkdir()
            for child in source.iterdir():
                self._copy_linked(child, target / child.name)
        elif source.is_file() and source.stat().st_size < self._room:
            self._room -= source.stat().st_size
            shutil.copy2(source, target)
        else:
            target.symlink_to(source)
