"""Real installs without a network: the packages that run the tests are zipped up into wheels again."""

import importlib.metadata
import json
import os
import shutil
import subprocess
import sys
import tomllib
import zipfile
from contextlib import contextmanager
from pathlib import Path

import uv
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.project import Project

ROOT = Path(__file__).resolve().parents[2]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
_INSTALLERS_OWN = ("INSTALLER", "REQUESTED", "RECORD", "direct_url.json")


def fill_wheelhouse(folder):
    """Only what pyproject.toml declares goes in, so an undeclared import fails here as it would for a user."""
    folder.mkdir()
    declared = PYPROJECT["project"]["dependencies"] + PYPROJECT["build-system"]["requires"]
    wanted, seen = [Requirement(text) for text in declared], set()
    while wanted:
        requirement = wanted.pop()
        name = canonicalize_name(requirement.name)
        for extra in {"", *requirement.extras}:
            if (name, extra) not in seen:
                seen.add((name, extra))
                needs = map(Requirement, importlib.metadata.requires(name) or ())
                wanted += [
                    need for need in needs if not need.marker or need.marker.evaluate({"extra": extra})
                ]
    for name in {name for name, _ in seen}:
        _repack(name, folder)


def _repack(name, folder):
    installed = importlib.metadata.distribution(name)
    tags = [line[5:].split("-") for line in installed.read_text("WHEEL").splitlines() if line[:5] == "Tag: "]
    tag = "-".join(".".join(sorted(set(part))) for part in zip(*tags, strict=True))
    info = next(file.parent for file in installed.files if file.match("*.dist-info/WHEEL"))
    files = [
        file
        for file in installed.files
        if file.parts[0] != ".."
        and file.suffix != ".pyc"
        and not (file.parent == info and file.name in _INSTALLERS_OWN)
    ]
    with zipfile.ZipFile(
        folder / f"{name.replace('-', '_')}-{installed.version}-{tag}.whl", "w", strict_timestamps=False
    ) as wheel:
        for file in files:
            wheel.write(file.locate(), str(file))
        wheel.writestr(f"{info}/RECORD", "".join(f'"{file}",,\n' for file in [*files, f"{info}/RECORD"]))


@contextmanager
def newcomer(folder, packages):
    """A project on a machine that has uv and a bare Python, and nothing of EAT."""
    with Project(folder) as project:
        project.root.mkdir()
        project.tools = folder / "tools"
        project.tools.mkdir()
        # Links to all the machine's programs but these, so that a test can take uv or Python away.
        for directory in (
            Path(entry) for entry in (*os.defpath.split(os.pathsep), "/usr/local/bin") if entry
        ):
            for program in directory.glob("*"):
                link = project.tools / program.name
                if not program.name.startswith(("python", "uv", "eat", "pytest")) and not link.is_symlink():
                    link.symlink_to(program)
        (project.tools / "python3").symlink_to(Path(sys.executable).resolve())
        (project.tools / "uv").symlink_to(uv.find_uv_bin())
        wheels = packages / "wheels"
        (folder / "uv.toml").write_text(f"no-index = true\nfind-links = [{json.dumps(str(wheels))}]\n")
        del project.env["EAT_PYTHON"]
        project.env |= {
            "PATH": str(project.tools),
            "XDG_DATA_HOME": str(folder / "home/my data"),
            "UV_CONFIG_FILE": str(folder / "uv.toml"),
            "UV_CACHE_DIR": str(packages / "uv cache"),
            "UV_PYTHON_DOWNLOADS": "never",
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_NO_INDEX": "1",
            "PIP_FIND_LINKS": wheels.as_uri(),
        }
        project.environments = folder / "home/my data/eat/environments"
        try:
            yield project
        finally:
            if (project.record / "run.log").exists():
                project.eat("stop", "--now", code=None)  # before its environment goes
            shutil.rmtree(folder / "home/my data", ignore_errors=True)


def release(project, folder):
    """A git repository of this checkout's files as they are, committed or not."""
    listing = ["git", "-c", f"safe.directory={ROOT}", "ls-files", "-z", "-co", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=ROOT, text=True).split("\0")[:-1]:
        if os.path.lexists(ROOT / name):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name, follow_symlinks=False)
    for command in (("init", "-q", "-b", "main"), ("add", "-A"), ("commit", "-q", "-m", "A release")):
        project.git(*command, cwd=folder)
    return folder
