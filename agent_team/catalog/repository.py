"""Making a task's folder into a git repository at its start state, and running its set-up there."""

import codecs
import filecmp
import os
import posixpath
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from agent_team.catalog.games import Game, game_of
from agent_team.catalog.manifest import MANIFEST, read_manifest
from agent_team.catalog.protect import with_protected
from agent_team.catalog.sources import DATASET
from agent_team.errors import EatError, UsageError
from agent_team.home import RECORD
from agent_team.machine.files import append, clean_bytes, read_text, remove
from agent_team.machine.git.repo import Repo, run_git, split_paths, without_git_redirects
from agent_team.scaffold.project import within
from agent_team.task.config import parse_config
from agent_team.task.paths import is_cache
from agent_team.task.setup import KEPT, SETUP_SCRIPT, setup_folder
from agent_team.task.task import DEFAULT_LINKS, FOLDER, config_paths, load_task
from agent_team.units import some

WORKSPACE = "environment/workspace"
_HELDOUT = f"{FOLDER}/heldout"
# A task's own history may hold its solution, and a virtual environment can't be moved.
_LEFT_OUT = frozenset({".git", ".venv", "__pycache__", ".DS_Store"})
_PRIVATE = re.compile(rf"(^|/)\.env(\.[^/]*)?$|^{FOLDER}/env\.sh$")  # git-ignored, these may hold secrets
# The user's own git settings must not decide what the start state is.
_AS_IS = ("-c", "core.excludesFile=/dev/null", "-c", "core.autocrlf=false")

_WITH_VARIABLES = 'eat_setup=$2; if [ -f "$1" ]; then set -a; source "$1"; set +a; fi; exec bash "$eat_setup"'


def require_empty(target: Path) -> None:
    if target.is_dir():
        if any(target.iterdir()):
            raise UsageError(f"{target} is not empty. Name a new or empty folder.")
    elif os.path.lexists(target):
        raise UsageError(f"{target} is not a folder. Name a new or empty folder.")


def make_repository(source: Path, target: Path, *, settings: str = "") -> list[str]:
    """Install the task in `source`, whole or not at all, and return warnings. `settings` join its config."""
    require_empty(target)
    if not (source / WORKSPACE / FOLDER / "eval.sh").is_file():
        raise UsageError(f"{source} has no {WORKSPACE}/{FOLDER}/eval.sh, so EAT could not score it.")
    if target.resolve().is_relative_to(source.resolve()):
        raise UsageError(f"{target} lies inside the task's own folder. Name a folder elsewhere.")
    new = [path for path in (target, *target.parents) if not path.exists()]
    target.mkdir(parents=True, exist_ok=True)
    try:
        return _fill(source, target, settings)
    except BaseException:
        for path in list(target.iterdir()):
            remove(path)
        for path in new:
            if path.name != ".." and not any(path.iterdir()):
                path.rmdir()
        raise


def _fill(source: Path, target: Path, settings: str) -> list[str]:
    _copy(source / WORKSPACE, target, skip=RECORD)
    _copy(source / "tests/heldout", target / _HELDOUT)
    if not (goal := target / FOLDER / "task.md").exists():
        if not (instruction := read_text(source / "instruction.md")).strip():
            raise UsageError(f"{source} has no goal: neither instruction.md nor {WORKSPACE}/eat/task.md.")
        goal.write_text(instruction, encoding="utf-8")
    game = _unconfigured_game(source, target)
    if game:
        settings += game.settings()
    warnings = [*_add_notices(source, target), *_configure(source, target, settings)]

    run_git(target, "init", "--quiet", "--template=")
    run_git(target, "symbolic-ref", "HEAD", "refs/heads/main")
    append(target / ".git/info/exclude", f"/.venv\n/.work\n/{_HELDOUT}\n")
    if game:
        warnings += _share_folders(game, target)
    _copy(source / "environment", target / ".git" / KEPT, skip="workspace")
    run_git(target, *_AS_IS, "add", "--all")
    warnings += _add_ignored(target)
    run_git(target, "commit", "--quiet", "-m", f"Add the task {source.resolve().name} at its start state")
    repo = Repo.find(target)
    if not setup_folder(repo):  # with a set-up, the paths under `link` may not exist yet
        load_task(repo, repo.head())
    return warnings


def _unconfigured_game(source: Path, target: Path) -> Game | None:
    if read_text(target / _config_name(target)) or not (source / MANIFEST).is_file():
        return None
    return game_of(read_manifest(source / MANIFEST))


def _share_folders(game: Game, target: Path) -> list[str]:
    """Keep the game's linked folders out of git, and return warnings."""
    for folder in game.links:
        append(target / ".git/info/exclude", f"/{folder}\n")
    for folder in game.state:
        (target / folder).mkdir(parents=True, exist_ok=True)
    return [game.warning] if game.warning else []


def _add_ignored(target: Path) -> Iterator[str]:
    """Stage the files that the workspace's .gitignore names, since agents and evals get only the commit."""
    name = _config_name(target)
    links = parse_config(read_text(target / name), name).link
    apart = [_HELDOUT, *map(posixpath.normpath, DEFAULT_LINKS if links is None else links)]
    ignored = [
        path for path in split_paths(run_git(target, "ls-files", "--others", "-z")) if not within(path, apart)
    ]
    local = [path for path in ignored if is_cache(path) or _PRIVATE.search(path)]
    if added := sorted(set(ignored) - set(local)):
        paths = b"".join(os.fsencode(path) + b"\0" for path in added)
        run_git(target, *_AS_IS, "update-index", "--add", "-z", "--stdin", stdin=paths)
        yield f"The workspace git-ignores {some(added)}. They are committed, or no checkout would have them."
    if local:
        yield (
            f"The workspace git-ignores {some(local)}, so no checkout has them. If the task needs them, "
            f"name them under `link` in {name}."
        )


def _files(root: Path, skip: str = "", below: str = "") -> Iterator[str]:
    """The files and links under `root`."""
    for path in sorted((root / below).iterdir()) if (root / below).is_dir() else ():
        if path.name in _LEFT_OUT or (name := below + path.name) == skip:
            continue
        yield from _files(root, skip, f"{name}/") if path.is_dir() and not path.is_symlink() else [name]


def _copy(source: Path, target: Path, skip: str = "") -> None:
    for name in _files(source, skip):
        original = source / name
        copy = target / name
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.unlink(missing_ok=True)
        # In Hugging Face's cache every file is a link to a blob.
        if original.is_symlink() and not (original.readlink().parent.name == "blobs" and original.is_file()):
            if not (end := Path(os.path.realpath(original))).is_relative_to(source.resolve()):
                raise UsageError(f"{original} links out of {source}. Put the file itself there.")
            copy.symlink_to(os.path.relpath(end, original.parent.resolve()))
            continue
        shutil.copyfile(original, copy)
        if _is_script(copy):
            copy.write_bytes(clean_bytes(copy.read_bytes()))
        with copy.open("rb") as file:  # neither the dataset nor every wheel keeps run bits
            if file.read(2) == b"#!" or original.stat().st_mode & 0o100:
                copy.chmod(copy.stat().st_mode | 0o111)


def _is_script(path: Path) -> bool:
    """Whether it is a script that a byte-order mark or CRLF would break, and has no binary payload."""
    with path.open("rb") as file:
        first = file.readline(4096)
    if first.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return path.suffix == ".sh"
    named = path.suffix == ".sh" or first.removeprefix(codecs.BOM_UTF8).startswith(b"#!")
    return named and b"\0" not in path.read_bytes()


def _add_notices(source: Path, target: Path) -> Iterator[str]:
    above = source.resolve().parent  # the dataset's root, in the cache or in a copy of the user's
    in_dataset = above.parent.name == "snapshots" or above.name == DATASET.partition("/")[2]
    for kind in ("NOTICE", "LICENSE"):
        found = sorted(source.glob(f"{kind}*"))
        if not found and in_dataset:
            found = sorted(above.glob(f"{kind}*"))
        for path in filter(Path.is_file, found):
            own = read_text(target / path.name)
            text = read_text(path)
            if text.strip() not in own:
                (target / path.name).unlink(missing_ok=True)
                (target / path.name).write_text(
                    f"{text.rstrip()}\n\n{own}" if own else text, encoding="utf-8"
                )
    if not any(target.glob("NOTICE*")):
        yield "The task has no NOTICE, so look elsewhere for its licence and credits."


def _configure(source: Path, target: Path, settings: str) -> Iterator[str]:
    paths = list(_files(source / "tests/protected"))
    if absent := [path for path in paths if not (target / path).exists()]:
        yield f"tests/protected/ has files that the workspace lacks: {some(absent)}."
    if other := [path for path in paths if _differ(source / "tests/protected" / path, target / path)]:
        yield f"tests/protected/ has other versions of {some(other)}. EAT scores with the workspace's."
    name = _config_name(target)
    before = read_text(target / name)
    if (after := with_protected(before + settings, paths, f"{source / WORKSPACE / name}")) != before:
        (target / name).write_text(after, encoding="utf-8")


def _differ(one: Path, other: Path) -> bool:
    if not (one.is_file() and other.is_file()) or filecmp.cmp(one, other, shallow=False):
        return False
    return not _is_script(one) or read_text(one) != read_text(other)


def _config_name(target: Path) -> str:
    choices = config_paths(FOLDER)
    return next((name for name in choices if (target / name).exists()), choices[0])


def needs_setup(target: Path) -> bool:
    return bool(setup_folder(Repo.find(target)))


def set_up(target: Path) -> list[str]:
    """Run the installed task's set-up script with the user's terminal and variables, and return warnings."""
    repo = Repo.find(target)
    if not setup_folder(repo):
        raise UsageError(
            f"{repo.root} has no set-up script from `eat gym install`, so there is nothing to run."
        )
    kept = repo.common_dir / KEPT
    before = set(repo.uncommitted())
    # A script may look for the workspace beside itself, where the task's folder has it.
    (link := kept / "workspace").unlink(missing_ok=True)
    link.symlink_to(repo.root)
    # The user's python3 may be too old for a task's packages, so offer the one that EAT runs on.
    env = {"EAT_BASE_PYTHON": os.path.realpath(sys.executable)} | without_git_redirects(os.environ)
    env["EAT_ROOT"] = str(repo.root)
    variables = repo.root / FOLDER / "env.sh"
    try:
        done = subprocess.run(
            ["bash", "-c", _WITH_VARIABLES, "bash", variables, kept / SETUP_SCRIPT], cwd=repo.root, env=env
        )
    finally:
        remove(link)
    if done.returncode:
        raise EatError(
            f"The task's set-up exited with {done.returncode}, for the reason above. The task is installed: "
            f"fix that, then run `eat gym setup {shlex.quote(str(target))}`."
        )
    return [*_uncommitted_by_setup(repo, before), *_unlinked_packages(repo)]


def _unlinked_packages(repo: Repo) -> list[str]:
    ignored = split_paths(
        repo.raw("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
    )
    links = parse_config(read_text(repo.root / _config_name(repo.root)), "config.yaml").link or ()
    folders = [path.rstrip("/") for path in ignored if path.endswith("node_modules/")]
    if unlinked := [
        path for path in folders if not within(path, [*DEFAULT_LINKS, *map(posixpath.normpath, links)])
    ]:
        return [
            f"The set-up installed {some(unlinked)}, which no checkout has. Name it under `link` in "
            f"{FOLDER}/config.yaml, with whichever of {some(DEFAULT_LINKS)} the task uses."
        ]
    return []


def _uncommitted_by_setup(repo: Repo, before: set[str]) -> list[str]:
    if changed := sorted(set(repo.uncommitted()) - before):
        return [
            f"The set-up changed {some(changed)}. A run starts from the last commit: commit them, or "
            f"git-ignore them and name them under `link` in {FOLDER}/config.yaml."
        ]
    return []
