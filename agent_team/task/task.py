"""A task as one commit holds it."""

import os
import posixpath
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from agent_team.errors import UsageError
from agent_team.home import RECORD
from agent_team.machine.files import clean_bytes, clean_text
from agent_team.machine.git.repo import SUBMODULE, SYMLINK, Entry, Repo
from agent_team.task.called import named_files
from agent_team.task.config import Config, parse_config
from agent_team.task.fingerprint import digest, scoring_fingerprint
from agent_team.task.paths import PathRules

FOLDER = "eat"
MAX_FILE_BYTES = 400_000
_EVAL_SCRIPTS = ("eval.sh", "build.sh", "env.sh", "setup.sh", "cleanup.sh")
_QUOTED_FILE = re.compile(r"""["'/]([\w-]+\.\w+)["']""")
_HOOKS = ("pre_team.sh", "snapshot.sh", "done.sh", "cleanup.sh", "setup.sh")
# A commit to these alone is no reason to measure everything again.
_PROSE = re.compile(r"\.github/|(README|CHANGELOG|CONTRIBUTING|LICENSE|CLAUDE|AGENTS)[^/]*$")
DEFAULT_LINKS = (".venv", "venv", ".work")


@dataclass(frozen=True)
class Task:
    """The goal, the eval, the settings and the path rules."""

    folder: str
    text: str
    config: Config
    rules: PathRules
    scripts: Mapping[str, bytes]
    """The folder's shell scripts by name, with clean line ends."""
    eval_command: str | None
    links: tuple[str, ...]
    called: tuple[str, ...]
    """The files outside the folder that the eval names."""
    fingerprint: str
    """Changes whenever anything that is pinned does."""
    scoring_fingerprint: str = ""
    """Changes only with what can change a score."""

    @property
    def has_build_scripts(self) -> bool:
        """Whether anything runs in a checkout before its eval."""
        return "env.sh" in self.scripts or "build.sh" in self.scripts

    def script(self, name: str) -> list[str]:
        """The command for one of the task's scripts; empty if it has none of that name."""
        if name == "eval.sh" and self.eval_command:
            return ["bash", "-c", self.eval_command]
        return ["bash", f"{self.folder}/{name}"] if name in self.scripts else []

    @property
    def heldout(self) -> str:
        return f"{self.folder}/heldout"


def task_folder(repo: Repo, name: str | None) -> str:
    """The folder that `EAT_TASK` means, relative to the repository: a path, or a name under tasks/."""
    if not name:
        return FOLDER
    for path in (repo.root / name, repo.root / "tasks" / name):
        if path.is_dir() and repo.root in path.resolve().parents:
            return path.resolve().relative_to(repo.root).as_posix()
    raise UsageError(f"EAT_TASK is {name!r}, but the repository has no such folder, nor tasks/{name}.")


def read_scripts(repo: Repo, commit: str, folder: str) -> dict[str, bytes]:
    names = [path.removeprefix(f"{folder}/") for path in repo.files(commit, f"{folder}/")]
    return {n: clean_bytes(_read(repo, commit, f"{folder}/{n}")) for n in names if n.endswith(".sh")}


def load_task(repo: Repo, commit: str, folder: str = FOLDER, eval_command: str | None = None) -> Task:
    files = repo.files(commit)
    for name in ("task.md",) if eval_command else ("task.md", "eval.sh"):
        _require(repo, files, f"{folder}/{name}")
    for private in (f"{folder}/heldout/", f"{RECORD}/"):
        if any(path.startswith(private) and not path.endswith((".gitignore", ".gitkeep")) for path in files):
            raise UsageError(
                f"{private} is committed, so every agent could read it. "
                f"Run `git rm -r --cached {private}`, add it to .gitignore and commit. The history keeps "
                "the old files, so change what is secret in them."
            )
    config = _read_config(repo, commit, files, folder)
    text = clean_text(_read(repo, commit, f"{folder}/task.md")).strip()
    if not text:
        raise UsageError(f"{folder}/task.md is empty. Write the goal and the rules there, and commit it.")
    scripts = read_scripts(repo, commit, folder)
    links = _links(repo, config, files)
    rules = PathRules([FOLDER, folder, *links], config.editable, config.protect)
    pinned = {
        path: entry for path, entry in files.items() if not rules.may_edit(path) and not _PROSE.match(path)
    }
    helpers = [path for path in files if path.startswith(f"{folder}/") and path.endswith(".py")]
    texts = [eval_command or "", *(clean_text(text) for name, text in scripts.items() if name not in _HOOKS)]
    sources = [repo.blob(files[path].sha)[:MAX_FILE_BYTES].decode(errors="replace") for path in helpers[:20]]
    outside = {path: None for path in files if not path.startswith(f"{folder}/")}
    eval_scripts = [clean_text(scripts[name]) for name in _EVAL_SCRIPTS if name in scripts]
    eval_scripts += [name for source in sources for name in _QUOTED_FILE.findall(source)]
    return Task(
        folder=folder,
        text=text,
        config=config,
        rules=rules,
        scripts=scripts,
        eval_command=eval_command,
        links=links,
        called=named_files("\n".join(texts + sources), outside),
        fingerprint=digest(
            sorted((path, entry.mode, entry.sha) for path, entry in pinned.items()), eval_command
        ),
        scoring_fingerprint=scoring_fingerprint(
            pinned, folder, config, eval_command, "\n".join([eval_command or "", *eval_scripts])
        ),
    )


def pinned_task(repo: Repo, commit: str, fingerprint: str, present: Task) -> Task | None:
    """The task that a run pinned at `commit`. None if it had another folder or command than the `present` one."""
    try:
        task = load_task(repo, commit, present.folder, present.eval_command)
    except UsageError:
        return None
    return task if task.fingerprint == fingerprint else None


def load_config(repo: Repo, commit: str, folder: str) -> Config:
    return _read_config(repo, commit, repo.files(commit, f"{folder}/"), folder)


def load_rules(repo: Repo, commit: str, folder: str) -> PathRules:
    """The path rules alone, which need nothing but the commit."""
    config = load_config(repo, commit, folder)
    return PathRules([FOLDER, folder], config.editable, config.protect)


def _require(repo: Repo, files: Mapping[str, Entry], path: str) -> None:
    if path in files:
        return
    if (repo.root / path).exists():
        folder = shlex.quote(posixpath.dirname(path))
        raise UsageError(
            f"{path} is not committed, and a run starts from the committed HEAD. "
            f'Run `git add {folder} && git commit -m "Add the EAT task" -- {folder}`.'
        )
    raise UsageError(f"This repository has no {path}. `eat init --command '...'` writes a task.")


def _read(repo: Repo, commit: str, path: str, hops: int = 0) -> bytes:
    entry = repo.files(commit, path).get(path)
    if not entry or entry.mode == SUBMODULE or hops > 8:
        raise UsageError(f"A task file links to {path}, which is not a committed file.")
    size = repo.size(entry.sha)
    if size > MAX_FILE_BYTES:
        raise UsageError(
            f"{path} has {size:,} bytes; the limit is {MAX_FILE_BYTES:,}. Move the bulk to a file beside it."
        )
    content = repo.blob(entry.sha)
    if entry.mode != SYMLINK:
        return content
    target = posixpath.normpath(posixpath.join(posixpath.dirname(path), os.fsdecode(content)))
    if target.startswith(("/", "..")):
        raise UsageError(f"{path} links out of the repository. Commit the file itself.")
    return _read(repo, commit, target, hops + 1)


def config_paths(folder: str) -> tuple[str, str]:
    """Where a task's settings may be. The first wins."""
    return f"{folder}/config.yaml", f"{folder}/config.yml"


def _read_config(repo: Repo, commit: str, files: Mapping[str, Entry], folder: str) -> Config:
    for path in config_paths(folder):
        if path in files:
            return parse_config(clean_text(_read(repo, commit, path)), path)
    return Config()


def _links(repo: Repo, config: Config, files: Mapping[str, Entry]) -> tuple[str, ...]:
    wanted = [posixpath.normpath(link) for link in config.link or ()]
    for link in wanted:
        if link.startswith(("/", "..")) or link.split("/")[0] in (".", ".git") or link == FOLDER:
            raise UsageError(f"`link` names {link}; it takes git-ignored paths inside the repository.")
    if config.link is None:
        wanted = [link for link in DEFAULT_LINKS if (repo.root / link).exists()]
    found = []
    while wanted:
        link = wanted.pop(0)
        if any(path.startswith(f"{link}/") for path in files):  # partly committed: link the rest of it
            wanted += [f"{link}/{child.name}" for child in sorted(Path(repo.root, link).iterdir())]
        elif link not in files:
            found.append(link)
    return tuple(found)
