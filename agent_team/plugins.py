"""Finding strategies, agents and runners by name. The built-in ones register as any other package's do."""

import sys
import traceback
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any, Literal, get_args

from agent_team.errors import EatError, UsageError

Group = Literal["eat.strategies", "eat.agents", "eat.runners"]

_NOUNS = {"eat.strategies": "strategy", "eat.agents": "agent", "eat.runners": "runner"}


@cache
def _registered() -> tuple[EntryPoint, ...]:
    """Looking them up reads every installed package, so it is done once for all groups."""
    found = entry_points()
    return tuple(entry for group in get_args(Group) for entry in found.select(group=group))


def _installed(group: Group) -> list[EntryPoint]:
    return [entry for entry in _registered() if entry.group == group]


def plugin_names(group: Group) -> list[str]:
    """The names of the installed plug-ins. None of them is imported."""
    return sorted({entry.name for entry in _installed(group)})


def load_plugin(group: Group, name: str) -> Any:
    """The object that a package has registered under this name."""
    noun = _NOUNS[group]
    targets = {entry.value: entry for entry in _installed(group) if entry.name == name}
    if not targets:
        raise UsageError(f"There is no {noun} {name!r}. Choose from {', '.join(plugin_names(group))}.")
    if len(targets) > 1:
        raise UsageError(f"The {noun} {name!r} is registered twice: {' and '.join(targets)}. Uninstall one.")
    [entry] = targets.values()
    try:
        return entry.load()
    except Exception as error:
        raise UsageError(f"The {noun} {name!r} ({entry.value}) cannot be loaded: {error!r}") from error


def call_plugin(group: Group, name: str, argument: object, *, required_attribute: str) -> Any:
    """Call the plug-in with `argument`, and check that what it returns has the required attribute."""
    plugin = load_plugin(group, name)
    called = f"The {_NOUNS[group]} {name!r}, called with a {type(argument).__name__},"
    try:
        made = plugin(argument)
    except (EatError, OSError):
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)[1:]
        where = f", at line {frames[0].lineno} of {frames[0].filename}" if frames else ""
        raise EatError(f"{called} raised {error!r}{where}.") from error
    if not hasattr(made, required_attribute):
        kind = type(made).__name__
        raise EatError(f"{called} returned a value of type {kind}, which has no `{required_attribute}`.")
    return made


def whose_bug(error: BaseException) -> str:
    """Who is to blame for an unexpected exception: EAT, a plug-in from another package, or either."""
    plugins = _imported_from_other_packages()
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    # The innermost frame that is not a library's decides.
    for frame in reversed(frames):
        package = _package_of(frame.f_globals.get("__name__", ""))
        if package in plugins:
            return f"The plug-in {plugins[package]}"
        if package == __package__:
            break
    # EAT's own code also fails when a plug-in hands it a wrong value.
    return " or the plug-in ".join(["EAT", *plugins.values()])


def _imported_from_other_packages() -> dict[str, str]:
    """The name under which each plug-in was installed, by its top-level module."""
    entries = _registered()
    return {
        _package_of(entry.module): entry.dist.name if entry.dist else entry.module
        for entry in entries
        if entry.module in sys.modules and _package_of(entry.module) != __package__
    }


def _package_of(module: str) -> str:
    return module.partition(".")[0]
