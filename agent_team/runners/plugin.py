"""What a package registers under `eat.runners`, and how a launch finds it."""

from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, replace
from pathlib import Path

from agent_team.errors import UsageError
from agent_team.journal.journal import Journal
from agent_team.machine.git.repo import Repo
from agent_team.machine.room import this_room
from agent_team.plugins import call_plugin
from agent_team.runners.protocol import Runner
from agent_team.task.config import Config
from agent_team.task.config.runner import checked_hosts
from agent_team.task.task import Task
from agent_team.workspace.workspace import Workspace


@dataclass(frozen=True)
class RunnerRequest:
    """What a launch knows before it has changed anything."""

    config: Config
    variables: Mapping[str, str]
    """The variables that are recorded with the run."""
    env_before: Mapping[str, str]
    """The environment that EAT was started in."""
    env: Mapping[str, str]
    """The same, with the task's env.sh sourced."""


@dataclass(frozen=True)
class RunnerPlan:
    """A runner whose settings have been checked, and that is ready to be opened."""

    open: Callable[[Workspace, Journal, str], AbstractAsyncContextManager[Runner]]
    """Its last argument is the commit that holds the task."""
    remote: bool = False
    """Whether evals run on other machines, so that this one needs neither their GPUs nor their linked paths."""
    warnings: tuple[str, ...] = ()
    hidden: tuple[Path, ...] = ()
    """Files that agents and evals must not see, such as the runner's login."""
    withheld: tuple[str, ...] = ()
    """Variables that they must not get."""


def plan_runner(request: RunnerRequest) -> RunnerPlan:
    """Check the task's runner, before any money is spent.

    A runner's entry point is a function like this one. It raises `EatError` if it cannot be used, and starts nothing.
    """
    request.config.require_runner()
    plan: RunnerPlan = call_plugin("eat.runners", request.config.runner, request, required_attribute="open")
    if plan.remote and this_room():
        raise UsageError(
            "A clean room cannot reach other machines, nor vouch for them. Set `runner: local`, and give no --host."
        )
    return plan


def with_hosts(task: Task, listed: str | None) -> Task:
    """The task as `--host` changes it."""
    try:
        hosts = checked_hosts(tuple((listed or "").replace(",", " ").split()))
    except ValueError as error:
        raise UsageError(f"--host: {error}.") from None
    return replace(task, config=task.config.on_hosts(hosts)) if hosts else task


def check_links(repo: Repo, task: Task) -> None:
    """Evals that run on this machine need the linked paths here."""
    for link in task.config.link or ():
        if not (repo.root / link).exists():
            raise UsageError(f"`link` names {link}, which does not exist in {repo.root}.")
