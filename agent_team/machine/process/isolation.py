"""The bubblewrap command line that confines an agent or an eval."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path

_NAMESPACES = ("--unshare-user", "--unshare-pid", "--unshare-ipc", "--die-with-parent", "--cap-drop", "ALL")
_SYSTEM = ("--dev-bind", "/dev", "/dev", "--tmpfs", "/dev/shm", "--proc", "/proc")
_KERNEL = ("--ro-bind", "/proc/sys", "/proc/sys")
_READ_ONLY = "--ro-bind-try"
_EMPTY = ("--tmpfs",)
TEMPORARY = (Path("/tmp"), Path("/var/tmp"))
# What compilers, installers and agents rewrite in a home folder. Each checkout has its own.
_CACHES = frozenset(
    {".claude.json", ".triton", ".nv", ".ccache", ".npm", ".cupy", ".cache/pip", ".cache/uv", ".cache/ccache"}
    | {".cache/go-build", ".cache/torch_extensions", ".cache/flashinfer", ".cache/claude-cli-nodejs"}
)
_MAX_HOME_ENTRIES = 300
_MAX_LENT_FILES = 2000
_MAX_LENT_BYTES = 64 * 2**20


@dataclass(frozen=True)
class View:
    """What a confined process may touch. The rest of the machine is read-only."""

    cwd: Path
    home: Path
    private_home: Path
    private_tmp: Path
    writable: Sequence[Path]
    readable: Sequence[Path]
    hidden: Sequence[Path]
    replaced: Mapping[Path, Path]
    loose: bool = False
    """Leave the rest of the machine writable, and /tmp and the home folder shared."""


def why_unavailable() -> str | None:
    """None if bubblewrap works here; else the cause and the fix."""
    if sys.platform != "linux":
        return "bubblewrap exists only on Linux"
    if not (bwrap := shutil.which("bwrap")):
        return "bubblewrap is not installed (apt install bubblewrap)"
    probe = subprocess.run(
        [bwrap, *_NAMESPACES, "--ro-bind", "/", "/", *_SYSTEM, *_KERNEL, "true"],
        capture_output=True,
        text=True,
    )
    if probe.returncode:
        return (
            f"bubblewrap cannot run here ({probe.stderr.strip()}); on Ubuntu 24.04 load the "
            "bwrap-userns-restrict AppArmor profile, and in a container allow user namespaces"
        )
    return None


def confine(view: View) -> list[str]:
    """The words to put before a command."""
    private = {
        folder.resolve(): view.private_tmp for folder in TEMPORARY if folder.is_dir() and not view.loose
    }
    shown = list(view.readable)
    if not view.loose and view.home.is_dir() and (home := view.home.resolve()) not in (Path("/"), *private):
        # What the home folder holds stays read-only, and new files in it go to the checkout's own.
        entries = _entries_of(home)
        if len(entries) <= _MAX_HOME_ENTRIES:
            private[home] = view.private_home
            shown += entries
        else:
            shown.append(home)
    mounts: dict[Path, tuple[str, ...]] = {path: ("--bind", str(own)) for path, own in private.items()}
    for link in filter(os.path.islink, shown):
        _copy_link(link, private)
    real = _resolved(filter(os.path.exists, {*shown, *view.hidden}))
    for path in filter(None, map(real.get, shown)):
        mounts.setdefault(path, (_READ_ONLY, str(path)))
    hidden = set(map(real.get, view.hidden)) - set(map(real.get, view.readable))
    for path in filter(None, hidden - private.keys()):
        mounts[path] = _EMPTY if path.is_dir() else ("--ro-bind", os.devnull)
    for path in view.writable:
        place = path.resolve()
        mounts[place] = ("--bind-try", str(place))
    mounts |= {path.resolve(): ("--bind", str(other)) for path, other in view.replaced.items()}
    mounts |= _covered_links(view.readable, mounts)
    mounts = _without_repeats(mounts, root_is_read_only=not view.loose)
    words = [
        shutil.which("bwrap") or "bwrap",
        *_NAMESPACES,
        "--bind" if view.loose else "--ro-bind",
        "/",
        "/",
        *_SYSTEM,
        *_KERNEL,
    ]
    for path in sorted(mounts, key=lambda path: len(path.parts)):  # an inner mount overrides an outer one
        words += [*mounts[path], str(path)]
    for path in (path for path, mount in mounts.items() if mount == _EMPTY):
        words += ["--remount-ro", str(path)]
    return [*words, "--chdir", str(view.cwd), "--"]


def _resolved(paths: Iterable[Path]) -> dict[Path, Path]:
    """Where each path leads. They share most of their folders, so each of those is looked at once."""

    @cache
    def real(path: Path) -> Path:
        if path.name in ("", "..") or path.is_symlink():
            return path.resolve()
        folder = path.parent
        return path if real(folder) == folder else real(folder) / path.name

    return {path: real(path) for path in paths}


def _without_repeats(
    mounts: Mapping[Path, tuple[str, ...]], *, root_is_read_only: bool
) -> dict[Path, tuple[str, ...]]:
    """Each mount slows every start, so none shows again what is shown read-only, or hides what is hidden."""
    kinds = {("/",): _READ_ONLY if root_is_read_only else "", ("/", "dev"): "", ("/", "proc"): ""}
    kinds |= {path.parts: mount[0] for path, mount in mounts.items()}

    def is_repeat(parts: tuple[str, ...]) -> bool:
        around = (kinds[parts[:n]] for n in reversed(range(1, len(parts))) if parts[:n] in kinds)
        return kinds[parts] in (_READ_ONLY, *_EMPTY) and kinds[parts] == next(around, None)

    return {path: mount for path, mount in mounts.items() if not is_repeat(path.parts)}


def _covered_links(
    shown: Sequence[Path], mounts: Mapping[Path, tuple[str, ...]]
) -> dict[Path, tuple[str, ...]]:
    """Makes again the links that lie in a hidden folder, such as a repository's `.venv` that leads elsewhere."""
    links: dict[Path, tuple[str, ...]] = {}
    for link in filter(Path.is_symlink, shown):
        place = link.parent.resolve() / link.name
        nearest_mount = next((mounts[folder] for folder in place.parents if folder in mounts), None)
        if nearest_mount == _EMPTY:
            links[place] = ("--symlink", str(link.resolve()))
    return links


def _entries_of(home: Path) -> list[Path]:
    cache = home / ".cache"
    opened = [home, cache] if cache.is_dir() and not cache.is_symlink() else [home]
    entries = (entry for folder in opened for entry in folder.iterdir() if entry not in opened)
    return [entry for entry in entries if str(entry.relative_to(home)) not in _CACHES]


def _copy_link(link: Path, private: dict[Path, Path]) -> None:
    """Mounting a link's target in its place would uncover whatever is hidden below the target."""
    place = link.parent.resolve() / link.name
    if covers := [folder for folder in private if place.is_relative_to(folder)]:
        cover = max(covers, key=lambda folder: len(folder.parts))
        copy = private[cover] / place.relative_to(cover)
        with suppress(OSError):
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.symlink_to(link.resolve())


def lend_from_tmp(path: Path, private_tmp: Path) -> bool:
    """Copy what a script names in /tmp into the private one, as it may well overwrite it. False if too large."""
    copy = private_tmp / path.relative_to(next(folder for folder in TEMPORARY if path.is_relative_to(folder)))
    with suppress(OSError):
        if path.parent.is_dir():
            copy.parent.mkdir(parents=True, exist_ok=True)
        files = list(islice(path.rglob("*"), _MAX_LENT_FILES)) if path.is_dir() else [path]
        if len(files) == _MAX_LENT_FILES or sum(file.lstat().st_size for file in files) > _MAX_LENT_BYTES:
            return False
        if not os.path.lexists(copy):
            shutil.copytree(path, copy, symlinks=True) if path.is_dir() else shutil.copy2(path, copy)
    return True
