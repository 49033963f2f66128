"""What an EvE experiment says about its program, its evaluation, its guidance and its loop."""

import posixpath
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agent_team.errors import UsageError
from agent_team.scaffold.eve.documents import Document, Unresolved, compose, read_document

_UNSET = ("", "~", "null", "Null", "NULL")
_SECTIONS = ("editable", "evaluation")
_NEEDED = ("name", "path", "github_url", "commit", "editable", "evaluation_steps", "evaluation")
_CARRIED = frozenset(
    {"name", "path", "github_url", "commit", "editable.files", "editable.folders", "evaluation_steps"}
    | {"evaluation.steps", "evaluation.scalar_score_expression", "evaluation.failure_score"}
    | {"optimizer", "loop", "logger"}
)
# These say where EvE keeps a run, or name its own classes.
_BOOKKEEPING = frozenset({"label", "run_timestamp", "run_id", "run_root", "evaluation.immutable_renderer"})


@dataclass(frozen=True)
class Step:
    """One step of the evaluation: a script, or else a judge with its prompt."""

    script: str | None = None
    prompt: str | None = None
    rubric_folder: str | None = None


@dataclass(frozen=True)
class Settings:
    """A document's values, by dotted keys."""

    file: Path
    document: Document

    def get(self, key: str) -> Any:
        """None for a value that is absent or empty."""
        value: Any = self.document
        for part in key.split("."):
            value = self.resolved(key, value.get(part)) if isinstance(value, dict) else None
        return None if not value or value in _UNSET else value

    def resolved(self, key: str, value: Any) -> Any:
        if isinstance(value, Unresolved):
            raise UsageError(f"{self.file}: Hydra can't resolve `{key}`: {value.reason}.")
        return value

    def as_text(self, key: str, value: object) -> str:
        if not isinstance(self.resolved(key, value), str):
            raise UsageError(f"{self.file}: `{key}` must be text, and is {value!r}.")
        return str(value).strip()

    def text(self, key: str) -> str | None:
        value = self.get(key)
        return None if value is None else self.as_text(key, value)

    def number(self, key: str) -> float | None:
        text = self.text(key)
        try:
            return None if text is None else float(text)
        except ValueError:
            raise UsageError(f"{self.file}: `{key}` must be a number, and is {text!r}.") from None

    def items(self, key: str) -> list[Any]:
        value = self.get(key) or []
        return value if isinstance(value, list) else [value]


@dataclass(frozen=True)
class Application:
    """An experiment, read from its top-level file or from its application file."""

    file: Path
    name: str
    path: str | None
    url: str | None
    commit: str | None
    files: tuple[str, ...]
    folders: tuple[str, ...]
    steps: tuple[Step, ...]
    settings: Settings
    left: tuple[str, ...]
    """The keys that have no counterpart in a task."""

    def find(self, given: str, *first: Path) -> Path | None:
        """EvE's paths start from its own root, which is some folder above the file."""
        places = (base / Path(given).expanduser() for base in (*first, *self.file.parents))
        return next((place.resolve() for place in places if place.exists()), None)


def read_application(file: Path, overrides: tuple[str, ...] = ()) -> Application:
    """`file` is an experiment or its application. `overrides` are in Hydra's syntax."""
    document = _merged(read_document(file))
    top = file
    if overrides or _needs_hydra(file, document):
        document, top = compose(file, overrides)
        document = _merged(document)
    settings = Settings(top, document)
    application = Application(
        file=file.resolve(),
        name=settings.text("name") or file.stem,
        path=settings.text("path"),
        url=settings.text("github_url"),
        commit=settings.text("commit"),
        files=_editable(settings, "editable.files"),
        folders=_editable(settings, "editable.folders"),
        steps=_steps(settings),
        settings=settings,
        left=_left_over(document),
    )
    _require_whole(application, top)
    return application


def _merged(document: Document) -> Document:
    """The application's keys may stand at the top, or under `application:`."""
    if not isinstance(inner := document.get("application"), dict):
        return document
    return {key: value for key, value in document.items() if key != "application"} | inner


def _needs_hydra(file: Path, document: Document) -> bool:
    has_variables = "${" in repr([document.get(key) for key in (*_NEEDED, "loop", "optimizer")])
    has_steps = "evaluation_steps" in document or "evaluation" in document
    is_one_of_several = file.resolve().parent.name == "application" and not has_steps
    return "defaults" in document or has_variables or is_one_of_several


def _editable(settings: Settings, key: str) -> tuple[str, ...]:
    found = tuple(posixpath.normpath(settings.as_text(key, item)) for item in settings.items(key))
    if outside := [path for path in found if path.startswith("/") or path.split("/")[0] == ".."]:
        raise UsageError(f"{settings.file}: `{key}` names {outside[0]}, which is outside the application.")
    return found


def _steps(settings: Settings) -> tuple[Step, ...]:
    old = settings.items("evaluation_steps")
    new = settings.items("evaluation.steps")
    if old and new and old != new:
        raise UsageError(f"{settings.file} has both `evaluation_steps` and `evaluation.steps`. Keep one.")
    key = "evaluation_steps" if old else "evaluation.steps"
    steps = []
    for number, given in enumerate(old or new, 1):
        if isinstance(given, dict):
            judge = Settings(settings.file, given)
            if not (prompt := judge.text("prompt")):
                raise UsageError(f"{settings.file}: step {number} of `{key}` is a judge with no `prompt`.")
            steps.append(Step(prompt=prompt, rubric_folder=judge.text("immutable")))
        elif (path := settings.as_text(key, given)).lower().endswith(".md"):
            steps.append(Step(prompt=path))
        else:
            steps.append(Step(script=path))
    return tuple(steps)


def _left_over(document: Document) -> tuple[str, ...]:
    values: dict[str, object] = {}
    for key, value in document.items():
        if key in _SECTIONS and isinstance(value, dict):
            values |= {f"{key}.{name}": item for name, item in value.items()}
        else:
            values[key] = value
    present = [key for key, value in values.items() if value and value not in (*_UNSET, "False")]
    used = _CARRIED - {"commit"} if "path" in present else _CARRIED
    return tuple(key for key in present if key not in used and key not in _BOOKKEEPING)


def _require_whole(application: Application, file: Path) -> None:
    if bool(application.path) == bool(application.url) or (application.url and not application.commit):
        raise UsageError(f"{file} must give either `path`, or `github_url` and `commit`.")
    if not application.files and not application.folders:
        raise UsageError(f"{file} names nothing under `editable.files` or `editable.folders`.")
    if not application.steps:
        raise UsageError(
            f"{file} has neither `evaluation_steps` nor `evaluation.steps`. "
            "Name the experiment's top-level file, whose `defaults` choose the evaluation."
        )
