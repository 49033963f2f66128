"""What a launch means. Flags beat variables, variables beat the record, and the record beats config.yaml."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from agent_team.errors import UsageError
from agent_team.journal.events import Settings
from agent_team.machine.gpu.devices import parse_gpu_list
from agent_team.run.request import MAX_TEAM_SIZE, LaunchRequest
from agent_team.strategies.team.plugin import count_roles
from agent_team.task.config import Config
from agent_team.units import parse_dollars, parse_duration

T = TypeVar("T")

# Recorded with the run, so that `eat resume` needs none of them. An empty value withdraws one.
VARIABLES = (
    "EAT_GPUS",
    "SUPERVISOR_MODEL",
    "AGENT_MODELS",
    "ANTHROPIC_MODEL",
    "SUPERVISOR_REFRESH_COST",
    "EAT_PAUSE_FILE",
    "TEAM_WALL_MIN",
    "AGENT_TIMEOUT_ENFORCE",
    "CLAUDE_EXTRA_DISALLOWED",
    "EVAL_CMD",
    "EAT_TASK",
    "EAT_RAY_ADDRESS",
    "CODEX_MODEL",
)
_VARIABLES_WITH_A_FLAG = ("EAT_GPUS", "EAT_AGENT")
_ON = ("1", "true", "yes", "on")
_OFF = ("0", "false", "no", "off")


@dataclass(frozen=True)
class LaunchOptions:
    """Everything that flags, variables, the record and config.yaml decide together. `resolve` makes it, once."""

    name: str
    """Empty for the unnamed run."""
    settings: Settings
    """The part that is recorded for later launches. Its budget is 0 if nobody has given one yet."""
    agents: tuple[str, ...]
    gpus: tuple[int, ...]
    supervisor_model: str | None
    agent_models: tuple[str, ...]
    default_model: str | None
    refresh_usd: float | None
    pause_file: Path | None
    team_wall_seconds: float | None
    enforce_timeouts: bool
    disallowed: tuple[str, ...]
    notify: str | None


def resolve(
    request: LaunchRequest, env: Mapping[str, str], recorded: Settings | None, config: Config
) -> LaunchOptions:
    settings = _settings(request, env, recorded)
    variables = settings.variables

    def read(name: str, key: str | None, parse: Callable[[str], T]) -> T | None:
        """The variable `name`, or else the config's `key`."""
        text = variables.get(name, getattr(config, key) if key else None)
        try:
            return parse(text) if text else None
        except ValueError as error:
            source = name if name in variables else f"`{key}` in config.yaml"
            raise UsageError(f"{source}: {error}.") from None

    own_model = read("ANTHROPIC_MODEL", None, str)
    models = read("AGENT_MODELS", "agent_models", _words) or ((own_model,) if own_model else ())
    return LaunchOptions(
        name=request.name,
        settings=settings,
        agents=agent_names(settings.agent),
        gpus=read("EAT_GPUS", "gpus", parse_gpu_list) or (),
        supervisor_model=read("SUPERVISOR_MODEL", "supervisor_model", str) or own_model,
        agent_models=models,
        default_model=own_model if own_model in models or not models else models[0],
        refresh_usd=read("SUPERVISOR_REFRESH_COST", "supervisor_refresh_cost", parse_dollars),
        pause_file=read("EAT_PAUSE_FILE", None, Path),
        team_wall_seconds=read("TEAM_WALL_MIN", "team_wall_min", _minutes) or None,
        enforce_timeouts=read("AGENT_TIMEOUT_ENFORCE", None, _switch) is not False,
        disallowed=read("CLAUDE_EXTRA_DISALLOWED", None, _words) or (),
        notify=config.notify,
    )


def variables_from(env: Mapping[str, str], recorded: Settings | None, gpus: str | None) -> dict[str, str]:
    """The recorded variables, with what the shell and `--gpus` now say."""
    found = dict(recorded.variables) if recorded else {}
    found |= {name: env[name].strip() for name in VARIABLES if _speaks(name, env, recorded)}
    if found.get("EAT_PAUSE_FILE"):
        found["EAT_PAUSE_FILE"] = str(Path(found["EAT_PAUSE_FILE"]).expanduser().absolute())
    if gpus is not None:
        found["EAT_GPUS"] = gpus
    return found


def agent_names(text: str) -> tuple[str, ...]:
    """The names in `--agent`. One may come twice, to give it more of a race."""
    if not (names := tuple(text.lower().replace(",", " ").split())):
        raise UsageError("--agent needs a name, such as codex or claude,codex.")
    return names


def _speaks(name: str, env: Mapping[str, str], recorded: Settings | None) -> bool:
    """Whether the shell's variable counts. A value that a flag has overruled stays overruled until it changes."""
    if name not in env:
        return False
    return not recorded or recorded.overruled.get(name) != env[name].strip()


def _settings(request: LaunchRequest, env: Mapping[str, str], recorded: Settings | None) -> Settings:
    values: dict[str, Any] = recorded.model_dump() if recorded else {"budget_usd": request.default_budget_usd}
    for name, value in vars(request).items():
        if name in Settings.model_fields and value is not None:
            values[name] = value
    if request.team is not None or request.strategy is not None:
        values["team"] = request.team
        values["strategy"] = request.strategy or "team"
    if request.team is not None and request.team_size is None:
        values["team_size"] = max(values.get("team_size", 0), _roles_in(request.team))
    agent = request.agent
    if agent is None and _speaks("EAT_AGENT", env, recorded):
        agent = env["EAT_AGENT"].strip() or None
    if agent is not None:
        values["agent"] = ",".join(agent_names(agent))
    values["variables"] = variables_from(env, recorded, request.gpus)
    values["overruled"] = _overruled(request, env, recorded)
    return Settings.model_validate(values)


def _overruled(request: LaunchRequest, env: Mapping[str, str], recorded: Settings | None) -> dict[str, str]:
    found = dict(recorded.overruled) if recorded else {}
    for name, flag in zip(_VARIABLES_WITH_A_FLAG, (request.gpus, request.agent), strict=True):
        if flag is not None and name in env:
            found[name] = env[name].strip()
        elif _speaks(name, env, recorded):
            found.pop(name, None)
    return found


def _roles_in(team_file: str) -> int:
    """The size that a team file needs, within the limits of `--team-size`."""
    default: int = Settings.model_fields["team_size"].default
    return min(max(default, count_roles(team_file)), MAX_TEAM_SIZE)


def _minutes(text: str) -> float:
    return parse_duration(text, bare_unit=60)


def _words(text: str) -> tuple[str, ...]:
    """Split at commas and spaces, but not inside a rule's brackets, as in `Bash(git push:*)`."""
    return tuple(re.findall(r"[^\s,(]+(?:\([^)]*\))?", text))


def _switch(text: str) -> bool:
    if text.lower() not in (*_ON, *_OFF):
        raise ValueError(f"{text!r} is neither 1 nor 0")
    return text.lower() in _ON
