"""Which agent gets which of a launch's models."""

import pytest

from agent_team.agents.claude.plugin import plugin as claude
from agent_team.agents.plugin import AgentRequest, Wishes
from agent_team.task.config import Config
from agent_team.task.config.agents import AgentConfig

PROXY = {"ANTHROPIC_BASE_URL": "http://127.0.0.1:1"}


@pytest.mark.parametrize(
    ("names", "env", "model", "can_use"),
    [
        (["claude"], {}, "gpt-6.1-sol", False),
        (["claude"], PROXY, "gpt-6.1-sol", True),
        (["claude", "codex"], PROXY, "gpt-6.1-sol", False),
        (["claude", "renamed"], PROXY, "gpt-6.1-sol", False),
        (["claude", "codex"], PROXY, "qwen3", True),
        (["claude", "codex"], {}, "sonnet", True),
    ],
)
def test_claude_code_leaves_a_model_to_the_agent_that_is_made_for_it(names, env, model, can_use):
    task = Config(agents={"renamed": AgentConfig(program="codex")})
    request = AgentRequest(
        "claude", AgentConfig(program="claude"), task, env, Wishes(names, [model], None, {})
    )
    assert claude.can_use(request, model) == can_use
