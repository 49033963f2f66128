"""Laying out a guidance's skills where an agent program loads them, outside the agent's tree."""

import json
import shutil
from pathlib import Path

from agent_team.agents.protocol import Setup
from agent_team.machine.files import remove, walk, write_whole


def skills_plugin(setup: Setup) -> Path | None:
    """A Claude Code plugin with the skills alone: the guidance itself could bring hooks and servers along."""
    plugin = setup.checkout.shims / "guidance"
    if not copy_skills(setup, plugin / "skills"):
        return None
    write_whole(plugin / ".claude-plugin/plugin.json", json.dumps({"name": "guidance"}))
    return plugin


def copy_skills(setup: Setup, target: Path) -> bool:
    """False if there are none. Agents write the source, so links are left out: they could lead through a wall."""
    remove(target)
    if not setup.skills or setup.skills.is_symlink() or not setup.skills.is_dir():
        return False
    for name, entry in walk(setup.skills):
        if entry.is_file(follow_symlinks=False):
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(entry.path, target / name)
    return target.is_dir()
