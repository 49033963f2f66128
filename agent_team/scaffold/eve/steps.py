"""The evaluation's steps as files of a task: scripts with their helpers, and judges with their rubrics."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from agent_team.errors import UsageError
from agent_team.machine.files import clean_bytes, clean_text, walk
from agent_team.scaffold.draft import listing
from agent_team.scaffold.eve.application import Application, Step
from agent_team.task.paths import is_cache

_WORD = re.compile(r"[\w./-]*\w")
_MAX_COPIED = 400_000
_MAX_FILES = 500
_CLUSTER = re.compile(r"\b(ssh|rsync|qsub|qstat|sbatch|srun|bsub)\b")
_HOST_VARIABLE = re.compile(r"\$\{?(\w*REMOTE_HOST)\b")


@dataclass
class Steps:
    """What the steps add to a task."""

    listed: list[str | dict[str, str]] = field(default_factory=list)
    """For eve.json: a script's path from the repository's root, or `{"judge": its rubric}`."""
    files: dict[str, bytes] = field(default_factory=dict)
    """By their names in eat/."""
    warnings: list[str] = field(default_factory=list)

    @property
    def scripts(self) -> list[str]:
        return [step for step in self.listed if isinstance(step, str)]

    @property
    def rubrics(self) -> list[str]:
        return [step["judge"] for step in self.listed if isinstance(step, dict)]


def collect_steps(application: Application, root: Path, program: Collection[str], *first: Path) -> Steps:
    """`program` lists the repository's files. The paths in `first` are searched first; the solver's is the last."""
    steps = Steps()
    for number, step in enumerate(application.steps, 1):
        folder = f"steps/{number}"
        if not step.script:
            copies = _rubric(application, number, step, first)
            steps.listed.append({"judge": f"eat/{folder}"})
        else:
            script = _find(application, number, step.script, first)
            if not script.is_file():
                raise UsageError(f"Step {number}, {step.script}, is a folder, and a script is expected.")
            if script.is_relative_to(root) and (own := script.relative_to(root).as_posix()) in program:
                steps.listed.append(own)
                continue
            copies = with_helpers(script)
            steps.listed.append(f"eat/{folder}/{script.name}")
            if beyond := _beyond(application, script, first[-1], copies):
                steps.warnings.append(
                    f"Step {number} was copied to eat/{folder}/, but names {listing(beyond)}, which was not. "
                    "Commit that, and fix the path in the copy."
                )
        steps.files |= {f"{folder}/{name}": content for name, content in copies.items()}
    if need := cluster_need(application):
        steps.warnings.append(need)
    return steps


def cluster_need(application: Application) -> str | None:
    """A warning, if a step sends its work to other machines."""
    for number, step in enumerate(application.steps, 1):
        script = application.find(step.script) if step.script else None
        if not script or not script.is_file():
            continue
        text = re.sub(r"(?m)^\s*#.*", "", "\n".join(map(clean_text, _scripts(script))))
        if programs := set(_CLUSTER.findall(text)):
            hosts = listing(set(_HOST_VARIABLE.findall(text)))
            return (
                f"Step {number} needs a cluster: it calls {listing(programs)}"
                f"{f', on the host in {hosts}' if hosts else ''}. Isolation hides your SSH keys from an eval, "
                "so set `isolation: off` in eat/config.yaml."
            )
    return None


def _scripts(script: Path) -> list[bytes]:
    try:
        return list(with_helpers(script).values())
    except UsageError:  # too large to copy, which is reported where it matters
        return []


def with_helpers(script: Path) -> dict[str, bytes]:
    """The script, and the files and folders beside it that it names, or that those name."""
    found = {script.name: clean_bytes(_content(script))}
    waiting = [script.name]
    while waiting:
        name = waiting.pop()
        words = {part for word in _WORD.findall(clean_text(found[name])) for part in word.split("/")}
        for other in sorted(script.parent.iterdir()):
            imported = other.suffix == ".py" and name.endswith(".py") and other.stem in words
            if other.name not in words and not imported:
                continue
            if other.is_dir():
                copies = {f"{other.name}/{path}": content for path, content in folder_files(other).items()}
            else:
                copies = {other.name: _content(other)} if other.is_file() else {}
            waiting += copies.keys() - found.keys()
            found = copies | found
    return found


def folder_files(folder: Path) -> dict[str, bytes]:
    names = []
    for name, entry in walk(folder):
        if entry.is_file() and not is_cache(name) and ".git" not in name.split("/"):
            names.append(name)
        if len(names) > _MAX_FILES:
            raise UsageError(f"{folder} has over {_MAX_FILES} files. Commit it with the program instead.")
    return {name: _content(folder / name) for name in sorted(names)}


def _content(file: Path) -> bytes:
    if file.stat().st_size > _MAX_COPIED:
        raise UsageError(f"{file} is too large to copy into eat/. Commit it with the program instead.")
    return clean_bytes(file.read_bytes()) if file.suffix in (".sh", ".md") else file.read_bytes()


def _find(application: Application, number: int, given: str, first: tuple[Path, ...]) -> Path:
    if not (found := application.find(given, *first)):
        raise UsageError(
            f"Step {number}, {given}, is no file, from here or from one above {application.file}."
        )
    return found


def _rubric(application: Application, number: int, step: Step, first: tuple[Path, ...]) -> dict[str, bytes]:
    """A folder for `eat judge`: the judge's fixed files, and its prompt as ENTRYPOINT.md."""
    prompt = _find(application, number, str(step.prompt), first)
    if prompt.is_dir():
        prompt = _find(application, number, f"{step.prompt}/ENTRYPOINT.md", first)
    files = folder_files(_find(application, number, step.rubric_folder, first)) if step.rubric_folder else {}
    return files | {"ENTRYPOINT.md": _content(prompt)}


def _beyond(application: Application, script: Path, solver: Path, copied: Collection[str]) -> set[str]:
    """The paths that a step names, and that exist around the application but not in its program."""
    words = (word.lstrip("/") for word in _WORD.findall(clean_text(script.read_bytes())))
    paths = {re.sub(r"^EVE_(SOLVER|OUTPUT)_ROOT/", "", word) for word in words if "/" in word}
    bases = [base for base in (script.parent, *application.file.parents) if base != base.parent]
    return {
        path
        for path in paths
        if path not in copied
        and not (solver / path).exists()
        and any((base / path).exists() for base in bases)
    }
