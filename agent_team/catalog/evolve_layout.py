"""A folder as OpenEvolve, ShinkaEvolve or SkyDiscover lay it out: a program, its evaluator, and a config."""

import ast
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import yaml

from agent_team.errors import UsageError
from agent_team.machine.files import read_text

_PROGRAMS = ("initial_program.*", "initial.*")
_EVALUATORS = ("evaluator.py", "evaluator/evaluator.py", "evaluate.py")
_CONFIGS = ("config.yaml", "config.yml", "config*.yaml", "shinka*.yaml")
_DEFAULT_TIMEOUT = 300.0  # OpenEvolve's


@dataclass(frozen=True)
class EvolveFolder:
    """The parts of such a folder. Paths are relative to `root`."""

    root: Path
    program: str
    evaluator: str
    protocol: Literal["function", "script"]
    """The evaluator has `evaluate(program_path)`, or is ShinkaEvolve's script with `--results_dir`."""
    goal: str
    timeout: float | None
    features: tuple[str, ...]
    """Metrics that only sort programs into niches, and so are no part of the score."""


def is_evolve_folder(folder: Path) -> bool:
    has_evaluator = any((folder / name).is_file() for name in _EVALUATORS)
    return has_evaluator and bool(_programs(folder) or (folder / "initial_program").is_dir())


def evolve_folders(root: Path) -> list[str]:
    """The folders below `root` that are in this layout, as relative paths."""
    folders = (Path(folder) for folder, _, _ in os.walk(root))
    return sorted(folder.relative_to(root).as_posix() for folder in folders if is_evolve_folder(folder))


def read_evolve_folder(folder: Path) -> EvolveFolder:
    if not (programs := _programs(folder)):
        raise UsageError(
            f"{folder.name} has a folder in place of one initial_program file, and a script of its own to pack "
            "it. EAT can improve those files as they are: commit them, and write the eval with `eat init`."
        )
    evaluator = next(name for name in _EVALUATORS if (folder / name).is_file())
    is_script = "--results_dir" in read_text(folder / evaluator)
    config = _read_config(folder)
    features = _setting(config, "database", "feature_dimensions")
    return EvolveFolder(
        root=folder,
        program=programs[0].name,
        evaluator=evaluator,
        protocol="script" if is_script else "function",
        goal=_goal(folder, config),
        timeout=_timeout(config, None if is_script else _DEFAULT_TIMEOUT),
        features=tuple(map(str, features)) if isinstance(features, list) else (),
    )


def _programs(folder: Path) -> list[Path]:
    """The folder's initial programs, with a Python one first."""
    found = [path for pattern in _PROGRAMS for path in sorted(folder.glob(pattern)) if path.is_file()]
    sources = [path for path in found if path.suffix not in (".pyc", ".bak", ".orig")]
    return sorted(sources, key=lambda path: path.suffix != ".py")


def _read_config(folder: Path) -> object:
    file = next((path for pattern in _CONFIGS for path in sorted(folder.glob(pattern))), None)
    if not file:
        return {}
    try:
        return yaml.load(read_text(file).replace("\xa0", " ").expandtabs(2), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise UsageError(f"{file} is not valid YAML: {' '.join(str(error).split())}") from None


def _setting(config: Any, section: str, key: str) -> object:
    inner = config.get(section) if isinstance(config, dict) else None
    value = inner.get(key) if isinstance(inner, dict) else None
    return None if value in ("", "~", "null") else value


def _timeout(config: object, default: float | None) -> float | None:
    given = _setting(config, "evaluator", "timeout")
    if given is None:
        return default
    if not re.fullmatch(r"[0-9]+(\.[0-9]*)?", str(given)) or not float(str(given)):
        raise UsageError(f"`evaluator.timeout` is {given!r}, and must be a number of seconds above 0.")
    return float(str(given))


def _goal(folder: Path, config: object) -> str:
    """The words that the upstream tool gives its model. Empty if there are none."""
    for section, key in (("prompt", "system_message"), ("evo_config", "task_sys_msg")):
        message = _setting(config, section, key)
        if isinstance(message, str) and len(message.split()) > 1:  # one word names a template
            return message.strip()
    return _message_in_launcher(read_text(folder / "run_evo.py"))


def _message_in_launcher(source: str) -> str:
    """ShinkaEvolve's examples assign it in their launch script, which is read here and never run."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return ""
    for node in ast.walk(tree):
        if isinstance(node, ast.Assign | ast.keyword) and isinstance(node.value, ast.Constant):
            name = ast.unparse(node.targets[0]) if isinstance(node, ast.Assign) else node.arg or ""
            if "task_sys_msg" in name.lower() and isinstance(node.value.value, str):
                return node.value.value.strip()
    return ""
