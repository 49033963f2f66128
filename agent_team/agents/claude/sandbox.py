"""What an isolated Claude Code gets of the user's config folder: the login, and nothing of their own work."""

import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from agent_team.agents.claude.login import (
    claude_program,
    config_folder,
    logs_in_by_variable,
    users_own_work,
)
from agent_team.agents.codex.login import codex_folder
from agent_team.agents.protocol import Setup
from agent_team.machine.state import home_folder
from agent_team.workspace.workspace import AGENTS_STATE, Access, Workspace

# These configure the user's own sessions, so agents must not write them. Missing ones are created, or an
# agent could create them.
_CONFIG_FILES = {"settings.json": "{}\n", "settings.local.json": "{}\n", "CLAUDE.md": ""}
_CONFIG_FOLDERS = ("agents", "commands", "hooks", "rules", "skills", "plugins")


def claude_access(workspace: Workspace, setup: Setup, env: Mapping[str, str]) -> Access:
    folder = config_folder(env)
    private = workspace.places.work / AGENTS_STATE
    (private / "projects").mkdir(parents=True, exist_ok=True)
    if setup.resume:
        _fetch_session(setup.resume, private, [folder, *workspace.places.state.glob(f"*/{AGENTS_STATE}")])
    readable = [*setup.access.readable, Path(claude_program())]
    access = replace(setup.access, readable=readable, hidden=[*setup.access.hidden, codex_folder(env)])
    if logs_in_by_variable(env) or folder == private:
        return replace(access, replaced={folder: private})
    # A stored login is renewed in place, and a copy of it would break it. So the folder itself is writable.
    for name, content in _CONFIG_FILES.items():
        with suppress(FileExistsError), (folder / name).open("x") as file:
            file.write(content)
    for name in _CONFIG_FOLDERS:
        with suppress(FileExistsError):
            (folder / name).mkdir()
    with suppress(OSError):  # Claude Code rewrites this, so the agent gets a copy
        shutil.copyfile(home_folder(env) / ".claude.json", setup.checkout.scratch / "home/.claude.json")
    return replace(
        access,
        writable=[*access.writable, folder],
        readable=[*access.readable, *(folder / name for name in _CONFIG_FILES)],
        hidden=[*access.hidden, *users_own_work(env), *(folder / name for name in _CONFIG_FOLDERS)],
        replaced={folder / "projects": private / "projects"},
    )


def _fetch_session(session: str, private: Path, others: list[Path]) -> None:
    """Copy in a conversation that began elsewhere: the user's own, another run's, or one without isolation."""

    def files(folder: Path) -> list[Path]:
        return [
            file for project in folder.glob("projects/*") if (file := project / f"{session}.jsonl").is_file()
        ]

    if not files(private) and (found := [file for other in others for file in files(other)]):
        (private / "projects" / found[0].parent.name).mkdir(exist_ok=True)
        shutil.copy(found[0], private / "projects" / found[0].parent.name)
