"""The bubblewrap command line that confines an agent or an eval."""

import os
import shutil
import subprocess
import sys
from collections.abc import Container, Iterable, Mapping, Sequence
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

Mounts = dict[str, tuple[str, ...]]
"""By its place in the sandbox, each mount's option and source."""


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
    """The words to put before a command. Every eval waits for them, so paths are plain strings in here."""
    links = _Links()
    readable = list(map(str, view.readable))
    shown = list(readable)
    private: dict[str, str] = {}  # the shared folders, each with the one that the command gets in its place
    if not view.loose:
        private = dict.fromkeys(links.existing(map(str, TEMPORARY)), str(view.private_tmp))
        home = links.real(str(view.home))
        if os.path.isdir(home) and home not in ("/", *private):
            # What the home folder holds stays read-only, and new files in it go to the checkout's own.
            entries = _entries_of(home)
            if len(entries) <= _MAX_HOME_ENTRIES:
                private[home] = str(view.private_home)
                shown += entries
            else:
                shown.append(home)
    for link in filter(links.is_link, shown):
        _copy_link(link, private, links)
    mounts: Mounts = {path: ("--bind", own) for path, own in private.items()}
    for path in links.existing(shown):
        mounts.setdefault(path, (_READ_ONLY, path))
    never_hidden = {*links.existing(readable), *private}
    for path in links.existing(map(str, view.hidden)):
        if path not in never_hidden:
            mounts[path] = _EMPTY if os.path.isdir(path) else ("--ro-bind", os.devnull)
    for path in map(links.real, map(str, view.writable)):
        mounts[path] = ("--bind-try", path)
    mounts |= {links.real(str(path)): ("--bind", str(other)) for path, other in view.replaced.items()}
    mounts |= _covered_links(readable, mounts, links)
    mounts = _without_repeats(mounts, root_is_read_only=not view.loose)
    root = ("--bind" if view.loose else "--ro-bind", "/", "/")
    words = [shutil.which("bwrap") or "bwrap", *_NAMESPACES, *root, *_SYSTEM, *_KERNEL]
    for path in sorted(mounts, key=len):  # an inner mount overrides an outer one
        words += [*mounts[path], path]
    for path in (path for path, mount in mounts.items() if mount == _EMPTY):
        words += ["--remount-ro", path]
    return [*words, "--chdir", str(view.cwd), "--"]


class _Links:
    """Follows links as they are now. The paths of one view share most folders, so each is looked at once."""

    def __init__(self) -> None:
        self.is_link = cache(os.path.islink)
        self._real: dict[str, str] = {}

    def real(self, path: str) -> str:
        """Where the path leads."""
        if path not in self._real:
            is_plain = os.path.basename(path) not in ("", ".", "..") and not self.is_link(path)
            self._real[path] = self.place(path) if is_plain else os.path.realpath(path)
        return self._real[path]

    def place(self, path: str) -> str:
        """Where the path itself lies, even if it is a link."""
        folder, name = os.path.split(path)
        return os.path.join(self.real(folder), name)

    def existing(self, paths: Iterable[str]) -> list[str]:
        """The real path of each one that exists."""
        return [self.real(path) for path in dict.fromkeys(paths) if os.path.exists(path)]


def _entries_of(home: str) -> list[str]:
    """What a home folder holds, and its `.cache`, less the caches that each checkout has for itself."""
    names = os.listdir(home)
    if os.path.isdir(f"{home}/.cache") and not os.path.islink(f"{home}/.cache"):
        names.remove(".cache")
        names += [f".cache/{name}" for name in os.listdir(f"{home}/.cache")]
    return [f"{home}/{name}" for name in names if name not in _CACHES]


def _nearest_above(path: str, folders: Container[str]) -> str | None:
    """Which of `folders` is the closest that holds `path`."""
    while path != "/":
        path = os.path.dirname(path)
        if path in folders:
            return path
    return None


def _without_repeats(mounts: Mounts, *, root_is_read_only: bool) -> Mounts:
    """Each mount slows every start, so none shows again what is shown read-only, or hides what is hidden."""
    kinds = {"/": _READ_ONLY if root_is_read_only else "", "/dev": "", "/proc": ""}
    kinds |= {path: mount[0] for path, mount in mounts.items()}

    def is_repeat(path: str) -> bool:
        around = _nearest_above(path, kinds)
        return kinds[path] in (_READ_ONLY, *_EMPTY) and around is not None and kinds[path] == kinds[around]

    return {path: mount for path, mount in mounts.items() if not is_repeat(path)}


def _covered_links(shown: Sequence[str], mounts: Mounts, links: _Links) -> Mounts:
    """Makes again the links that lie in a hidden folder, such as a repository's `.venv` that leads elsewhere."""
    made: Mounts = {}
    for link in filter(links.is_link, shown):
        around = _nearest_above(links.place(link), mounts)
        if around and mounts[around] == _EMPTY:
            made[links.place(link)] = ("--symlink", links.real(link))
    return made


def _copy_link(link: str, private: Mapping[str, str], links: _Links) -> None:
    """Mounting a link's target in its place would uncover whatever is hidden below the target."""
    place = links.place(link)
    if cover := _nearest_above(place, private):
        copy = private[cover] + place.removeprefix(cover)
        with suppress(OSError):
            os.makedirs(os.path.dirname(copy), exist_ok=True)
            os.symlink(links.real(link), copy)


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
