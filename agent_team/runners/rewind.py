"""Noticing what a run changed in a built checkout, and undoing it before the next."""

import os
import shutil
import threading
from collections.abc import Iterable
from pathlib import Path

from agent_team.machine.files import remove, walk
from agent_team.machine.git.checkout import Checkout

_MAX_SAVED_BYTES = 512 * 2**20
# A later Python process of the same eval, the scorer perhaps, would import from these.
_IMPORTED = ("scratch/pip/", "scratch/home/.local/lib/")
# Threads that walk folders side by side hand Python's lock over at every file, and take several times as long.
_ONE_WALK_AT_A_TIME = threading.Lock()

Stamps = dict[str, tuple[int, int, int] | None]
"""Size and times of each file, by its path in the slot; None for a folder."""


class Rewinder:
    def __init__(self, checkout: Checkout) -> None:
        """If there is a build, make this before it, and call `built` after it."""
        self._checkout = checkout
        self._slot = checkout.slot
        self._saved = checkout.slot / "saved"
        remove(self._saved)
        self._fresh = self._built = self._stamps()
        self.existed = {path.removeprefix("tree/") for path in self._fresh if path.startswith("tree/")}

    def built(self) -> None:
        self._built = self._stamps()
        remove(self._saved)
        made = {
            path: stamp[0] for path, stamp in self._built.items() if stamp and stamp != self._fresh.get(path)
        }
        room = _MAX_SAVED_BYTES
        for path in sorted(made, key=lambda path: made[path]):
            if (room := room - made[path]) >= 0 and not (self._slot / path).is_fifo():
                _copy(self._slot / path, self._saved / path)

    def products(self) -> list[Path]:
        """The files that the build made."""
        made = (self._slot / path for path in _differences(self._fresh, self._built))
        return [path for path in made if path.is_file() and not path.is_symlink()]

    def touched(self) -> tuple[set[str], list[str]]:
        """What the build and the last run changed in the tree, and what the run planted for Python to import."""
        now = self._stamps()
        in_tree = (
            path.removeprefix("tree/") for path in _differences(self._fresh, now) if path.startswith("tree/")
        )
        planted = [
            p
            for p in _differences(self._built, now)
            if p.startswith(_IMPORTED) and p.endswith((".py", ".pth"))
        ]
        return {path for path in in_tree if ".git" not in path.split("/")}, planted

    def rewind(self) -> bool:
        """So that a run can't leave answers for the next. False if only a new build will do."""
        now = self._stamps()
        changed = sorted(_differences(self._built, now))
        # `git status` rewrites the private clone's index.
        lost = [path for path in changed if path in self._built and path != "tree/.git/index"]
        for path in changed:
            if path not in self._built:
                remove(self._slot / path)
        committed = []
        for path in lost:
            if self._built[path] is None:
                remove(self._slot / path)
                (self._slot / path).mkdir()
            elif (self._saved / path).exists():
                remove(self._slot / path)
                _copy(self._saved / path, self._slot / path)
            elif self._fresh.get(path) == self._built[path] and path.startswith("tree/"):
                committed.append(path)
            else:
                return False
        if committed and not self._checkout.restore([path.removeprefix("tree/") for path in committed]):
            return False
        if lost:
            self._built = self._stamps()
            self._fresh = self._fresh | {path: self._built[path] for path in committed}
        return True

    def _stamps(self) -> Stamps:
        found: Stamps = {}
        with _ONE_WALK_AT_A_TIME:
            for part in ("tree/", "scratch/", "shims/"):
                found |= {path: _stamp(entry) for path, entry in walk(self._slot, part)}
        return found


def _stamp(entry: os.DirEntry[str]) -> tuple[int, int, int] | None:
    if entry.is_dir(follow_symlinks=False):
        return None
    about = entry.stat(follow_symlinks=False)
    return about.st_size, about.st_mtime_ns, about.st_ctime_ns


def _differences(old: Stamps, new: Stamps) -> Iterable[str]:
    return (path for path in old.keys() | new.keys() if old.get(path, ()) != new.get(path, ()))


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_symlink() or source.is_file():
        shutil.copy2(source, target, follow_symlinks=False)
