"""A guidance's sub-agent definitions, in Claude Code's format or Codex's, read so that either program can use them."""

import re
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from agent_team.machine.files import read_text, walk

_FRONT_MATTER = re.compile(r"---[ \t]*\n(.*?)\n---[ \t]*(?:\n|$)(.*)", re.DOTALL)
_NAME = re.compile(r"[A-Za-z0-9][\w-]{0,63}", re.ASCII)


@dataclass(frozen=True)
class SubAgent:
    """A definition's text alone. Agents write these files, so any hooks, servers and provider are left out."""

    name: str
    description: str
    instructions: str


def read_subagents(folder: Path | None, preferred_suffix: str) -> tuple[list[SubAgent], list[str]]:
    """The valid definitions, and the fault of each other file. Of two with one name, the preferred format wins."""
    if not folder or folder.is_symlink() or not folder.is_dir():
        return [], []
    files = [folder / name for name, entry in walk(folder) if entry.is_file(follow_symlinks=False)]
    found: dict[str, SubAgent] = {}
    faults = []
    for file in sorted(files, key=lambda file: (file.suffix != preferred_suffix, file)):
        if file.suffix not in (".md", ".toml") or file.stem.upper() == "README":
            continue
        try:
            subagent = _parse(file)
            found.setdefault(subagent.name, subagent)
        except (ValueError, yaml.YAMLError, RecursionError) as error:
            reason = str(error).partition("\n")[0]
            faults.append(f"The sub-agent {file.relative_to(folder)} is left out: {reason}")
    return list(found.values()), faults


def _parse(file: Path) -> SubAgent:
    text = read_text(file)
    fields: Any
    if file.suffix == ".toml":
        fields = tomllib.loads(text)
        instructions = fields.get("developer_instructions")
    elif parts := _FRONT_MATTER.match(text.lstrip()):
        fields = yaml.load(parts[1].expandtabs(2), yaml.BaseLoader)
        instructions = parts[2]
    else:
        raise ValueError("it does not begin with front matter between two `---` lines")
    if not isinstance(fields, dict) or not isinstance(fields.get("description"), str):
        raise ValueError("it has no description")
    if not isinstance(instructions, str) or not instructions.strip():
        raise ValueError("it has no instructions")
    name = str(fields.get("name") or file.stem)
    if not _NAME.fullmatch(name):
        raise ValueError("its name may hold only letters, digits, `_` and `-`")
    return SubAgent(name, fields["description"].strip(), instructions.strip())
