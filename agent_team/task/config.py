"""Reading eat/config.yaml."""

import difflib
from collections.abc import Callable
from typing import Annotated, Literal

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from agent_team.errors import UsageError
from agent_team.task.agents import AgentConfig, with_built_in
from agent_team.task.ensemble import EnsembleConfig
from agent_team.units import parse_dollars, parse_duration, parse_fraction

_UNSET = ("", "~", "null", "Null", "NULL")
_SPELLINGS = {"maximise": "maximize", "minimise": "minimize", "false": "off", "no": "off"}


def _from_text(parse: Callable[[str], object]) -> BeforeValidator:
    return BeforeValidator(lambda value: parse(value) if isinstance(value, str) else value)


def _min_gain(text: str) -> float:
    if "%" not in text and parse_fraction(text) >= 0.1:
        raise ValueError(f"{text!r} is ambiguous; add a percent sign, as in 0.5%")
    return parse_fraction(text)


Seconds = Annotated[float, _from_text(parse_duration), Field(gt=0)]
Dollars = Annotated[float, _from_text(parse_dollars)]
Count = Annotated[int, Field(ge=1, le=1000)]
Items = Annotated[tuple[str, ...], _from_text(lambda text: [item.strip() for item in text.split(",")])]
Joined = Annotated[str, BeforeValidator(lambda v: ",".join(map(str, v)) if isinstance(v, list) else v)]
_Word = _from_text(lambda text: _SPELLINGS.get(text.lower(), text.lower()))


class Price(BaseModel):
    """Dollars for a million tokens. Cache prices default to Anthropic's multiples of the input price."""

    model_config = ConfigDict(frozen=True, extra="forbid")
    input: Dollars
    output: Dollars
    cache_read: Dollars | None = None
    cache_write: Dollars | None = None
    cache_write_1h: Dollars | None = None


class Config(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    editable: Items | None = None
    protect: Items = ()
    link: Items | None = None
    writable: Items = ()
    isolation: Annotated[Literal["auto", "required", "off"], _Word] = "auto"

    direction: Annotated[Literal["maximize", "minimize"], _Word] = "maximize"
    eval_timeout: Seconds | None = None
    eval_cost: Dollars = 0
    eval_env: Items = ()
    eval_gpus: Count = 1
    calibration_runs: Annotated[int, Field(ge=2, le=1000)] | None = None
    max_repeats: Count | None = None
    min_gain: Annotated[float, _from_text(_min_gain)] = 0
    allow_zero_baseline: bool = False
    zero_is_valid: bool = False

    runner: Annotated[Literal["local", "ray"], _Word] = "local"
    ray_address: str | None = None
    ray_gpu: str | None = None

    ensemble: EnsembleConfig = EnsembleConfig()
    iteration_share: Annotated[float, _from_text(parse_fraction), Field(gt=0, le=1)] = 0.25
    agents: Annotated[dict[str, AgentConfig], BeforeValidator(with_built_in)] = Field(
        default={}, validate_default=True
    )
    gateway: bool = True
    prices: dict[str, Price] = {}
    role_timeout: Seconds = 3600
    shell_timeout: Seconds = 3600
    grace: Seconds = 10
    min_free_gb: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 1
    notify: str | None = None

    # Defaults for the variables of the same names, and read as those are.
    gpus: Joined | None = None
    supervisor_model: str | None = None
    agent_models: Joined | None = None
    supervisor_refresh_cost: str | None = None
    team_wall_min: str | None = None

    @property
    def key_variables(self) -> tuple[str, ...]:
        """Secrets, whatever they are called."""
        return tuple(agent.key_env for agent in self.agents.values() if agent.key_env)

    @property
    def sign(self) -> int:
        """Multiply a score by this, and higher is better."""
        return 1 if self.direction == "maximize" else -1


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
    # An empty setting is an omitted one. But a direction is never guessed, and an unknown key is still misspelt.
    optional = Config.model_fields.keys() - {"direction"}
    return {word: value for word, value in found.items() if value is not None or word not in optional}


def _explain(place: tuple[int | str, ...], kind: str, message: str, given: object) -> str:
    key = ".".join(map(str, place))
    if kind == "extra_forbidden":
        sections: dict[object, type[BaseModel]] = {"ensemble": EnsembleConfig, "agents": AgentConfig}
        section = Config if len(place) == 1 else sections.get(place[0], Price)
        known = list(section.model_fields)
        nearest = difflib.get_close_matches(str(place[-1]).lower(), known, n=1, cutoff=0)
        return f"unknown key `{key}`; did you mean `{nearest[0]}`?"
    if kind == "value_error":
        return f"`{key}`: {message.removeprefix('Value error, ')}"
    return f"`{key}` is missing" if kind == "missing" else f"`{key}` is {given!r}: {message.lower()}"
