"""Which agents' hosts and keys a clean room lets in. A key in the environment is not enough to open a host."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import pairwise

from agent_team.agents.codex.login import KEY_VARIABLES
from agent_team.agents.plugin import agent_configs, plugin_of
from agent_team.errors import EatError
from agent_team.home import check_run_name, record_path
from agent_team.journal.journal import read_history
from agent_team.machine.git.repo import Repo
from agent_team.run.settings import agent_names, variables_from
from agent_team.task.config import Config
from agent_team.task.config.agents import AgentConfig
from agent_team.task.task import load_config, task_folder


def room_agents(repo: Repo, env: Mapping[str, str], command: Sequence[str]) -> dict[str, AgentConfig]:
    """The agents that the command's --agent names, else those of EAT_AGENT, else those of the recorded run."""
    words = [part for word in command for part in word.split("=", 1)]
    named = [after for before, after in pairwise(words) if before == "--agent"]
    runs = [after for before, after in pairwise(words) if before == "--run"]
    config = Config()
    recorded = None
    with suppress(EatError):  # the command inside says what is wrong, if it needs these
        history = read_history(repo.root / record_path(check_run_name(runs[-1]) if runs else ""))
        recorded = history.launch.settings if history.launches and "--new" not in command else None
    with suppress(EatError):
        config = load_config(
            repo, repo.head(), task_folder(repo, variables_from(env, recorded, None).get("EAT_TASK"))
        )
    from_shell = env.get("EAT_AGENT", "").strip()
    if recorded and recorded.overruled.get("EAT_AGENT") == from_shell:  # the launch's --agent still counts
        from_shell = ""
    names = (named[-1] if named else from_shell) or (recorded.agent if recorded else "claude")
    known = agent_configs(config)
    return {name: known[name] for name in agent_names(names) if name in known}


def login_variables(agents: Mapping[str, AgentConfig]) -> set[str]:
    names = {name for agent in agents.values() for name in plugin_of(agent).key_variables(agent)}
    if not names.isdisjoint(KEY_VARIABLES):
        names.add("OPENAI_BASE_URL")
    return names


def uses_codex_login(agents: Mapping[str, AgentConfig], env: Mapping[str, str]) -> bool:
    return any(plugin_of(agent).uses_codex_login(agent, env) for agent in agents.values())
