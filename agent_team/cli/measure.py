"""`eat eval`, `verify`, `doctor` and `gpu`."""

import os
import signal
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from agent_team.cli.common import Gpus, agent_socket, find_repo, record_of, require_run, say
from agent_team.cli.launch import Agents
from agent_team.cli.room import go_to_room
from agent_team.errors import EatError, UsageError
from agent_team.machine.gpus import LEASED, chosen_gpus, list_gpus, showing_only, with_gpu_variables
from agent_team.units import some

if TYPE_CHECKING:
    from agent_team.journal.history import History
    from agent_team.machine.git import Repo
    from agent_team.run.doctor import Finding
    from agent_team.run.ground import Ground


def evaluate(
    revision: Annotated[str | None, typer.Argument(metavar="[COMMIT]", help="Such as eat/best.")] = None,
    gpus: Gpus = None,
) -> None:
    """Run the eval once in a clean checkout, of a commit or of your files as they are. Nothing is promoted."""
    if os.environ.get(LEASED):
        raise UsageError("`eat eval` takes its own lease, so run it without `eat gpu`.")
    if socket := agent_socket():
        if revision:
            raise UsageError("An agent's `eat eval` scores its worktree. Check the commit out first.")
        with _asking(socket, {"ask": "eval"}) as answer:
            _show(answer["output"], answer["score"], answer["failure"], answer["remarks"])
        return
    import asyncio

    from agent_team.journal.journal import read_history
    from agent_team.referee.boundary import pinned_tree
    from agent_team.run import offline

    repo = find_repo()
    if revision:  # it may be the agents' code
        go_to_room(repo, read_history(record_of(repo)))
    ground, _ = _survey_working(repo, gpus, only_task=False)
    commit = ground.commit
    if revision:
        if not (named := repo.resolve(f"{revision}^{{commit}}")):
            raise UsageError(f"{revision!r} is not a commit.")
        commit = repo.commit(
            pinned_tree(repo, named, commit, ground.task.rules), "with the present task", named
        )
    result = asyncio.run(offline.evaluate(ground, commit, _waiting))
    _show(result.output, result.score, result.failure, [])


def verify(
    pairs: Annotated[
        int | None, typer.Argument(min=1, max=1000, metavar="[N]", help="Pairs of runs.")
    ] = None,
) -> None:
    """Measure the best against the baseline afresh, and give the gain with its interval."""
    import asyncio

    from agent_team.journal.lock import is_alive
    from agent_team.report.status import describe_gain, gain_of
    from agent_team.run import offline
    from agent_team.run.ground import survey

    repo = find_repo()
    history = require_run(repo, measured=True)
    if not is_alive(record_of(repo)):
        go_to_room(repo, history)
    if not history.has_gain:
        raise EatError("Nothing has been promoted yet, so there is no gain to verify.")
    asyncio.run(offline.verify(survey(repo, history.pinned.baseline_commit, history.launch.settings), pairs))
    verified = require_run(repo).verified
    assert verified
    say(f"Verified: {describe_gain(gain_of(verified))}")


def doctor(gpus: Gpus = None, agent: Agents = None) -> None:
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
        check_machine(None, gpus, agent or "claude", report)
        report(Finding("warn", "task", "there is none here yet; `eat init` writes one"))
    else:
        ground, history = _survey_working(repo, gpus, only_task=True)
        recorded = history.launch.settings.agent if history.launches else "claude"
        check_machine(ground, gpus, agent or recorded, report)
        if ground.commit != repo.head():
            report(
                Finding(
                    "warn",
                    "task",
                    f"{ground.task.folder}/ is checked as it is on disk; commit it before you run",
                )
            )
        asyncio.run(check_task(ground, history, report))
    raise typer.Exit(int("fail" in levels))


def gpu(
    command: Annotated[list[str] | None, typer.Argument(metavar="[-- COMMAND...]")] = None,
    count: Annotated[int, typer.Option(min=1, metavar="N", help="How many GPUs the command needs.")] = 1,
    gpus: Gpus = None,
) -> None:
    """Run a command alone on a GPU, or in the CPU slot if there is none. With no command, list the GPUs."""

    if not command:
        say(
            "\n".join(f"{g.index}  {g.name}  {g.uuid}" for g in list_gpus(os.environ)) or "No GPU is visible."
        )
    elif os.environ.get(LEASED):
        raise typer.Exit(_run(command, dict(os.environ)))
    elif socket := agent_socket():
        with _asking(socket, {"ask": "gpu", "count": count}) as answer:
            raise typer.Exit(_run(command, with_gpu_variables(os.environ, answer["env"])))
    else:
        raise typer.Exit(_run_leased(command, count, gpus))


def _run_leased(command: list[str], count: int, wanted: str | None) -> int:
    import asyncio

    from agent_team.machine.leases import Holder, Leases

    chosen = chosen_gpus(wanted, os.environ)

    def on_wait(holders: tuple[Holder, ...]) -> None:
        say(f"Waiting for {some([f'{holder.who} on {holder.device}' for holder in holders])}.", error=True)

    async def leased() -> int:
        async with Leases(chosen, os.environ).take(
            f"`eat gpu` in {Path.cwd()}", count=count, on_wait=on_wait
        ) as lease:
            return _run(command, showing_only(lease.gpus, os.environ))

    return asyncio.run(leased())


def _run(command: list[str], env: dict[str, str]) -> int:
    from agent_team.machine.keeper import die_with_parent

    try:
        child = subprocess.Popen(command, env=env | {LEASED: "1"}, preexec_fn=die_with_parent)
    except OSError as error:
        raise UsageError(f"Cannot run {command[0]}: {error.strerror}.") from None
    for signum in (signal.SIGTERM, signal.SIGINT):  # the lease must last as long as the command does
        signal.signal(signum, lambda number, _: child.send_signal(number))
    return child.wait() if child.wait() >= 0 else 128 - child.returncode


@contextmanager
def _asking(socket: Path, request: dict[str, Any]) -> Iterator[dict[str, Any]]:
    from agent_team.run.operator import ask

    with closing(ask(socket, request)) as answers:
        while "waiting" in (answer := next(answers)):
            say(f"Waiting for {answer['waiting']}.", error=True)
        yield answer


@contextmanager
def _waiting(behind: Sequence[str]) -> Iterator[None]:
    say(f"Waiting for {some(behind)}.", error=True)
    yield


def _show(output: str, score: float | None, failure: str, remarks: list[str]) -> None:
    for text in filter(None, [output.rstrip(), *remarks]):
        say(text)
    if score is None:
        raise EatError(f"No score: {failure}.")
    if not output.rstrip().rpartition("\n")[2].startswith("SCORE:") or remarks:
        say(f"SCORE: {score:.15g}")


def _survey_working(repo: "Repo", gpus: str | None, *, only_task: bool) -> tuple["Ground", "History"]:
    from agent_team.journal.journal import read_history
    from agent_team.run.ground import survey
    from agent_team.run.offline import working_commit
    from agent_team.run.settings import variables_from
    from agent_team.task.task import task_folder

    history = read_history(record_of(repo))
    recorded = history.launch.settings if history.launches else None
    folder = task_folder(repo, variables_from(os.environ, recorded, gpus).get("EAT_TASK"))
    return survey(repo, working_commit(repo, folder, only_task=only_task), recorded, gpus), history
