"""A reusable worktree with a private clone of its own, outside the user's checkout.

The harness reads and resets it through the user's git folder and an index that only the harness
writes. So nothing in the private clone (config, hooks, `skip-worktree` bits) is ever trusted or run.
"""

import hashlib
import os
import shutil
import stat
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from agent_team.errors import EatError
from agent_team.machine.files import MAX_DEPTH, entries_of, read_utf8, remove
from agent_team.machine.git.objects import FOLDER
from agent_team.machine.git.repo import (
    AUTHOR_EMAIL,
    AUTHOR_NAME,
    SUBMODULE,
    Entry,
    GitError,
    Repo,
    run_git,
    split_paths,
)
from agent_team.machine.links import link_folder

SCRATCH_FOLDERS = ("tmp", "cache", "home", "pip", "agent")
_MODIFIED = "C"  # the tags of `git ls-files -t`
_UNTRACKED = "?"


class Checkout:
    """A worktree in a slot of the work folder, with the scratch folders of the processes that run in it."""

    def __init__(self, repo: Repo, slot: Path, links: Sequence[str] = (), root: Path | None = None) -> None:
        self.repo = repo
        self.slot = slot
        self.root = root or slot / "tree"
        self.scratch = slot / "scratch"
        self.shims = slot / "shims"
        """Files that the harness lays out for the checkout's processes to read."""
        self.prepared_at: str | None = None
        """The commit at which it has been lying clean and unused, if it has."""
        self._links = links
        self._index = slot / f"index-{hashlib.sha1(os.fsencode(self.root)).hexdigest()[:10]}"

    def prepare(self, commit: str) -> None:
        """Do the slow part of the next reset now. Until that reset, nothing may run here or be able to write here."""
        if not self._may_have_submodules:
            self.reset(commit)
            self.prepared_at = commit

    def reset(self, commit: str, branches: Mapping[str, str] | None = None) -> None:
        """Make this exactly `commit`, with empty caches and a new private clone."""
        prepared_at = self.prepared_at
        self.prepared_at = None
        if prepared_at and self.exists() and not self._may_have_submodules:
            if commit != prepared_at:
                self._git("read-tree", "--reset", "-u", commit)
            self._point_clone_at(commit, branches or {})
        else:
            remove(self.scratch)
            remove(self.shims)
            for folder in (self.shims, *(self.scratch / name for name in SCRATCH_FOLDERS)):
                folder.mkdir(parents=True)
            self._check_out(commit, branches or {})
        for link in self._links:
            (self.root / link).parent.mkdir(parents=True, exist_ok=True)
            remove(self.root / link)
            link_folder(self.repo.root / link, self.root / link)

    def reattach(self) -> None:
        """Point the private clone and the links at the user's repository again, which may have been renamed."""
        alternates = self.root / ".git/objects/info/alternates"
        if self._is_plain_folder(alternates.parent):
            remove(alternates)
            alternates.write_bytes(os.fsencode(self.repo.common_dir / "objects") + b"\n")
        for link in self._links:
            if self._is_plain_folder((self.root / link).parent):
                remove(self.root / link)
                link_folder(self.repo.root / link, self.root / link)
        for inner, _ in self._submodules().values():
            if self._is_plain_folder(inner.root):
                inner.reattach()

    def _is_plain_folder(self, folder: Path) -> bool:
        """Whether it is there, and not behind a link that an agent has put in the worktree."""
        return folder.is_dir() and folder.resolve() == self.root.resolve() / folder.relative_to(self.root)

    def exists(self) -> bool:
        return self._index.exists() and self.root.is_dir() and not self.root.is_symlink()

    def changed(self, excludes: Sequence[str], *, ignored_too: bool = False) -> list[str]:
        """Paths that differ from the commit checked out, less new files that are ignored or excluded."""
        patterns = [f"--exclude={pattern}" for pattern in (*excludes, *self._link_patterns())]
        if not ignored_too:
            patterns.append("--exclude-standard")
        found = set()
        for line in split_paths(
            self._git("ls-files", "-z", "-t", "--modified", "--others", "--stage", *patterns)
        ):
            tag, rest = line.split(" ", 1)
            if tag == _MODIFIED:
                about, path = rest.split("\t", 1)
                if not _is_blob(self.root / path, *about.split()[:2]):
                    found.add(path)
            elif tag == _UNTRACKED:
                found.update(
                    self._files_of_inner_repository(rest, excludes) if rest.endswith("/") else [rest]
                )
        submodules = self._submodules()
        for path, (inner, _) in submodules.items():
            if inner.exists():
                found |= {f"{path}/{name}" for name in inner.changed(excludes)}
        return sorted(found)

    def _files_of_inner_repository(self, folder: str, excludes: Sequence[str]) -> list[str]:
        """In a repository that an agent made in a subfolder, the files count as plain files."""
        inner = Checkout(self.repo, self.slot, root=self.root / folder)
        if len(inner.root.parts) - len(self.slot.parts) > MAX_DEPTH:  # as after a copy into itself
            return []
        return [folder + name for name in inner.changed(excludes)]

    def is_copy(self, folder: str) -> bool:
        """Whether a subfolder is a worktree, or a clone or a copy of this checkout."""
        git_dir = self.root / folder / ".git"
        with suppress(OSError):
            return git_dir.is_file() or (git_dir / "objects/info/alternates").exists()
        return False

    def restore(self, paths: Sequence[str]) -> bool:
        """Write these files again as they are committed. False if git can't."""
        with suppress(GitError):
            self._git("checkout-index", "--force", "-z", "--stdin", stdin=b"\0".join(map(os.fsencode, paths)))
            return True
        return False

    def snapshot(self, paths: Sequence[str]) -> str:
        """The tree checked out, with these paths as they now are on disk. Submodules stay as they were."""
        inside = tuple(f"{path}/" for path in self.submodule_paths())
        paths = [path for path in paths if not f"{path}/".startswith(inside)]
        present = {path for path in paths if self._is_file(path)}
        with self.repo.scratch_index(self._index) as index:
            for flags, chosen in (
                (("--force-remove",), set(paths) - present),
                (("--add", "--replace", "--remove"), present),
            ):
                if chosen:
                    names = b"".join(os.fsencode(path) + b"\0" for path in sorted(chosen))
                    self._git("update-index", *flags, "-z", "--stdin", stdin=names, index=index)
            return self._git("write-tree", index=index).decode().strip()

    def own_refs(self) -> dict[str, str]:
        """The branches and the stash of the private clone, if the agent has stored anything in it."""
        git_dir = self.root / ".git"
        if git_dir.is_symlink() or not any(git_dir.glob("objects/[0-9a-fp]*/*")):
            return {}
        self._write_config()
        listing = self.repo.git("ls-remote", str(git_dir), "refs/heads/*", "refs/stash")
        return {ref: commit for commit, ref in (line.split("\t") for line in listing.split("\n") if line)}

    def submodule_paths(self) -> list[str]:
        return list(self._gitlinks()) if self._may_have_submodules else []

    def object_folders(self) -> list[Path]:
        """Where the private clones' history lies; a sandbox must show these."""
        objects = self.repo.common_dir / "objects"
        borrowed = [
            (objects / line).resolve() for line in read_utf8(objects / "info/alternates").splitlines()
        ]
        nested = [folder for inner, _ in self._submodules().values() for folder in inner.object_folders()]
        return [objects, *borrowed, *nested]

    def _git(self, *args: str, stdin: bytes = b"", index: Path | None = None) -> bytes:
        places = (f"--git-dir={self.repo.git_dir}", f"--work-tree={self.root}")
        return run_git(self.root, *places, *args, stdin=stdin, index=index or self._index)

    def _check_out(self, commit: str, branches: Mapping[str, str]) -> None:
        if not self.exists():
            remove(self.root)
            self._index.unlink(missing_ok=True)
        self.root.mkdir(parents=True, exist_ok=True)
        self._index.with_suffix(".lock").unlink(missing_ok=True)
        self._remove_all_but(commit)
        self._git("read-tree", "--reset", "-u", commit)
        self._make_clone(commit, branches)
        for path, (inner, pinned) in self._submodules().items():
            if not inner.repo.resolve(f"{pinned}^{{commit}}"):
                raise EatError(f"Submodule {path} lacks commit {pinned[:10]}. Run `git submodule update`.")
            inner._check_out(pinned, {})

    def _remove_all_but(self, commit: str) -> None:
        """`git clean` would leave a `.git` in a subfolder, and ignores files that it can't stage."""
        submodules = self._submodules()
        waiting = [("", Entry(FOLDER, self.repo.tree(commit)))]
        while waiting:
            prefix, folder = waiting.pop()
            committed = self.repo.entries(folder)
            for entry in entries_of(f"{self.root}/{prefix}"):
                wanted = committed.get(entry.name)
                if not entry.is_dir(follow_symlinks=False):
                    if not wanted or wanted.mode == FOLDER:
                        remove(Path(entry.path))
                elif wanted and wanted.mode == FOLDER:
                    waiting.append((f"{prefix}{entry.name}/", wanted))
                elif prefix + entry.name not in submodules:
                    remove(Path(entry.path))

    def _make_clone(self, commit: str, branches: Mapping[str, str]) -> None:
        git_dir = self.root / ".git"
        for folder in ("objects/info", "refs/heads", "info"):
            (git_dir / folder).mkdir(parents=True)
        common = self.repo.common_dir
        excludes = "\n".join([read_utf8(common / "info/exclude"), *self._link_patterns(), ""])
        (git_dir / "HEAD").write_bytes(b"ref: refs/heads/work\n")
        (git_dir / "objects/info/alternates").write_bytes(os.fsencode(common / "objects") + b"\n")
        (git_dir / "info/exclude").write_bytes(os.fsencode(excludes))
        if (common / "shallow").exists():
            shutil.copyfile(common / "shallow", git_dir / "shallow")
        self._write_config()
        self._point_clone_at(commit, branches)

    def _point_clone_at(self, commit: str, branches: Mapping[str, str]) -> None:
        git_dir = self.root / ".git"
        heads = "".join(f"{sha} refs/heads/{name}\n" for name, sha in {"work": commit, **branches}.items())
        for name in ("packed-refs", "index"):  # ext4 forces a file to disk that is written over
            (git_dir / name).unlink(missing_ok=True)
        # Tags come along for builds that derive their version from `git describe`.
        (git_dir / "packed-refs").write_bytes(heads.encode() + self.repo.tags)
        shutil.copy2(self._index, git_dir / "index")

    def _write_config(self) -> None:
        config = self.root / ".git/config"
        remove(config)
        config.write_text(self.clone_config())

    def clone_config(self) -> str:
        sha256 = self.repo.is_sha256
        return (
            f"[core]\nrepositoryformatversion = {int(sha256)}\nhooksPath = /dev/null\n"
            f"[user]\nname = {AUTHOR_NAME}\nemail = {AUTHOR_EMAIL}\n"
            "[commit]\ngpgSign = false\n[gc]\nauto = 0\n"
            + ("[extensions]\nobjectFormat = sha256\n" if sha256 else "")
        )

    @property
    def _may_have_submodules(self) -> bool:
        return (self.repo.root / ".gitmodules").exists()

    def _gitlinks(self) -> dict[str, str]:
        if not self._index.exists():
            return {}
        lines = self._git("ls-files", "-z", "--stage").split(b"\0")
        links = (os.fsdecode(line).split("\t", 1) for line in lines if line.startswith(SUBMODULE.encode()))
        return {path: about.split()[1] for about, path in links}

    def _submodules(self) -> dict[str, tuple["Checkout", str]]:
        """The submodules that the user has checked out, each with its pinned commit."""
        if not self._may_have_submodules:
            return {}
        return {
            path: (Checkout(Repo.find(self.repo.root / path), self.slot, root=self.root / path), pinned)
            for path, pinned in self._gitlinks().items()
            if (self.repo.root / path / ".git").exists()
        }

    def _link_patterns(self) -> list[str]:
        # No trailing slash: `.venv/` would not match a symlink.
        return [literal_pattern(link) for link in self._links]

    def _is_file(self, path: str) -> bool:
        """Whether git can stage `path`: a readable file or a link, and not behind a link."""
        full = self.root / path
        if any((self.root / up).is_symlink() for up in PurePosixPath(path).parents[:-1]):
            return False
        return full.is_symlink() or (full.is_file() and os.access(full, os.R_OK))


def literal_pattern(path: str) -> str:
    """A gitignore pattern for exactly this path."""
    return "/" + "".join(f"\\{char}" if char in "\\*?[] !#" else char for char in path)


def _is_blob(file: Path, mode: str, sha: str) -> bool:
    """Git calls an untouched file modified if it was committed before a `text` attribute applied to it."""
    with suppress(OSError):
        about = file.lstat()
        if (
            stat.S_ISREG(about.st_mode)
            and about.st_size < 2**24
            and mode == ("100755" if about.st_mode & 0o100 else "100644")
        ):
            data = b"blob %d\0%s" % (about.st_size, file.read_bytes())
            return hashlib.new("sha1" if len(sha) == 40 else "sha256", data).hexdigest() == sha
    return False
