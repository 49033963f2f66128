"""Finding an application's program, and bringing it here if it is elsewhere."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote

from agent_team.errors import UsageError
from agent_team.machine.files import append, entries_of, remove
from agent_team.machine.git.repo import GitError, Repo, run_git
from agent_team.scaffold.draft import listing
from agent_team.scaffold.eve.application import Application
from agent_team.scaffold.eve.steps import cluster_need
from agent_team.scaffold.project import Project
from agent_team.task.paths import is_cache


@contextmanager
def solver_folder(application: Application, here: Path) -> Iterator[tuple[Path, Path, list[str]]]:
    """The folder to make the task in, the solver's root inside it, and warnings. On an error, a copy is removed."""
    here = here.resolve()
    source = None
    repo = _repository(here)
    if application.path:
        if not (source := application.find(application.path, here)) or not source.is_dir():
            raise UsageError(
                f"`path` is {application.path}, which is no folder, from here or from one above {application.file}."
            )
        if _repository(source) == repo and source.is_relative_to(repo.root.resolve() if repo else here):
            yield here, source, []
            return
    elif repo and _is_at(repo, str(application.commit)):
        yield here, repo.root.resolve(), []
        return
    target = here / (re.sub(r"[^\w.-]+", "-", application.name).strip(".-") or "task")
    if not any(here.iterdir()):
        target = here
    elif target.exists():
        raise UsageError(
            f"The application would be copied to {target}, which exists. Run this in an empty folder."
        )
    try:
        yield target, target, _copy(source, target) if source else _clone(application, target)
    except BaseException:
        for made in list(here.iterdir()) if target == here else [target]:
            remove(made)
        raise


def _is_at(repo: Repo, commit: str) -> bool:
    """Whether `commit` is checked out. It must be a hash or a tag, since a name like HEAD fits any repository."""
    if not re.fullmatch(r"[0-9a-f]{4,64}", commit) and not _has_tag(repo, commit):
        return False
    found = repo.resolve(f"{commit}^{{commit}}")
    return found is not None and found == repo.resolve("HEAD")


def _has_tag(repo: Repo, name: str) -> bool:
    return ":" not in name and bool(repo.resolve(f"refs/tags/{name}"))


def _repository(folder: Path) -> Repo | None:
    try:
        return Repo.find(folder)
    except UsageError:
        return None


def _copy(source: Path, target: Path) -> list[str]:
    project = Project.run_preflight(source)
    paths = (project.root / path for path in sorted(project.tracked | project.untracked))
    names = [path.relative_to(source).as_posix() for path in paths if path.is_relative_to(source)]
    if not names:
        raise UsageError(f"{source} holds no files, or only git-ignored ones.")
    for name in names:
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(source / name, target / name, follow_symlinks=False)
    _commit_all(target)
    folders = {folder for name in names for folder in Path(name).parents}
    entries = {folder / entry.name for folder in folders for entry in entries_of(source / folder)}
    left = [
        path.as_posix()
        for path in sorted(entries - folders - set(map(Path, names)))
        if path.name != ".git" and not is_cache(path.as_posix()) and target != source / path
    ]
    if not left:
        return []
    return [
        f"Not copied from {source}, being git-ignored, hidden or a repository of its own: {listing(left)}. "
        "If the program needs any, copy it here, and commit it or list it under `link` in eat/config.yaml."
    ]


def _commit_all(folder: Path) -> None:
    run_git(folder, "init", "--quiet")
    append(folder / ".git/info/exclude", "__pycache__/\n")
    run_git(folder, "add", "--all", "--force")
    run_git(folder, "commit", "--quiet", "--allow-empty", "--message", "Add the program")


def _clone(application: Application, target: Path) -> list[str]:
    """`commit` may name a folder of a commit, as in `HEAD:examples/proof`. That folder is then the program."""
    url = str(application.url)
    commit, _, folder = str(application.commit).partition(":")
    if "YOUR_" in url + commit:
        raise UsageError(
            f"{application.name} needs a repository of your own: `github_url` and `commit` are placeholders "
            f"({url}, {commit}). Give yours with `--eve-set application.github_url=URL --eve-set "
            f"application.commit=SHA`. {cluster_need(application) or ''}".strip()
        )
    if not re.fullmatch(r"\w[\w./-]*", commit):
        raise UsageError(f"`commit` is {commit!r}, which is not the name of a commit.")
    # From a plain path git links the objects, where from a URL it would pack the whole history.
    source = unquote(url.removeprefix("file://")) if url.startswith("file:///") else url
    try:
        run_git(target.parent, "clone", "--quiet", "--no-checkout", "--", source, str(target))
    except GitError as error:
        raise UsageError(
            f"{application.name} needs the repository {url}, which could not be cloned ({error}). "
            f"Clone it yourself, check out {commit}, and run this there."
        ) from None
    repo = Repo.find(target)
    if not (found := repo.resolve(f"{commit}^{{commit}}") or repo.resolve(f"origin/{commit}^{{commit}}")):
        raise UsageError(f"The repository of `github_url` has no commit {commit}.")
    if folder:
        _keep_folder(repo, found, folder)
    else:
        repo.git("checkout", "--quiet", "--force", "-B", "main", found)
    if (target / ".gitmodules").is_file():
        return [
            "Its submodules were not fetched. If the program needs them, run `git submodule update --init`."
        ]
    return []


def _keep_folder(clone: Repo, commit: str, folder: str) -> None:
    """Turn the clone into a new repository that holds this folder's files alone."""
    try:
        clone.git("read-tree", f"{commit}:{folder}")
    except GitError:
        raise UsageError(f"The commit {commit[:12]} of `github_url` has no folder {folder}.") from None
    clone.git("checkout-index", "--all")
    remove(clone.root / ".git")
    _commit_all(clone.root)
