"""The yardstick: a recorded run's Claude Code calls and evals, with no harness around them.

Usage, in a copy of the task: bare.py RECORD EVALS_AT_THE_ENDS EVALS_OF_ITERATION...
"""

import asyncio
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import claude_agent_sdk as sdk

MEMORY = Path("../memory").resolve()


async def allow(*_: Any) -> sdk.PermissionResultAllow:
    return sdk.PermissionResultAllow()


async def call(recorded: Path, n: int) -> None:
    folder = Path("..", recorded.name)
    if not folder.exists():
        shutil.copytree(".", folder)
    (MEMORY / f"artifacts/iter_{n}" / recorded.name).mkdir(parents=True)
    options = sdk.ClaudeAgentOptions(
        cwd=folder,
        env={"EAT_MEMORY": str(MEMORY), "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1"},
        system_prompt={"type": "preset", "preset": "claude_code"},
        setting_sources=[],
        permission_mode="default",
        can_use_tool=allow,
    )
    async with sdk.ClaudeSDKClient(options) as client:
        await client.query((recorded / "prompt.md").read_text())
        async for message in client.receive_response():
            if isinstance(message, sdk.ResultMessage) and message.is_error:
                sys.exit(f"Claude Code failed: {message}")


def evaluate(times: int) -> None:
    for _ in range(times):
        subprocess.run(["bash", "eat/eval.sh"], check=True, capture_output=True)


async def main(record: Path, at_the_ends: int, *evals: int) -> None:
    evaluate(at_the_ends)
    for n, times in enumerate(evals, 1):
        await call(record / f"iter_{n}/supervisor", n)
        await asyncio.gather(*(call(role, n) for role in (record / f"iter_{n}/phase1").iterdir()))
        evaluate(times)


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1]), *map(int, sys.argv[2:])))
