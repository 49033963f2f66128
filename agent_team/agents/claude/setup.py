"""What Claude Code is started with, whether the SDK drives it or it has a terminal."""

import re
from collections.abc import Mapping
from pathlib import Path

from agent_team.agents.claude.login import config_folder, has_writable_config
from agent_team.agents.claude.metering import SessionMeter
from agent_team.agents.profiles import Profile
from agent_team.agents.protocol import Setup
from agent_team.gateway.cache import CACHE_LIFE_VARIABLE
from agent_team.gateway.faults import Fault
from agent_team.machine.files import write_whole
from agent_team.workspace.workspace import AGENTS_STATE, Workspace

# Tools that are turned off: they need a person, or manage worktrees and time, which is the harness's job.
UNATTENDED = (
    *("AskUserQuestion", "EnterPlanMode", "ExitPlanMode", "EnterWorktree", "ExitWorktree"),
    *("CronCreate", "CronDelete", "CronList", "ScheduleWakeup", "RemoteTrigger", "PushNotification"),
    *("SendMessage", "ListAgents", "ReportFindings"),
)
# Set by a Claude Code session that launches EAT; an agent is not part of that session.
_OUTER_SESSION = re.compile(
    r"CLAUDECODE$|CLAUDE_(?:PID$|ENV_FILE|PROJECT_DIR|PLUGIN_|EFFORT$)"
    r"|CLAUDE_CODE_(?:ENTRYPOINT|SSE_PORT|SESSION|CHILD_SESSION|EXECPATH|MESSAGING)"
)
_OTHER_LOGIN = re.compile(r"ANTHROPIC_(?:API_KEY|CUSTOM_HEADERS)$|CLAUDE_CODE_(?:USE_|OAUTH_)")
_MODEL_VARIABLES = (
    *("ANTHROPIC_MODEL", "ANTHROPIC_SMALL_FAST_MODEL", "CLAUDE_CODE_SUBAGENT_MODEL"),
    *(f"ANTHROPIC_DEFAULT_{size}_MODEL" for size in ("HAIKU", "SONNET", "OPUS", "FABLE")),
)
_OUTPUT_LIMIT = "CLAUDE_CODE_MAX_OUTPUT_TOKENS"
_DAY_MS = str(24 * 3600 * 1000)


def claude_variables(workspace: Workspace, profile: Profile, setup: Setup) -> dict[str, str]:
    config = workspace.task.config
    shell_seconds = max(config.shell_timeout, 2 * (config.eval_timeout or 0))
    env = {"BASH_DEFAULT_TIMEOUT_MS": str(int(shell_seconds * 1000)), "BASH_MAX_TIMEOUT_MS": _DAY_MS}
    env |= {name: value for name, value in setup.env.items() if not _OUTER_SESSION.match(name)}
    env |= {
        "CLAUDE_CODE_TMPDIR": str(setup.checkout.scratch / "agent"),
        "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1",
        "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",
        # They are for a person at the keyboard, and their descriptions are paid for in every request.
        "CLAUDE_CODE_DISABLE_BUNDLED_SKILLS": "1",
        "CLAUDE_CODE_DISABLE_WORKFLOWS": "1",
        "CLAUDE_CODE_DISABLE_REFUSAL_FALLBACK": "1",
        "CLAUDE_CODE_MAX_RETRIES": "2",  # enough to renew a login; longer waits are the harness's
        "DISABLE_AUTOUPDATER": "1",
    }
    if profile.provider and profile.provider.key is not None:
        env = {name: value for name, value in env.items() if not _OTHER_LOGIN.match(name)}
    # Another provider lacks the models that Claude Code picks for sub-agents and background requests.
    if profile.config.base_url and setup.model:
        env |= dict.fromkeys(_MODEL_VARIABLES, setup.model)
    if not has_writable_config(env):  # a read-only home
        env["CLAUDE_CONFIG_DIR"] = str(workspace.places.work / AGENTS_STATE)
    if setup.effort:
        env["CLAUDE_CODE_EFFORT_LEVEL"] = setup.effort
    return env | _cost_variables(setup, env)


def session_meter(workspace: Workspace, setup: Setup, env: Mapping[str, str]) -> SessionMeter | None:
    """What follows a Claude Code process that the gateway does not meter."""
    if not setup.meter:
        return None
    folder = workspace.places.work / AGENTS_STATE if workspace.isolated else config_folder(env)
    return SessionMeter(setup.meter, setup.listener, folder / "projects")


def _cost_variables(setup: Setup, env: Mapping[str, str]) -> dict[str, str]:
    found: dict[str, str] = {}
    if setup.cache_life != "auto":
        found[CACHE_LIFE_VARIABLE] = setup.cache_life
    elif setup.meter and setup.meter.wants_hour_cache:
        found[CACHE_LIFE_VARIABLE] = "1h"
    if setup.meter:
        users_limit = env.get(_OUTPUT_LIMIT, "")
        if limit := setup.meter.choose_output_limit(int(users_limit) if users_limit.isdecimal() else None):
            found[_OUTPUT_LIMIT] = str(limit)
    return found


def ending_fault(last_words: str) -> Fault:
    gone = "No conversation found" in last_words or "requires a valid session" in last_words
    return Fault("lost" if gone else "crash", f"Claude Code ended: {last_words[-600:]}")


def rules_file(setup: Setup) -> Path:
    """Write the rules to a file, since a long task would not fit on the command line."""
    write_whole(setup.checkout.shims / "rules.md", setup.rules)
    return setup.checkout.shims / "rules.md"
