"""What a node agent is told, and what it may fetch from the harness."""

import asyncio
import hashlib
import os
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO

from agent_team.errors import EatError
from agent_team.machine.archive import pack
from agent_team.machine.files import clean_bytes, read_utf8, walk
from agent_team.machine.git.repo import SUBMODULE, GitError, Repo, without_git_redirects
from agent_team.runners.remote.streams import Read, Write, as_callbacks, pump, send_made
from agent_team.task.called import named_files
from agent_team.task.setup import setup_folder
from agent_team.workspace.workspace import Workspace

SETUP = "setup.sh"
# Commands such as `pip install .` read these files, although the set-up script does not name them.
_MANIFESTS = frozenset(
    {"pyproject.toml", "setup.py", "setup.cfg", "uv.lock", "poetry.lock", "environment.yml"}
    | {"package.json", "package-lock.json", "Cargo.lock", "go.sum"}
)


@dataclass(frozen=True)
class Briefing:
    """What a node needs to know to set the task up."""

    origin: str
    """A hash of the launching machine's name and the task's path there."""
    commit: str
    folder: str
    eval_command: str | None
    links: tuple[str, ...]
    submodules: Mapping[str, str]
    """The commit of each, outer ones first."""
    object_format: str
    setup_version: str
    gym_setup: bool
    gpu_type: str | None
    shared_by: str
    """Nodes with the same value and the same home folder share one set-up. Empty if each makes its own."""
    variables: Mapping[str, str]
    private: tuple[Path, ...]
    """Folders of the launching machine, which a shared file system would show on the node."""


@dataclass(frozen=True)
class Refs:
    """What a node needs beside a pack: the tags, and the list of commits at which a shallow clone ends."""

    tags: Mapping[str, str]
    shallow: str


def brief(workspace: Workspace, commit: str, gpu_type: str | None, shared_by: str) -> Briefing:
    repo = workspace.repo
    task = workspace.task
    gym = None if SETUP in task.scripts else setup_folder(repo)
    beside = {path: Path(e.path).read_bytes() for path, e in walk(gym) if e.is_file()} if gym else {}
    script = task.scripts.get(SETUP) or beside.get(SETUP, b"")
    files = repo.files(commit)
    read = {
        *named_files(clean_bytes(script).decode(errors="replace"), files),
        *_MANIFESTS.intersection(files),
    }
    version = (
        script,
        sorted(beside.items()),
        sorted((path, files[path].sha) for path in read),
        task.config.link,
    )
    return Briefing(
        origin=_digest((os.uname().nodename, repo.root, task.folder)),
        commit=commit,
        folder=task.folder,
        eval_command=task.eval_command,
        links=task.links,
        submodules=dict(_submodules(repo, commit, "")),
        object_format=repo.git("rev-parse", "--show-object-format"),
        setup_version=_digest(version),
        gym_setup=bool(gym),
        gpu_type=gpu_type,
        shared_by=shared_by and _digest((shared_by, gpu_type)),
        variables={name: workspace.env[name] for name in task.config.eval_env if name in workspace.env},
        private=(
            repo.root,
            (repo.root / task.heldout).resolve(),
            workspace.places.state,
            workspace.places.sockets,
        ),
    )


def _digest(what: object) -> str:
    return hashlib.sha256(ascii(what).encode()).hexdigest()[:12]


def _submodules(repo: Repo, commit: str, prefix: str) -> Iterator[tuple[str, str]]:
    for path, entry in repo.files(commit).items():
        if entry.mode == SUBMODULE and (repo.root / path / ".git").exists():
            yield prefix + path, entry.sha
            yield from _submodules(Repo.find(repo.root / path), entry.sha, f"{prefix}{path}/")


class Supply:
    """The service that the harness offers to node agents."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._work = workspace.places.work
        self.gateway_port = 0

    async def objects(self, submodule: str, commit: str, known: Sequence[str], write: Write) -> Refs:
        """Send a pack with `commit` and its history, less what the `known` commits reach."""
        repo = self._repo(submodule)
        tags = await send_made(partial(_pack, repo, commit, known), write, self._work)
        return Refs(tags, read_utf8(repo.common_dir / "shallow"))

    async def checked_out(self, submodule: str, commit: str, path: str, write: Write) -> None:
        """Send one file as a checkout here has it. The user's own git-lfs finds it, or downloads it."""
        repo = self._repo(submodule)
        words = ("cat-file", "--filters", f"{commit}:{path}")
        try:
            await send_made(lambda file: stream_git(repo, *words, into=file), write, self._work)
        except GitError as error:
            raise EatError(f"the LFS file {path} cannot be sent; try `git lfs pull` ({error})") from None

    async def heldout(self, write: Write) -> None:
        await self._send_folder(self._workspace.repo.root / self._workspace.task.heldout, write)

    async def gym_setup(self, write: Write) -> None:
        if folder := setup_folder(self._workspace.repo):
            await self._send_folder(folder, write)

    async def gateway(self, read: Read, write: Write) -> None:
        """Carry one connection from an eval on the node to the gateway."""
        reader, writer = await asyncio.open_connection("127.0.0.1", self.gateway_port)
        read_reply, write_request = as_callbacks(reader, writer)
        sending = asyncio.create_task(pump(read, write_request))
        sending.add_done_callback(lambda _: writer.close())
        try:
            await pump(read_reply, write)
        finally:
            sending.cancel()
            await asyncio.gather(sending, return_exceptions=True)

    def _repo(self, submodule: str) -> Repo:
        repo = self._workspace.repo
        if not (repo.root / submodule).resolve().is_relative_to(repo.root.resolve()):
            raise EatError(f"{submodule} is no submodule of the repository")
        return Repo.find(repo.root / submodule) if submodule else repo

    async def _send_folder(self, folder: Path, write: Write) -> None:
        names = [entry.name for entry in folder.iterdir()]
        await send_made(partial(pack, folder, names, whole=True), write, self._work)


def _pack(repo: Repo, commit: str, known: Sequence[str], into: IO[bytes]) -> dict[str, str]:
    """Returns the tags in the commit's history, which builds may derive their version from."""
    listed = repo.git("for-each-ref", f"--merged={commit}", "--format=%(refname) %(objectname)", "refs/tags")
    tags = dict(line.split() for line in listed.splitlines())
    checked = repo.git("cat-file", "--batch-check=%(objectname)", stdin="\n".join(known).encode())
    shared = [f"^{line}" for line in checked.splitlines() if " " not in line]
    wanted = "\n".join([commit, *tags.values(), *shared, ""]).encode()
    with tempfile.TemporaryFile() as listing:
        listing.write(wanted)
        listing.seek(0)
        stream_git(repo, "pack-objects", "--revs", "--quiet", "--stdout", source=listing, into=into)
    return tags


def stream_git(
    repo: Repo,
    *args: str,
    source: IO[bytes] | int = subprocess.DEVNULL,
    into: IO[bytes] | int = subprocess.DEVNULL,
) -> None:
    """Run git with files as its input and output, since packs and LFS files may not fit in memory."""
    env = without_git_redirects(os.environ) | {"GIT_NO_REPLACE_OBJECTS": "1", "GIT_TERMINAL_PROMPT": "0"}
    command = ["git", f"--git-dir={repo.git_dir}", *args]
    done = subprocess.run(
        command,
        cwd=repo.root,
        env=env,
        stdin=source,
        stdout=into,
        stderr=subprocess.PIPE,
        start_new_session=True,
    )
    if done.returncode:
        raise GitError(f"git {args[0]} failed: {done.stderr.decode(errors='replace').strip()}")
