"""Decides which of the user's files a task needs, and how its commands find them."""

import posixpath
from collections.abc import Collection
from dataclasses import dataclass

from agent_team.scaffold.builds import meson_loaders
from agent_team.scaffold.draft import InitRequest
from agent_team.scaffold.mentions import Mentions
from agent_team.scaffold.project import Project, is_by_product, matching, within
from agent_team.scaffold.rules import Rules, tests_among
from agent_team.scaffold.runtime.settings import Settings

_TOLERANCE = 1e-9


@dataclass(frozen=True)
class Inputs:
    """The files of a task, by their paths from the root."""

    scripts: set[str]
    """What the command starts."""
    timed: set[str]
    """All that the command and its build use."""
    used: set[str]
    """With what the check uses, and what the user has named."""
    files: set[str]
    """What a checkout holds."""
    link: list[str]


def find_inputs(
    project: Project,
    mentions: Mentions,
    request: InitRequest,
    build: str,
    asked: Rules,
    link: Collection[str],
) -> Inputs:
    command = request.command or ""
    timed = mentions.used_by(f"{command}\n{build}")
    used = timed | matching([*asked.editable, *asked.protect], project.untracked)
    if request.check:
        tests = tests_among(project.tracked | project.untracked)
        used |= mentions.used_by(request.check) | mentions.follow(tests)
    loose = {path for path in used - project.tracked if not is_by_product(project.root, path)}
    files = {path for path in project.tracked | (loose & project.untracked) if not within(path, link)}
    # An ignored .env is a secret that agents would be able to read, so only the user may link it.
    guessed = {p for p in loose & project.ignored if not within(p, link) and "/.env" not in f"/{p}"}
    # A build would write through the link into the user's own files.
    if build:
        guessed = {path for path in guessed if not _is_build_output(project, path)}
    return Inputs(mentions.entry_points(command, build), timed, used, files, [*link, *sorted(guessed)])


def _is_build_output(project: Project, path: str) -> bool:
    marks = ("CMakeCache.txt", "build.ninja", "CACHEDIR.TAG")
    return path.endswith(".d") or any((project.root / path / mark).exists() for mark in marks)


def unwritten(project: Project, path: str, written: Collection[str]) -> list[str]:
    """The parts of a linked path that the commands only read."""
    if not any(within(name, [path]) for name in written):
        return [path]
    folder = project.root / path
    children = sorted(folder.iterdir()) if folder.is_dir() else []
    return [kept for child in children for kept in unwritten(project, f"{path}/{child.name}", written)]


def first_settings(project: Project, mentions: Mentions, request: InitRequest, inputs: Inputs) -> Settings:
    """What is known before any trial. The trials fill in the rest."""
    root = project.root
    bin_folder = project.bin_folder()
    # An editable install would otherwise import the user's checkout in place of the copy.
    packages = [
        posixpath.normpath(f"{at}/src" if (root / at / "src").is_dir() else at)
        for at in dict.fromkeys([project.folder, "."])
        if any((root / at / name).exists() for name in ("pyproject.toml", "setup.py"))
    ]
    scripts = inputs.scripts | mentions.named(request.check or "")
    script_folders = [posixpath.dirname(path) or "." for path in scripts if path.endswith(".py")]
    variables = {}
    if any((root / path / "pyvenv.cfg").exists() for path in project.environments):
        variables["UV_NO_SYNC"] = "1"  # `uv run` would point the user's environment at the copy
    if loaders := meson_loaders(project):
        variables["MESONPY_EDITABLE_SKIP"] = loaders
    return Settings(
        command=request.command or "",
        folder=project.folder,
        check=request.check or "",
        check_every_run=False,
        tests=0,
        reader="",
        figures={},
        watched={},
        cases={},
        has_other_cases=False,
        clocks=None,
        compare={},
        tolerance=_TOLERANCE if request.tolerance is None else request.tolerance,
        seeded=False,
        known="",
        prebuilt=False,
        pinned={},
        kept={},
        modules=[],
        import_folders=sorted({".", project.folder, *packages, *script_folders}),
        output_folders=[],
        link=inputs.link,
        search_paths={"PATH": [bin_folder] if bin_folder else [], "PYTHONPATH": packages},
        variables=variables,
    )
