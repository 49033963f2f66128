"""The user's repository, through plumbing that leaves its checkout, index and hooks alone."""

import os
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path, PurePosixPath

from agent_team.errors import EatError, UsageError
from agent_team.machine.git.objects import FOLDER, GitPipe, format_tree, parse_tree
from agent_team.machine.git.objects import SUBMODULE as SUBMODULE
from agent_team.machine.git.objects import SYMLINK as SYMLINK
from agent_team.machine.git.objects import Entry as Entry

AUTHOR_NAME = "EAT"
AUTHOR_EMAIL = "eat@localhost"
_AUTHOR = f"{AUTHOR_NAME} <{AUTHOR_EMAIL}>"
_MAX_REMEMBERED = 8192
_HEX = re.compile("[0-9a-f]+")
_NO_NAMES = frozenset({"", ".", "..", ".git"})
_SETTINGS = (
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "core.untrackedCache=false",
    "core.splitIndex=false",
    "core.sparseCheckout=false",
    "core.ignoreStat=false",
    "core.trustctime=true",
    "core.checkStat=default",
    "core.safecrlf=false",
    "core.fsync=committed",
    "submodule.recurse=false",
    "commit.gpgSign=false",
    "gc.auto=0",
    "maintenance.auto=false",
)
_REDIRECTS = frozenset(
    {"GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY", "GIT_PREFIX"}
)


class GitError(EatError):
    """A git command failed."""


@dataclass(frozen=True)
class Change:
    """How one file differs between two trees. None stands for no file."""

    path: str
    before: Entry | None
    after: Entry | None


def without_git_redirects(env: Mapping[str, str]) -> dict[str, str]:
    """Drop the variables that point git at one repository, as they do inside a hook."""
    return {name: value for name, value in env.items() if name not in _REDIRECTS}


def _start_git(
    cwd: Path, *args: str, index: Path | None = None, errors: int = subprocess.DEVNULL
) -> "subprocess.Popen[bytes]":
    env = without_git_redirects(os.environ) | {
        "GIT_AUTHOR_NAME": AUTHOR_NAME,
        "GIT_AUTHOR_EMAIL": AUTHOR_EMAIL,
        "GIT_COMMITTER_NAME": AUTHOR_NAME,
        "GIT_COMMITTER_EMAIL": AUTHOR_EMAIL,
        "GIT_NO_REPLACE_OBJECTS": "1",
        "GIT_OPTIONAL_LOCKS": "0",
        "GIT_TERMINAL_PROMPT": "0",
    }
    if index:
        env["GIT_INDEX_FILE"] = str(index)
    command = ["git", *(word for setting in _SETTINGS for word in ("-c", setting)), *args]
    try:
        # In its own session, git finishes its write even when Ctrl-C reaches the terminal's group.
        return subprocess.Popen(
            command,
            cwd=cwd,
            env=env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            start_new_session=True,
        )
    except FileNotFoundError as error:
        missing = "git is not installed" if error.filename == "git" else f"{cwd} does not exist"
        raise EatError(f"{missing}.") from None


def run_git(cwd: Path, *args: str, stdin: bytes = b"", index: Path | None = None) -> bytes:
    with _start_git(cwd, *args, index=index, errors=subprocess.PIPE) as process:
        output, complaint = process.communicate(stdin)
    if process.returncode:
        verb = next(arg for arg in args if not arg.startswith("-"))
        raise GitError(f"git {verb} failed: {complaint.decode(errors='replace').strip()}")
    return output


def split_paths(output: bytes) -> list[str]:
    return [os.fsdecode(path) for path in output.split(b"\0") if path]


@dataclass(frozen=True)
class Repo:
    """A git repository. Objects are read through processes that stay, as starting git takes most of a call."""

    root: Path
    git_dir: Path

    @classmethod
    def find(cls, start: Path) -> "Repo":
        try:
            found = run_git(start, "rev-parse", "--show-toplevel", "--absolute-git-dir")
        except GitError as error:
            raise UsageError(
                f"{start} is not in a git repository that EAT can use ({error}). "
                "Go to the task's repository, or make one with `eat init`."
            ) from None
        root, git_dir = os.fsdecode(found).splitlines()
        return cls(Path(root), Path(git_dir))

    def raw(self, *args: str, stdin: bytes = b"", index: Path | None = None) -> bytes:
        return run_git(self.root, f"--git-dir={self.git_dir}", *args, stdin=stdin, index=index)

    def git(self, *args: str, stdin: bytes = b"", index: Path | None = None) -> str:
        return os.fsdecode(self.raw(*args, stdin=stdin, index=index)).rstrip("\n")

    @cached_property
    def common_dir(self) -> Path:
        return (self.root / self.git("rev-parse", "--git-common-dir")).resolve()

    @cached_property
    def is_sha256(self) -> bool:
        return self.git("rev-parse", "--show-object-format") == "sha256"

    @cached_property
    def tags(self) -> bytes:
        """As lines of packed-refs, and as they were when first asked for."""
        return self.raw("for-each-ref", "--format=%(objectname) %(refname)", "refs/tags")

    @cached_property
    def _pipes(self) -> dict[str, GitPipe]:
        start = partial(_start_git, self.root, f"--git-dir={self.git_dir}")
        return {
            "read": GitPipe(partial(start, "cat-file", "--batch")),
            "describe": GitPipe(partial(start, "cat-file", "--batch-check")),
            "tree": GitPipe(partial(start, "mktree", "-z", "--batch", "--missing")),
            "commit": GitPipe(partial(start, "hash-object", "-w", "-t", "commit", "--stdin-paths")),
        }

    def close(self) -> None:
        """End the processes that stay. They start again when they are needed."""
        for pipe in self._pipes.values():
            pipe.close()

    def _describe(self, name: str) -> tuple[str, int] | None:
        """An object's id and size."""
        if not name or not name.isprintable():
            return None
        words, _ = self._pipes["describe"].ask(os.fsencode(name) + b"\n")
        return (words[0], int(words[-1])) if words and words[-1].isdigit() else None

    def resolve(self, name: str) -> str | None:
        described = self._describe(name)
        return described[0] if described else None

    def _required(self, name: str) -> str:
        """As `resolve`, but for an unknown name git says what is wrong."""
        return self.resolve(name) or self.git("rev-parse", "--verify", name)

    def size(self, sha: str) -> int:
        described = self._describe(sha)
        return described[1] if described else 0

    def blob(self, name: str) -> bytes:
        """The content of an object, given by its id or as `COMMIT:PATH`."""
        if name.isprintable():
            words, content = self._pipes["read"].ask(os.fsencode(name) + b"\n", with_content=True)
            if words and words[-1].isdigit():
                return content
        return self.raw("cat-file", "blob", name)  # which says what is wrong

    def known_commits(self, commits: Collection[str]) -> set[str]:
        """Those that are here. A partial clone does not try to download the others."""
        flags = ("--no-walk", "--ignore-missing", "--missing=allow-any", "--stdin")
        return set(self.git("rev-list", *flags, stdin="\n".join(commits).encode()).split())

    def head(self) -> str:
        if commit := self.resolve("HEAD^{commit}"):
            return commit
        raise UsageError("This repository has no commit yet. Commit the program and eat/ first.")

    def tree(self, commit: str) -> str:
        """Git is asked only once about an id, so an event loop may ask about the commits of its run."""
        if known := self._trees.get(commit):
            return known
        tree = self._required(f"{commit}^{{tree}}")
        if len(commit) == len(tree) and _HEX.fullmatch(commit):
            self._trees[commit] = tree
        return tree

    @cached_property
    def _trees(self) -> dict[str, str]:
        return {}

    @cached_property
    def _folders(self) -> dict[str, dict[str, Entry]]:
        """The trees that were read lately. What an id names never changes."""
        return {}

    def entries(self, folder: Entry | None) -> Mapping[str, Entry]:
        """What a folder holds; nothing for anything else."""
        if not folder or folder.mode != FOLDER:
            return {}
        if (entries := self._folders.get(folder.sha)) is None:
            if len(self._folders) > _MAX_REMEMBERED:
                self._folders.clear()
            entries = self._folders[folder.sha] = parse_tree(self.blob(folder.sha), len(folder.sha) // 2)
        return entries

    def files(self, commit: str, *under: str) -> dict[str, Entry]:
        """Every file of a commit, or those at and below the given paths."""
        found = {}
        top = Entry(FOLDER, self.tree(commit))
        starts = ["/".join(PurePosixPath(path).parts) for path in under]
        waiting = [(path, self._entry_at(top, path)) for path in starts] or [("", top)]
        while waiting:
            path, entry = waiting.pop()
            prefix = f"{path}/" if path else ""
            if entry and entry.mode != FOLDER:
                found[path] = entry
            for name, inner in self.entries(entry).items():
                if inner.mode == FOLDER:
                    waiting.append((prefix + name, inner))
                else:
                    found[prefix + name] = inner
        return dict(sorted(found.items()))

    def _entry_at(self, top: Entry, path: str) -> Entry | None:
        entry: Entry | None = top
        for name in filter(None, path.split("/")):
            entry = self.entries(entry).get(name)
        return entry

    def changes(self, old: str, new: str) -> list[Change]:
        """What differs between two commits or trees. A rename is a deletion and an addition."""
        found = []
        waiting: list[tuple[str, Entry | None, Entry | None]] = [
            ("", Entry(FOLDER, self.tree(old)), Entry(FOLDER, self.tree(new)))
        ]
        while waiting:
            prefix, old_folder, new_folder = waiting.pop()
            old_entries = self.entries(old_folder)
            new_entries = self.entries(new_folder)
            for name in old_entries.keys() | new_entries.keys():
                before = old_entries.get(name)
                after = new_entries.get(name)
                if before == after:
                    continue
                if _is_folder(before) or _is_folder(after):
                    waiting.append((f"{prefix}{name}/", before, after))
                    before = None if _is_folder(before) else before
                    after = None if _is_folder(after) else after
                if before or after:
                    found.append(Change(prefix + name, before, after))
        return sorted(found, key=lambda change: change.path)

    @contextmanager
    def scratch_index(self, copy_of: Path | None = None) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix="eat-index-") as folder:
            index = Path(folder, "index")
            if copy_of:
                shutil.copy2(copy_of, index)  # git reads the index's own mtime to spot racy edits
            yield index

    def overlay(self, commit: str, entries: Mapping[str, Entry | None]) -> str:
        """The tree of `commit` with these paths replaced; None removes one."""
        if not entries:
            return self.tree(commit)
        valid = {path: e for path, e in entries.items() if _NO_NAMES.isdisjoint(path.lower().split("/"))}
        folder = self._overlaid(Entry(FOLDER, self.tree(commit)), valid)
        return folder.sha if folder else self.git("mktree")

    def _overlaid(self, folder: Entry | None, edits: Mapping[str, Entry | None]) -> Entry | None:
        """None if the folder ends up empty."""
        entries = dict(self.entries(folder))
        deeper: dict[str, dict[str, Entry | None]] = {}
        for path, entry in edits.items():
            name, slash, rest = path.partition("/")
            if slash:
                deeper.setdefault(name, {})[rest] = entry
            elif entry:
                entries[name] = entry
            elif name in entries and not _is_folder(entries[name]):
                del entries[name]
        for name, inner_edits in deeper.items():
            if inner := self._overlaid(entries.get(name), inner_edits):
                entries[name] = inner
            elif _is_folder(entries.get(name)):
                del entries[name]
        if not entries:
            return None
        request = format_tree(entries)
        words, _ = self._pipes["tree"].ask(request)
        # Run alone, the command says what is wrong.
        return Entry(FOLDER, words[0] if words else self.git("mktree", "-z", "--missing", stdin=request[:-1]))

    def store(self, content: bytes, kind: str = "blob") -> str:
        return self.git("hash-object", "-w", "-t", kind, "--stdin", stdin=content)

    def commit(self, tree: str, message: str, *parents: str, author: str = _AUTHOR) -> str:
        """`author` is written as `Name <email>`, and is the committer too."""
        signature = f"{author} {int(time.time())} {time.strftime('%z')}"
        parent_ids = dict.fromkeys(self._required(f"{parent}^{{commit}}") for parent in parents)
        lines = [f"tree {self.tree(tree)}", *(f"parent {parent}" for parent in parent_ids)]
        lines += [f"author {signature}", f"committer {signature}", "", message.replace("\0", "")]
        content = "\n".join(lines).encode(errors="replace")
        with tempfile.NamedTemporaryFile(prefix="eat-commit-") as file:
            file.write(content)
            file.flush()
            words, _ = self._pipes["commit"].ask(os.fsencode(file.name) + b"\n")
        return words[0] if words else self.store(content, "commit")  # which says what is wrong

    def set_ref(self, ref: str, commit: str) -> None:
        self.git("update-ref", "--no-deref", ref, commit)

    def checked_out(self, ref: str) -> bool:
        return f"branch {ref}" in self.git("worktree", "list", "--porcelain").splitlines()

    def uncommitted(self, *under: str) -> list[str]:
        """Paths that are edited, staged or untracked in the user's checkout."""
        status = self.raw("status", "--porcelain", "-z", "--no-renames", "--", *under)
        return [line[3:] for line in split_paths(status)]


def _is_folder(entry: Entry | None) -> bool:
    return entry is not None and entry.mode == FOLDER
