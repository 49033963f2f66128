"""The bubblewrap command line that confines an agent or an eval."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

_WALLS = ("--unshare-user", "--unshare-pid", "--unshare-ipc", "--die-with-parent", "--cap-drop", "ALL")
_SYSTEM = ("--ro-bind", "/", "/", "--dev-bind", "/dev", "/dev", "--tmpfs", "/dev/shm", "--proc", "/proc")
_KERNEL = ("--ro-bind", "/proc/sys", "/proc/sys")
TEMPORARY = (Path("/tmp"), Path("/var/tmp"))
# What compilers and installers keep in a home folder. Each checkout starts without these.
_CACHES = frozenset(
    {".triton", ".nv", ".ccache", ".npm", ".cupy", ".cache/pip", ".cache/uv", ".cache/ccache"}
    | {".cache/go-build", ".cache/torch_extensions", ".cache/flashinfer", ".cache/claude-cli-nodejs"}
)
_MOST_HOME_ENTRIES = 300


@dataclass(frozen=True)
class View:
    """What a confined process may touch. The rest of the machine is read-only."""

    cwd: Path
    home: Path | None
    private_home: Path
    private_tmp: Path
    writable: Sequence[Path]
    readable: Sequence[Path]
    hidden: Sequence[Path]


def why_unavailable() -> str | None:
    """None if bubblewrap works here; else the cause and the fix."""
    if sys.platform != "linux":
        return "bubblewrap exists only on Linux"
    if not (bwrap := shutil.which("bwrap")):
        return "bubblewrap is not installed (apt install bubblewrap)"
    probe = subprocess.run([bwrap, *_WALLS, *_SYSTEM, *_KERNEL, "true"], capture_output=True, text=True)
    if probe.returncode:
        return (
            f"bubblewrap cannot run here ({probe.stderr.strip()}); on Ubuntu 24.04 load the "
            "bwrap-userns-restrict AppArmor profile, and in a container allow user namespaces"
        )
    return None


def confine(view: View) -> list[str]:
    """The words to put before a command."""
    hidden = {path.resolve() for path in view.hidden if path.exists()}
    mounts: dict[Path, tuple[str, ...]] = {
        folder.resolve(): ("--bind", str(view.private_tmp)) for folder in TEMPORARY if folder.is_dir()
    }
    shown = [*_overlaid_home(view, mounts), *view.readable]
    covers = [*mounts, *hidden]
    for path in shown:
        if path.is_symlink() and path.parent.resolve() in covers:
            mounts[path.parent.resolve() / path.name] = ("--ro-bind-try", str(path))
        if path.exists() and not any(path.resolve() == folder for folder in TEMPORARY):
            mounts.setdefault(path.resolve(), ("--ro-bind", str(path.resolve())))
    needed = {path.resolve() for path in view.readable}
    for path in hidden - needed:
        mounts[path] = ("--tmpfs",) if path.is_dir() else ("--ro-bind", os.devnull)
    for path in view.writable:
        mounts[path.resolve()] = ("--bind-try", str(path.resolve()))
    words = [shutil.which("bwrap") or "bwrap", *_WALLS, *_SYSTEM, *_KERNEL]
    for path in sorted(mounts, key=lambda path: len(path.parts)):  # an inner mount overrides an outer one
        words += [*mounts[path], str(path)]
    for path in (path for path, mount in mounts.items() if mount == ("--tmpfs",)):
        words += ["--remount-ro", str(path)]
    return [*words, "--chdir", str(view.cwd), "--"]


def _overlaid_home(view: View, mounts: dict[Path, tuple[str, ...]]) -> Iterator[Path]:
    """Keep what the home folder holds read-only, and let new files in it go to the checkout's own."""
    if not view.home or not view.home.is_dir() or (home := view.home.resolve()) in (Path("/"), *mounts):
        return
    cache = home / ".cache"
    opened = [home, cache] if cache.is_dir() and not cache.is_symlink() else [home]
    entries = [entry for folder in opened for entry in folder.iterdir() if entry not in opened]
    if len(entries) > _MOST_HOME_ENTRIES:
        yield home
        return
    mounts[home] = ("--bind", str(view.private_home))
    for entry in entries:
        if entry.is_symlink() and entry.exists():
            mounts[entry] = ("--ro-bind", str(entry))
        elif str(entry.relative_to(home)) not in _CACHES:
            yield entry
