"""Reads a team config, as models really write it, into a checked team."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from agent_team.strategies.team import config_values as values
from agent_team.strategies.team.config_lines import BEGIN, END, Line, find_block, join, quote, read_lines
from agent_team.strategies.team.config_outline import outline, split_role
from agent_team.strategies.team.config_workflow import read_workflow

LONGEST_REPLY = 1_000_000

# Safe as a folder name, a git ref component and a command's argument: no dot, slash or leading dash.
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")
_RESERVED = ("head", "supervisor")
_MAX_CHOICES_SHOWN = 30

T = TypeVar("T")


@dataclass(frozen=True)
class Role:
    name: str
    prompt: str
    timeout_s: float | None = None
    owns: tuple[str, ...] = ()  # gitignore-style; empty sets no limit
    gpus: tuple[int, ...] | None = None  # None: not given; (): no GPU
    budget_usd: float | None = None
    model: str | None = None
    agent: str | None = None
    starts_from: str | None = None  # "iter_7/rewriter", "iter_7" (its final merge) or "best"; None: head
    effort: str | None = None


@dataclass(frozen=True)
class TeamConfig:
    reflection: str
    roles: tuple[Role, ...]
    phases: tuple[tuple[str, ...], ...]
    success_criteria: str
    text: str  # the block with its markers; parsing it again gives the same roles and phases
    diagnosis: str  # the reply's text before the block
    budget_usd: float | None = None  # what the whole team asks for; None: what the iteration is offered


@dataclass(frozen=True)
class Allowed:
    """What this run lets a team ask for."""

    team_size: int
    models: tuple[str, ...]
    gpus: tuple[int, ...]
    agents: tuple[str, ...]
    lines: frozenset[str]  # the valid Starts From values besides "best"
    offered: tuple[str, ...] = ()  # the agents that the user listed, of which the supervisor is told
    described_strategies: Mapping[str, str] = field(default_factory=dict)  # and what it is told of these


class ConfigFault(Exception):
    """Everything that is wrong with a config, each fault exact enough for its author to fix."""

    def __init__(self, faults: Iterable[str]) -> None:
        self.faults: tuple[str, ...] = tuple(dict.fromkeys(faults))
        super().__init__(self.faults)

    def __str__(self) -> str:
        return "\n".join(self.faults)


def parse_team_config(reply: str, allowed: Allowed | None, *, markers_required: bool = True) -> TeamConfig:
    """The team in `reply`. With `allowed=None` it is read but not checked against any limit."""
    config, faults = _read_team(reply, allowed, markers_required)
    if faults:
        raise ConfigFault(faults)
    return config


def read_stored_config(text: str) -> TeamConfig:
    """A team from the journal. It was accepted when it was stored, so checks added since don't apply to it."""
    config, _ = _read_team(text, None, markers_required=True)
    return config


def _read_team(reply: str, allowed: Allowed | None, markers_required: bool) -> tuple[TeamConfig, list[str]]:
    """The team as far as it can be read, and its faults. Raises ConfigFault if there is no team at all."""
    if len(reply) > LONGEST_REPLY:
        raise ConfigFault([f"The text has {len(reply):,} characters; the limit is {LONGEST_REPLY:,}."])
    try:
        diagnosis, block = find_block(reply, markers_required=markers_required)
        written_roles, sections = outline(list(read_lines(block)))
    except ValueError as error:
        raise ConfigFault([str(error)]) from None
    if not written_roles:
        raise ConfigFault(["There is no role. Begin each with `### Role: name`, then `**Prompt:**`."])
    faults: list[str] = []
    roles = tuple(_read_role(name, lines, allowed, faults) for name, lines in written_roles)
    names = [role.name for role in roles]
    # Names that differ in case alone would share a folder on macOS.
    faults += [
        f"{count} roles are named {quote(name)}, case aside. Give each its own name."
        for name, count in Counter(name.lower() for name in names).items()
        if count > 1
    ]
    if allowed and len(roles) > allowed.team_size:
        faults.append(f"There are {len(roles)} roles, but the team size is at most {allowed.team_size}.")
    phases, workflow_faults = read_workflow(sections.get("workflow", []), names)
    budget_usd = None
    try:
        budget_usd = values.read_budget(join(sections.get("team budget", [])).partition("\n")[0])
    except ValueError as error:
        faults.append(f"Team Budget {error}.")
    config = TeamConfig(
        reflection=join(sections.get("reflection", [])),
        roles=roles,
        phases=phases,
        success_criteria=join(sections.get("success criteria", [])),
        text="\n".join([BEGIN, *block, END]),
        diagnosis=diagnosis,
        budget_usd=budget_usd,
    )
    return config, faults + workflow_faults


def _read_role(name: str, lines: list[Line], allowed: Allowed | None, faults: list[str]) -> Role:
    prompt, settings, found = split_role(lines)

    def setting(label: str, read: Callable[[str], T]) -> T | None:
        try:
            return read(settings[label]) if label in settings else None
        except ValueError as error:
            found.append(f"{label} {error}.")
            return None

    role = Role(
        name=name,
        prompt=prompt,
        timeout_s=setting("Timeout", values.read_timeout),
        owns=setting("Owns", values.read_owns) or (),
        gpus=setting("GPUs", values.read_gpus),
        budget_usd=setting("Budget", values.read_budget),
        model=setting("Model", values.read_model),
        effort=setting("Effort", values.read_effort),
        agent=setting("Agent", values.read_agent),
        starts_from=setting("Starts From", values.read_starts_from),
    )
    if not _NAME.fullmatch(name):
        found.append(
            "a name is 1 to 64 ASCII letters, digits, `_` or `-`, and starts with a letter or a digit, "
            "like kernel_tuner. Rename it."
        )
    elif name.lower() in _RESERVED:
        found.append("that name is reserved. Rename it.")
    if allowed:
        found += _beyond(role, allowed)
    faults += [f"Role {quote(name)}: {fault}" for fault in found]
    return role


def _beyond(role: Role, allowed: Allowed) -> Iterator[str]:
    if role.model and role.model not in allowed.models:
        yield f"Model {quote(role.model)} is not available. {_choices(allowed.models)}"
    if role.agent and role.agent not in allowed.agents:
        yield f"Agent {quote(role.agent)} is not available. {_choices(allowed.agents)}"
    if unknown := [str(gpu) for gpu in role.gpus or () if gpu not in allowed.gpus]:
        yield f"GPU {', '.join(unknown)} is not in this run. {_choices(map(str, allowed.gpus))}"
    if role.starts_from not in (None, "best", *allowed.lines):
        newest = sorted(allowed.lines, key=lambda line: (len(line.partition("/")[0]), line), reverse=True)
        yield f"Starts From {quote(role.starts_from or '')} does not exist. {_choices(['best', *newest])}"


def _choices(choices: Iterable[str]) -> str:
    shown = ", ".join(list(choices)[:_MAX_CHOICES_SHOWN])
    return f"Choose from {shown}, or leave the line out." if shown else "Leave the line out."
