"""A node's copy of the user's repository: its commits, and what the task's set-up made in it."""

import asyncio
import fcntl
import itertools
import tempfile
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import ExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO

from agent_team.errors import EatError
from agent_team.machine.files import clean_bytes, read_utf8, remove, write_whole
from agent_team.machine.git.repo import GitError, Repo, run_git
from agent_team.machine.process.commands import Command, Processes
from agent_team.runners.remote.lfs import LfsStore
from agent_team.runners.remote.streams import receive_folder, writing_to
from agent_team.runners.remote.supply import SETUP, Briefing, Supply, stream_git
from agent_team.task.setup import KEPT
from agent_team.task.task import Task
from agent_team.units import clip

_SETUP_SECONDS = 6 * 3600
_SMALL_PACK = 2**18  # a smaller pack is unpacked, since thousands of packs would slow git down
_MAX_KNOWN = 50
_RECEIVED = "refs/eat"


class Home:
    """The set-ups of one repository on this node. Whoever uses one holds a shared lock on it."""

    def __init__(self, folder: Path, briefing: Briefing, supply: Supply, held: ExitStack) -> None:
        self._folder = folder
        self._briefing = briefing
        self._supply = supply
        self._held = held
        self._fetching = asyncio.Lock()
        self._lfs = LfsStore(folder / "lfs")
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)

    @asynccontextmanager
    async def alone(self) -> AsyncIterator[None]:
        """An exclusive lock, so that the set-up runs once even if several commands reach the node together."""
        with (self._folder / "lock").open("a+") as lock:
            while not _took(lock, fcntl.LOCK_EX):
                await asyncio.sleep(0.1)
            yield

    def new_work(self, parent: Path) -> Path:
        """A folder for one node agent's checkouts. Those that a crash left behind are removed."""
        parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        for old in parent.glob("work-*"):
            with suppress(OSError):
                if _is_unused(old):
                    remove(old)
        work = Path(tempfile.mkdtemp(prefix="work-", dir=parent))
        self._use(work)
        return work

    async def check_out(self) -> Repo:
        """Check out the task's commit: in a folder with the same set-up, or else an unused one, or a new one."""
        briefing = self._briefing
        known = sorted(self._folder.glob("setup-*"))
        new = (f for n in itertools.count(1) if not (f := self._folder / f"setup-{n}").exists())
        same = (folder for folder in known if read_utf8(folder / "version") == briefing.setup_version)
        self._slot = next(itertools.chain(same, filter(_is_unused, known), new))
        self._use(self._slot)
        if not self.is_set_up:
            remove(self._slot / "version")
        root = self._slot / "repo"
        for path, commit in {"": briefing.commit, **briefing.submodules}.items():
            repo = await asyncio.to_thread(self._open_repository, root / path)
            await self.fetch(repo, commit, path)
            await asyncio.to_thread(_switch_to, repo, commit)
        return await asyncio.to_thread(Repo.find, root)

    def _open_repository(self, root: Path) -> Repo:
        root.mkdir(parents=True, exist_ok=True)
        run_git(root, "init", "--quiet", "--template=", f"--object-format={self._briefing.object_format}")
        repo = Repo.find(root)
        self._lfs.serve(repo)
        return repo

    @property
    def is_set_up(self) -> bool:
        return read_utf8(self._slot / "version") == self._briefing.setup_version

    async def fetch(self, repo: Repo, commit: str, submodule: str = "") -> None:
        """Get a commit, unless it is here. Its ref is written last, after all of its objects and LFS files."""
        async with self._fetching:
            if await asyncio.to_thread(repo.resolve, f"{_RECEIVED}/{commit}"):
                return
            known = await asyncio.to_thread(_latest_commits, repo)
            with tempfile.TemporaryFile(dir=self._folder) as file:
                refs = await self._supply.objects(submodule, commit, known, writing_to(file))
                how = ("unpack-objects", "-q") if file.tell() < _SMALL_PACK else ("index-pack", "--stdin")
                file.seek(0)
                await asyncio.to_thread(stream_git, repo, *how, source=file)
            await self._lfs.fill(repo, commit, partial(self._supply.checked_out, submodule, commit))
            if refs.shallow:
                write_whole(repo.git_dir / "shallow", refs.shallow)
            await asyncio.to_thread(_write_refs, repo, {**refs.tags, f"{_RECEIVED}/{commit}": commit})

    async def set_up(
        self, repo: Repo, task: Task, processes: Processes, env: Mapping[str, str], log: Callable[[str], None]
    ) -> None:
        """Run the task's set-up script. It is the user's own, and so is not confined."""
        script = repo.root / task.folder / SETUP
        if self._briefing.gym_setup:
            kept = repo.git_dir / KEPT
            await receive_folder(self._supply.gym_setup, kept)
            remove(kept / "workspace")
            (kept / "workspace").symlink_to(repo.root)
            script = kept / SETUP
        if script.is_file():
            script.write_bytes(clean_bytes(script.read_bytes()))
            done = await processes.run(Command(["bash", str(script)], repo.root, env), _SETUP_SECONDS)
            log(clip(done.output, 1_000_000))
            if done.code or done.cut:
                how = f"was ended ({done.cut})" if done.cut else f"exited with code {done.code}"
                raise EatError(f"the set-up {how}:\n{clip(done.output, 2000).rstrip()}")
        if missing := missing_links(repo, task):
            raise EatError(
                f"`link` names {missing[0]}, which is not there. Linked paths don't travel: "
                f"have {task.folder}/{SETUP} make it on each node"
            )
        write_whole(self._slot / "version", self._briefing.setup_version)

    def _use(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        fcntl.flock(self._held.enter_context((folder / "lock").open("a+")), fcntl.LOCK_SH)


def missing_links(repo: Repo, task: Task) -> list[str]:
    return [link for link in task.config.link or () if not (repo.root / link).exists()]


def _switch_to(repo: Repo, commit: str) -> None:
    remove(repo.git_dir / "index.lock")
    repo.git("read-tree", "--reset", "-u", commit)
    repo.set_ref("HEAD", commit)


def _latest_commits(repo: Repo) -> list[str]:
    """Those that the harness need not send again."""
    latest = ("--sort=-committerdate", f"--count={_MAX_KNOWN}", "--format=%(objectname)", _RECEIVED)
    return [*repo.git("for-each-ref", *latest).split(), *filter(None, [repo.resolve("HEAD")])]


def _write_refs(repo: Repo, refs: Mapping[str, str]) -> None:
    lines = "".join(f"update {ref} {sha}\n" for ref, sha in refs.items())
    with suppress(GitError):  # another node agent is writing the same
        repo.git("update-ref", "--stdin", stdin=lines.encode(errors="surrogateescape"))


def _is_unused(folder: Path) -> bool:
    with (folder / "lock").open("a+") as lock:
        return _took(lock, fcntl.LOCK_EX)


def _took(lock: IO[str], how: int) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(lock, how | fcntl.LOCK_NB)
        return True
    return False
