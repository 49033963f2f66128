"""The frozen original. It runs only when the right output is not known, or a reported time is in doubt."""

from __future__ import annotations

import hashlib
import os
import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path

from .benchmark import Measured, Mode, measure
from .commands import environment, shell
from .settings import STDOUT, Failed, Settings


class Unmeasurable(Exception):
    """The original failed, which says nothing about the candidate."""


def prebuild(task: Settings, root: Path) -> None:
    """Build it along with the checkout. EAT puts back what a build made after every run."""
    if task["prebuilt"]:
        home = _prebuilt_home(root)
        shutil.rmtree(home, ignore_errors=True)
        _build(task, root, home)
        (home / "built").touch()


class Original:
    """The frozen original. Create this before the candidate runs, so that a change to its built files is noticed."""

    def __init__(self, task: Settings, root: Path, seed: int, cleanup: ExitStack) -> None:
        self._task = task
        self._root = root
        self._seed = seed
        self._cleanup = cleanup
        self._home: Path | None = None
        self._last_change = 0
        marker = _prebuilt_home(root) / "built"
        is_ours = task["prebuilt"] and os.environ.get("EAT_ROLE") == "eval"
        if is_ours and marker.is_file() and not marker.stat().st_size:
            self._home = marker.parent
            self._last_change = _last_change(self._home)

    def run(self, mode: Mode) -> Measured:
        task = self._task
        if self._home and _last_change(self._home) != self._last_change:
            raise Failed("The command changed the files of the frozen original.")
        try:
            if not self._home:
                self._home = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory())).resolve()
                _build(task, self._root, self._home)
            copy = self._home / "run" / "copy"
            measured = measure(task, copy, environment(task, self._root, copy, self._seed), mode)
        except Failed as error:
            raise Unmeasurable(f"The frozen original failed, so nothing can be measured. {error}") from None
        for name in task["compare"].keys() - {STDOUT}:
            (copy / name).unlink()  # or the candidate could copy the original's outputs as its own
        self._last_change = _last_change(self._home)
        return measured


def _prebuilt_home(root: Path) -> Path:
    name = f"eat-original-{hashlib.sha256(bytes(root)).hexdigest()[:16]}"
    return Path(tempfile.gettempdir()).resolve() / name


def _build(task: Settings, root: Path, home: Path) -> None:
    import tarfile  # slow to import, and most evals don't need it

    copy = home / "run" / "copy"
    copy.mkdir(parents=True)
    (home / "checkout").symlink_to(root)  # the archive reaches data and linked paths through this
    with tarfile.open(root / "eat" / "original.tar.gz") as archive:
        archive.extraction_filter = lambda member, _: member
        archive.extractall(copy)
    if (root / "eat" / "build.sh").exists():
        # Under the role `eval`, the script would go on to build the original again.
        shell("bash ../../checkout/eat/build.sh", copy, {**environment(task, root, copy, 0), "EAT_ROLE": ""})


def _last_change(home: Path) -> int:
    """No program can set a file's change time back."""
    paths = (Path(at, name) for at, folders, files in os.walk(home) for name in folders + files)
    return max(path.lstat().st_ctime_ns for path in paths)
