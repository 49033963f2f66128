"""What the commands that measure have in common."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agent_team.cli.common import agent_socket, preflight_for, record_of, say
from agent_team.errors import UsageError
from agent_team.units import some

if TYPE_CHECKING:
    from agent_team.journal.history import History
    from agent_team.machine.git.repo import Repo
    from agent_team.run.preflight import Preflight


def refuse_agents_hosts(hosts: Sequence[str] | None) -> None:
    if hosts and agent_socket():
        raise UsageError("The run decides where an agent's commands are measured. Leave out --host.")


def echo(stream: int, data: bytes) -> None:
    with suppress(OSError):  # as in `eat gpu ... | head`
        (file := (sys.stdout if stream == 1 else sys.stderr).buffer).write(data)
        file.flush()


def warn(text: str) -> None:
    say(f"Warning: {text}", error=True)


@contextmanager
def asking(socket: Path, request: dict[str, Any]) -> Iterator[dict[str, Any]]:
    from agent_team.run.operator import ask

    with closing(ask(socket, request)) as answers:
        while {"waiting", "stream"} & (answer := next(answers)).keys():
            if "waiting" in answer:
                say(f"Waiting for {answer['waiting']}.", error=True)
            else:
                echo(answer["stream"], answer["data"].encode("latin-1"))
        yield answer


@contextmanager
def say_waiting(behind: Sequence[str]) -> Iterator[None]:
    say(f"Waiting for {some(behind)}.", error=True)
    yield


def find_task(repo: "Repo") -> tuple[str, "History"]:
    """The task's folder, and the run so far."""
    from agent_team.journal.journal import read_history
    from agent_team.run.settings import variables_from
    from agent_team.task.task import task_folder

    history = read_history(record_of(repo))
    recorded = history.launch.settings if history.launches else None
    return task_folder(repo, variables_from(os.environ, recorded, None).get("EAT_TASK")), history


def preflight_working_tree(
    repo: "Repo", gpus: str | None, hosts: Sequence[str] | None, *, only_task: bool
) -> tuple["Preflight", "History"]:
    from agent_team.run.offline import working_commit

    folder, history = find_task(repo)
    recorded = history.launch.settings if history.launches else None
    commit = working_commit(repo, folder, only_task=only_task)
    return preflight_for(repo, commit, recorded, gpus, hosts), history
