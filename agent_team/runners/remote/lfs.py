"""A node's store of the files that a commit keeps in Git LFS."""

import asyncio
import hashlib
import io
import shlex
import sys
import tempfile
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

from agent_team.machine.git.repo import Repo, split_paths
from agent_team.runners.remote import lfs_filter
from agent_team.runners.remote.streams import Write, writing_to

_POINTER_SIZES = range(120, 200)


class LfsStore:
    """Holds each file once, by its hash, for all the commits and set-ups of one repository."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._seen: set[str] = set()
        """The blobs that need no second look: they are not pointers, or their files have been fetched."""

    def serve(self, repo: Repo) -> None:
        """Have git take this repository's LFS files from the store, also where git-lfs is installed."""
        self._folder.mkdir(exist_ok=True)
        command = shlex.join([sys.executable, "-I", "-S", lfs_filter.__file__, str(self._folder)])
        repo.git("config", "filter.lfs.process", command)

    async def fill(self, repo: Repo, commit: str, fetch: Callable[[str, Write], Awaitable[None]]) -> None:
        """Get what `commit` points to. `fetch` sends the file at a path as the launching machine checks it out."""
        small = await asyncio.to_thread(self._small_blobs, repo, commit)
        for blob, digest in (await asyncio.to_thread(_pointers, repo, list(small))).items():
            if not (self._folder / digest).exists():
                with tempfile.NamedTemporaryFile(dir=self._folder, prefix="draft-") as draft:
                    await fetch(small[blob], writing_to(draft))
                    await asyncio.to_thread(self._keep, Path(draft.name), digest)
        self._seen.update(small)

    def _keep(self, draft: Path, digest: str) -> None:
        """Store a download if it has the right hash. If not, checkouts get the pointer, as on the launching machine."""
        with draft.open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() == digest:
                with suppress(FileExistsError):
                    (self._folder / digest).hardlink_to(draft)

    def _small_blobs(self, repo: Repo, commit: str) -> dict[str, str]:
        """The new blobs of about a pointer's size, each with a path."""
        found = {}
        for line in split_paths(repo.raw("ls-tree", "-r", "-l", "-z", commit)):
            about, path = line.split("\t", 1)
            _, kind, blob, size = about.split()
            if kind == "blob" and int(size) in _POINTER_SIZES and blob not in self._seen:
                found[blob] = path
        return found


def _pointers(repo: Repo, blobs: list[str]) -> dict[str, str]:
    """Those blobs that are pointers, with the hashes of their files."""
    if not blobs:
        return {}
    output = io.BytesIO(repo.raw("cat-file", "--batch=%(objectsize)", stdin="\n".join(blobs).encode()))
    contents = {blob: output.read(int(output.readline()) + 1)[:-1] for blob in blobs}
    return {blob: digest for blob, content in contents.items() if (digest := lfs_filter.pointed_at(content))}
