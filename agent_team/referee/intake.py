"""Which of an agent's files are stored in the user's repository. Git keeps what it stores for good."""

import posixpath
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from itertools import accumulate

from agent_team.machine.files import MAX_DEPTH
from agent_team.units import clip

_MEGABYTE = 2**20
_MAX_PATH_LENGTH = 1000
_MAX_NAMED = 20
_ENVIRONMENT_PARTS = ("bin", "include", "lib", "lib64", "share", "pyvenv.cfg")


@dataclass(frozen=True)
class Limits:
    """How much may be stored at once."""

    new_files: int
    file_bytes: int
    total_bytes: int
    spares_large_files: bool = False
    """Whether a file that the user committed at more than `file_bytes` may change beyond the limits."""


RESULT = Limits(
    new_files=2000, file_bytes=50 * _MEGABYTE, total_bytes=100 * _MEGABYTE, spares_large_files=True
)
"""For the changes that an agent may make."""
EVIDENCE = Limits(new_files=100, file_bytes=_MEGABYTE, total_bytes=2 * _MEGABYTE)
"""For the changes that it may not make. They are kept apart, for a person to read."""
HISTORY = Limits(new_files=2000, file_bytes=_MEGABYTE, total_bytes=10 * _MEGABYTE)
"""For the earlier versions of files in its own commits."""


@dataclass(frozen=True)
class ChangedFile:
    """A file that an agent added or edited."""

    path: str
    size: int
    size_before: int | None = None
    """None for a new file."""


def folders_above(path: str) -> list[str]:
    """Outermost first."""
    return list(accumulate(path.split("/")[:-1], "{}/{}".format))


def folders_of(paths: Iterable[str]) -> set[str]:
    """Every folder that holds one of these files, at any depth."""
    parents = {posixpath.dirname(path) for path in paths}
    return {folder for parent in parents if parent for folder in folders_above(f"{parent}/")}


def is_out_of_reach(path: str) -> bool:
    return len(path) > _MAX_PATH_LENGTH or path.count("/") > MAX_DEPTH


def environment_folders(
    new_paths: Collection[str], committed_folders: Collection[str], is_copy: Callable[[str], bool]
) -> set[str]:
    """The new folders that are virtual environments, build trees, or further checkouts of the project."""
    found = set()
    for path in new_paths:
        folder, name = posixpath.split(path)
        if posixpath.basename(folder) == "conda-meta":
            found.add(posixpath.dirname(folder))
        elif name in ("pyvenv.cfg", "CACHEDIR.TAG"):
            found.add(folder)
        if name == "pyvenv.cfg":  # as after `python -m venv .`, in a folder that also holds source
            found.update(posixpath.join(folder, part) for part in _ENVIRONMENT_PARTS)
    new_folders = folders_of(new_paths).difference(committed_folders)
    found.update(filter(is_copy, new_folders))
    found = {folder for folder in found if folder and folder not in committed_folders}
    return {folder for folder in found if found.isdisjoint(folders_above(folder))}


def without_folders(paths: Iterable[str], folders: Iterable[str]) -> list[str]:
    """The paths that neither are one of `folders` nor lie in one."""
    names = {folder.rstrip("/") for folder in folders}
    return [path for path in paths if not names or names.isdisjoint([path, *folders_above(path)])]


def summarised(paths: Collection[str]) -> tuple[str, ...]:
    """The paths for a person to read: a folder stands for more than a few of its files."""
    by_folder: defaultdict[str, list[str]] = defaultdict(list)
    for path in sorted(paths):
        by_folder[posixpath.dirname(path.rstrip("/"))].append(path)
    shown = []
    for folder, inside in by_folder.items():
        shown += inside if len(inside) <= _MAX_NAMED else [f"{folder or '.'}/ ({len(inside):,} files)"]
    return tuple(clip(path, 200) for path in shown)


def beyond_limits(
    files: Collection[ChangedFile], committed_folders: Collection[str], limits: Limits
) -> set[str]:
    """The paths to leave out. The largest groups of files go first, so that a few source files are kept."""
    ordinary = [
        file
        for file in files
        if not limits.spares_large_files or (file.size_before or 0) <= limits.file_bytes
    ]
    left_out = {file.path for file in ordinary if file.size > limits.file_bytes}

    heaps: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for file in ordinary:
        if file.size_before is None and file.path not in left_out:
            heaps[_heap_of(file.path, committed_folders)].append(file.path)
    count = sum(map(len, heaps.values()))
    for heap in sorted(heaps.values(), key=len, reverse=True):
        if count <= limits.new_files:
            break
        left_out.update(heap)
        count -= len(heap)

    kept = [file for file in ordinary if file.path not in left_out]
    total = sum(file.size for file in kept)
    for file in sorted(kept, key=lambda file: file.size, reverse=True):
        if total <= limits.total_bytes:
            break
        left_out.add(file.path)
        total -= file.size
    return left_out


def _heap_of(path: str, committed_folders: Collection[str]) -> tuple[str, str]:
    """Files of one kind that were probably written together: in one new folder, or side by side."""
    new_folders = (folder for folder in folders_above(path) if folder not in committed_folders)
    return next(new_folders, posixpath.dirname(path)), posixpath.splitext(path)[1]
