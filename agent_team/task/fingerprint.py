"""Telling the changes to a task that can change a score from those that can't."""

import hashlib
import posixpath
from collections.abc import Mapping

from agent_team.machine.git.repo import Entry
from agent_team.task.config import Config

SCORE_SETTINGS = frozenset(
    {
        "direction",
        "zero_is_valid",
        "eval_env",
        "eval_gpus",
        "editable",
        "protect",
        "link",
        "writable",
        "isolation",
    }
)
"""A new setting that can change what an eval prints, or what its score means, has to be listed here."""

# In the task's folder: what only agents, hooks and the harness read.
_NOT_FOR_THE_EVAL = (
    "config.yaml",
    "config.yml",
    "task.md",
    "CLAUDE.md",
    "AGENTS.md",
    "README.md",
    ".gitignore",
    "snapshot.sh",
    "done.sh",
    "profile.sh",
    "guidance",
)


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode(errors="replace")).hexdigest()[:16]


def scoring_fingerprint(
    pinned: Mapping[str, Entry], folder: str, config: Config, eval_command: str | None, eval_text: str
) -> str:
    """A hash of all that can change a score.

    `pinned` holds the files that agents can't edit. Those that are only for agents or the harness are left
    out, unless `eval_text`, the eval's code, names them.
    """
    inert = [f"{folder}/{name}" for name in _NOT_FOR_THE_EVAL]
    inert += [posixpath.normpath(path) for path in config.references]
    inert += [word for agent in config.agents.values() for word in agent.command]
    inert = [path for path in inert if path.startswith(f"{folder}/") and not _is_read(path, eval_text)]
    files = sorted(
        (path, entry.mode, entry.sha)
        for path, entry in pinned.items()
        if not any(path == other or path.startswith(f"{other}/") for other in inert)
    )
    settings = sorted(config.model_dump(include=set(SCORE_SETTINGS)).items())
    return digest(files, settings, eval_command)


def _is_read(path: str, eval_text: str) -> bool:
    name = posixpath.basename(path)
    code = (line for line in eval_text.splitlines() if not line.lstrip().startswith("#"))
    return name == "eval.sh" or any(name in line for line in code)
