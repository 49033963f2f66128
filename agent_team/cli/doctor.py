"""`eat doctor`."""

import os
from typing import TYPE_CHECKING

import typer

from agent_team.cli.common import Gpus, Hosts, find_repo, say
from agent_team.cli.launch import Agents
from agent_team.cli.measure import preflight_working_tree
from agent_team.errors import UsageError

if TYPE_CHECKING:
    from agent_team.run.doctor import Finding


def doctor(gpus: Gpus = None, agent: Agents = None, host: Hosts = None) -> None:
    """Check the machine and the login, and prove that the eval measures the candidate. Calls no model."""
    import asyncio

    from agent_team.run.doctor import Finding, check_machine, check_task

    levels = set()

    def report(finding: "Finding") -> None:
        levels.add(finding.level)
        say(f"{finding.level.upper():<5} {finding.topic}: {finding.text}")

    try:
        repo = find_repo()
    except UsageError:
        repo = None
    if not repo or not ((repo.root / "eat").is_dir() or os.environ.get("EAT_TASK")):
        check_machine(None, gpus, agent or os.environ.get("EAT_AGENT") or "claude", report)
        report(Finding("warn", "task", "there is none here yet; `eat init` writes one"))
        if host:
            report(Finding("warn", "host", "a host is checked only with a task, so --host was not used"))
    else:
        preflight, history = preflight_working_tree(repo, gpus, host, only_task=True)
        recorded = history.launch.settings.agent if history.launches else "claude"
        check_machine(preflight, gpus, agent or preflight.env.get("EAT_AGENT") or recorded, report)
        if preflight.commit != repo.head():
            report(
                Finding(
                    "warn",
                    "task",
                    f"{preflight.task.folder}/ is checked as it is on disk; commit it before you run",
                )
            )
        asyncio.run(check_task(preflight, history, report))
    raise typer.Exit(int("fail" in levels))
