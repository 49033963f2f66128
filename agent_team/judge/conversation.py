"""Claude Code as a judge: it reads its folder, and writes only its logs. It has no shell and no web."""

from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import claude_agent_sdk as sdk

from agent_team.agents.subagents import SubAgent
from agent_team.errors import EatError
from agent_team.judge.card import BadCard, Card
from agent_team.judge.folder import LOGS
from agent_team.prompts import render

_FILE_TOOLS = ("Read", "Glob", "Grep", "Write", "Edit")
_MAX_TURNS = 100
_TRIES = 2
_VARIABLES = {
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",
    "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1",
    "CLAUDE_CODE_DISABLE_CLAUDE_MDS": "1",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "CLAUDE_CODE_MAX_RETRIES": "2",  # the harness handles longer outages
}


class NoVerdict(EatError):
    """The judge gave no verdict, so the files have neither passed nor failed."""

    exit_code = 75


async def ask_judge(
    folder: Path,
    home: Path,
    prompt: str,
    subagents: Sequence[SubAgent],
    model: str | None,
    read_card: Callable[[], Card],
) -> Card:
    """The judge's card. If the first one can't be used, the judge is told why, once."""
    options = _options(folder, home, subagents, model)
    stderr: deque[str] = deque(maxlen=5)
    options.stderr = stderr.append
    try:
        async with sdk.ClaudeSDKClient(options) as client:
            for _ in range(_TRIES):
                await _turn(client, prompt)
                try:
                    return read_card()
                except BadCard as fault:
                    problem = f"{LOGS}/score.yaml can't be used: {fault}."
                    prompt = f"{problem} Write it again."
    except sdk.ClaudeSDKError as error:
        raise NoVerdict(f"The judge's program failed: {error} {' '.join(stderr)}") from None
    raise NoVerdict(f"The judge gave no verdict. {problem}")


async def _turn(client: sdk.ClaudeSDKClient, prompt: str) -> None:
    await client.query(prompt)
    async for message in client.receive_response():
        if isinstance(message, sdk.SystemMessage) and message.subtype == "model_fallback":
            raise NoVerdict("The judge's model was refused, and another model's score would not compare.")
        if isinstance(message, sdk.ResultMessage) and message.is_error:
            raise NoVerdict(f"The judge's model failed: {message.result or message.subtype}")


def _options(
    folder: Path, home: Path, subagents: Sequence[SubAgent], model: str | None
) -> sdk.ClaudeAgentOptions:
    async def permit(tool: str, arguments: dict[str, Any], _: object) -> sdk.PermissionResult:
        """Asked for every write, and for a read outside the folder."""
        target = (folder / str(arguments.get("file_path", ""))).resolve()
        if tool in ("Write", "Edit") and target.is_relative_to(folder / LOGS):
            return sdk.PermissionResultAllow()
        return sdk.PermissionResultDeny(
            message=f"A judge reads only its own folder, and writes only in {LOGS}/."
        )

    return sdk.ClaudeAgentOptions(
        cwd=folder,
        model=model,
        env=_VARIABLES | {"CLAUDE_CONFIG_DIR": str(home)},
        system_prompt=render("judge_rules", folder=folder),
        tools=[*_FILE_TOOLS, "Agent"] if subagents else list(_FILE_TOOLS),
        agents={
            agent.name: sdk.AgentDefinition(
                description=agent.description,
                prompt=f"{render('judge_rules', folder=folder)}\n\n{agent.instructions}",
                tools=list(_FILE_TOOLS),
            )
            for agent in subagents
        },
        setting_sources=[],
        strict_mcp_config=True,
        verbatim_prompts=True,
        permission_mode="default",
        can_use_tool=permit,
        max_turns=_MAX_TURNS,
        max_buffer_size=64 * 2**20,
    )
