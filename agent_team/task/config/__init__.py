"""Reading eat/config.yaml."""

import difflib
from typing import Annotated, Literal, get_args

import yaml
from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from agent_team.errors import UsageError
from agent_team.task.config.agents import AgentConfig, with_built_in
from agent_team.task.config.billing import BillingSettings
from agent_team.task.config.ensemble import EnsembleConfig
from agent_team.task.config.outside import OutsideSettings
from agent_team.task.config.runner import RunnerSettings
from agent_team.task.config.scoring import ScoringSettings
from agent_team.task.config.teams import TeamSettings
from agent_team.task.config.values import Items, Joined, Seconds, Word

_UNSET = ("", "~", "null", "Null", "NULL")


class Config(ScoringSettings, RunnerSettings, BillingSettings, TeamSettings, OutsideSettings):
    """Every setting of a task."""

    editable: Items | None = None
    protect: Items = ()
    link: Items | None = None
    writable: Items = ()
    isolation: Annotated[Literal["auto", "required", "off"], Word] = "auto"

    ensemble: EnsembleConfig = EnsembleConfig()
    agents: Annotated[dict[str, AgentConfig], BeforeValidator(with_built_in)] = Field(
        default={}, validate_default=True
    )
    grace: Seconds = 10
    min_free_gb: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 1
    notify: str | None = None

    profile: str | None = None
    """The shell command that `eat profile` runs. eat/profile.sh overrides it."""
    gpus: Joined | None = None
    """The default for the variable of the same name, and read as that is."""

    @property
    def key_variables(self) -> tuple[str, ...]:
        """Secrets, whatever they are called."""
        return tuple(agent.key_env for agent in self.agents.values() if agent.key_env)


def parse_config(text: str, name: str) -> Config:
    try:
        # Every scalar stays text: YAML's own typing reads `off` as false, `1e-3` as a word and `1:30` as 90.
        document = yaml.compose(text.replace("\xa0", " ").expandtabs(2), yaml.BaseLoader)
        data = {} if document is None else _plain(document, name, depth=0) or {}
    except (yaml.YAMLError, RecursionError) as error:
        problem = " ".join(str(error).replace('in "<unicode string>", ', "at ").split())
        hint = ' Put quotes around a pattern that begins with *, as in "*.py".' if "alias" in problem else ""
        raise UsageError(f"{name} is not valid YAML: {problem}.{hint}") from None
    if not isinstance(data, dict):
        raise UsageError(f"{name} must hold `key: value` lines, with a space after each colon.")
    try:
        return Config.model_validate(data)
    except ValidationError as error:
        faults = [
            _explain(fault["loc"], fault["type"], fault["msg"], fault["input"]) for fault in error.errors()
        ]
        raise UsageError(f"{name}: " + "; ".join(faults)) from None


def _plain(node: yaml.Node, name: str, depth: int) -> object:
    if depth > 4:
        raise UsageError(f"{name}, line {node.start_mark.line + 1}: no setting is nested this deep.")
    if isinstance(node, yaml.SequenceNode):
        return [item for child in node.value if (item := _plain(child, name, depth + 1)) is not None]
    if not isinstance(node, yaml.MappingNode):
        text = node.value.strip()
        if len(text) > 1 and text[0] in "\u201c\u2018" and text[-1] in "\u201d\u2019":
            text = text[1:-1]
        return None if text in _UNSET else text
    found: dict[str, object] = {}
    for key, value in node.value:
        if (word := str(key.value)) in found:
            raise UsageError(f"{name}, line {key.start_mark.line + 1}: `{word}` is set twice. Keep one.")
        found[word] = _plain(value, name, depth + 1)
    # An empty setting counts as omitted, except that an empty direction or an unknown key is still an error.
    optional = Config.model_fields.keys() - {"direction"}
    return {word: value for word, value in found.items() if value is not None or word not in optional}


def _explain(place: tuple[int | str, ...], kind: str, message: str, given: object) -> str:
    key = ".".join(map(str, place))
    if kind == "extra_forbidden":
        known = list(_section_at(place[:-1]).model_fields)
        nearest = difflib.get_close_matches(str(place[-1]).lower(), known, n=1, cutoff=0)
        return f"unknown key `{key}`; did you mean `{nearest[0]}`?"
    if kind == "value_error":
        return f"`{key}`: {message.removeprefix('Value error, ')}"
    return f"`{key}` is missing" if kind == "missing" else f"`{key}` is {given!r}: {message.lower()}"


def _section_at(place: tuple[int | str, ...]) -> type[BaseModel]:
    """The group of settings that these keys lead to."""
    section: type[BaseModel] = Config
    for key in place:
        if field := section.model_fields.get(str(key)):
            section = _section_in(field.annotation) or section
    return section


def _section_in(annotation: object) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_section_in, get_args(annotation))), None)
