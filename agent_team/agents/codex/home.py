"""The folder and the settings that one Codex runs with. Of the user's own, it gets only the login."""

import json
import os
import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from agent_team.agents.claude.login import config_folder
from agent_team.agents.codex.login import LOGIN_FILE, codex_folder
from agent_team.agents.hooks import hook_handler
from agent_team.agents.profiles import Profile
from agent_team.agents.protocol import Setup
from agent_team.agents.skills import copy_skills, subagents_of
from agent_team.machine.files import link_chain, remove, write_whole
from agent_team.workspace.workspace import OTHER_AGENTS_STATE, Access, Workspace

# Features that contact OpenAI unasked, wait for a person, work on after a turn, or cost what the gateway
# can't count.
_FEATURES_OFF = (
    *(
        "apps",
        "plugins",
        "remote_plugin",
        "tool_suggest",
        "skill_mcp_dependency_install",
        "memories",
        "goals",
    ),
    *("image_generation", "browser_use", "computer_use", "in_app_updates", "daemon_auto_start", "fast_mode"),
    *("ultrafast_mode", "daemon_updates"),
    *(
        "api_key_model_discovery",
        "enable_request_compression",
        "unbounded_connection_retries",
        "shell_snapshot",
    ),
)


def prepare_home(workspace: Workspace, profile: Profile, setup: Setup, hooks: Path) -> Path:
    """Make the CODEX_HOME for a worktree, and clear all but the conversations from it.

    Each worktree has its own, since Codex's databases don't cope with many writers.
    """
    homes = workspace.places.work / OTHER_AGENTS_STATE / "codex"
    home = homes / setup.checkout.slot.name
    home.mkdir(parents=True, exist_ok=True)
    for entry in list(home.iterdir()):
        if entry.is_symlink() or not (entry.name == "sessions" or ".sqlite" in entry.name):
            remove(entry)
    write_whole(home / "config.toml", _settings(workspace, profile, setup, hooks))
    copy_skills(setup, home / "skills")
    for subagent in subagents_of(setup, ".toml"):
        fields = {
            "name": subagent.name,
            "description": subagent.description,
            "developer_instructions": subagent.instructions,
        }
        write_whole(home / f"agents/{subagent.name}.toml", _toml_file(fields))
    if _subscribed(profile):  # a link, as a refresh token works once and a copy would break the login
        (home / LOGIN_FILE).symlink_to((codex_folder(setup.env) / LOGIN_FILE).resolve())
    if setup.resume:
        others = [codex_folder(setup.env), *workspace.places.state.glob(f"*/{OTHER_AGENTS_STATE}/codex/*")]
        _fetch_conversation(setup.resume, home, others)
    return home


def codex_access(profile: Profile, setup: Setup, program: Path, own: list[Path]) -> Access:
    users = codex_folder(setup.env)
    access = setup.access
    writable = [*access.writable, *own]
    if _subscribed(profile):
        writable.append(users / LOGIN_FILE)
    return replace(
        access,
        writable=writable,
        readable=[*access.readable, *link_chain(program), program.resolve().parent],
        hidden=[users, config_folder(setup.env), Path.home() / ".agents"],
    )


def _subscribed(profile: Profile) -> bool:
    return bool(profile.provider and profile.provider.key is None)


def _settings(workspace: Workspace, profile: Profile, setup: Setup, hooks: Path) -> str:
    config = workspace.task.config
    provider = {
        "name": profile.name,
        "base_url": setup.env["OPENAI_BASE_URL"],
        "wire_api": "responses",
        # The harness does the retrying, so that the waits don't count against the agent's time.
        "request_max_retries": 0,
        "stream_max_retries": 0,
        "stream_idle_timeout_ms": 600_000,
    } | ({"requires_openai_auth": True} if _subscribed(profile) else {"env_key": "OPENAI_API_KEY"})
    handlers = [{"hooks": [hook_handler(hooks) | {"additionalContextLimit": 0}]}]
    settings = {
        "model": setup.model,
        "model_reasoning_effort": setup.effort,
        "model_provider": "eat",
        "model_providers": {"eat": provider},
        "approval_policy": "never",
        "sandbox_mode": "danger-full-access",  # its own sandbox hides GPUs and git's folder; EAT's is used
        "allow_login_shell": False,  # a profile would undo the worktree's PATH
        "shell_environment_policy": {"inherit": "all", "ignore_default_excludes": True},
        "background_terminal_max_timeout": int(
            1000 * max(config.shell_timeout, 2 * (config.eval_timeout or 0))
        ),
        "web_search": "disabled" if workspace.room or profile.config.base_url else None,
        "projects": {
            str(setup.checkout.root): {"trust_level": "untrusted"}
        },  # its .codex/ is the agents' to edit
        "project_doc_max_bytes": 0,
        "skills": {"bundled": {"enabled": False}},
        "hooks": {"PreToolUse": handlers, "PostToolUse": handlers},
        # A guidance's skill is chosen by its description, which a newer Codex leaves out by default.
        "features": dict.fromkeys((*_FEATURES_OFF, "omit_skill_descriptions"), False),
        "cli_auth_credentials_store": "file",
        "check_for_update_on_startup": False,
        "tui": {"auto_recap": False, "show_tooltips": False},
        "analytics": {"enabled": False},
        "feedback": {"enabled": False},
    }
    return _toml_file(settings)


def _toml_file(settings: Mapping[str, object]) -> str:
    return "".join(f"{name} = {_toml(value)}\n" for name, value in settings.items() if value is not None)


def _toml(value: object) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_toml(key)} = {_toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False)


def _fetch_conversation(session: str, home: Path, others: list[Path]) -> None:
    """Copy in a conversation that began elsewhere: the user's own, or another run's.

    Agents can write these folders, so a link that leads out of one is not followed.
    """
    for folder in (home, *others):
        for file in folder.glob("sessions/*/*/*/rollout-*.jsonl"):
            if file.name.endswith(f"-{session}.jsonl") and file.resolve().is_relative_to(folder.resolve()):
                copy = home / file.relative_to(folder)
                if not os.path.lexists(copy) and copy.resolve().is_relative_to(home.resolve()):
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(file, copy)
                return
