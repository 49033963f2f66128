"""The Python API, which the package exports and the commands are built on.

The engine is imported inside the functions that need it, so that `status` and `stop` answer quickly.
"""

import inspect
import logging
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from types import UnionType
from typing import TYPE_CHECKING

from agent_team.errors import EatError, UsageError
from agent_team.home import check_run_name, record_path
from agent_team.journal.durable import restore_if_lost
from agent_team.journal.lock import is_alive
from agent_team.machine.git.repo import Repo
from agent_team.report.summary import Summary, keep_summary, quick_summary, stamp, summarise, with_head
from agent_team.run.catalogue import no_run
from agent_team.run.operator import stop_run
from agent_team.run.request import LaunchRequest, read_budget, read_count, read_effort, read_hosts, read_team

if TYPE_CHECKING:
    from agent_team.journal.events import AnyEvent
    from agent_team.journal.history import History
    from agent_team.report.status import Status
    from agent_team.run.background import CallSoon, Job
    from agent_team.run.plan import Plan
    from agent_team.run.stop_switch import StopSwitch

StrPath = str | os.PathLike[str]
OnEvent = Callable[["AnyEvent"], object]

_log = logging.getLogger("agent_team")


def run(
    path: StrPath = ".",
    *,
    budget: float | None = None,
    iterations: int | None = None,
    strategy: str | None = None,
    team_size: int | None = None,
    team: StrPath | None = None,
    persistent: bool | None = None,
    agent: str | Iterable[str] | None = None,
    effort: str | None = None,
    gpus: str | int | Iterable[int] | None = None,
    hosts: str | Iterable[str] | None = None,
    run: str | None = None,
    new: bool = False,
    env: Mapping[str, str] | None = None,
    on_event: OnEvent | None = None,
) -> "Status":
    """Start a run in the repository at `path`, or continue it, and return its status once it has ended.

    The arguments up to `new` are the flags of `eat run`; one that is left out keeps its recorded value.
    `budget` is in dollars, and `run` names one of several runs. `env` is the whole environment of the run, in
    place of `os.environ`. `on_event` is called in this thread with each event of the journal.

    Raises `UsageError` for wrong arguments or task files, and `EatError` if the run fails. A KeyboardInterrupt
    stops the run as `eat stop --now` does, and is then raised again.
    """
    from agent_team.run.background import wait_for

    request = _request(
        budget, iterations, strategy, team_size, team, persistent, agent, effort, gpus, hosts, run, new
    )
    return wait_for(_job(path, request, env, on_event))


async def run_async(
    path: StrPath = ".",
    *,
    budget: float | None = None,
    iterations: int | None = None,
    strategy: str | None = None,
    team_size: int | None = None,
    team: StrPath | None = None,
    persistent: bool | None = None,
    agent: str | Iterable[str] | None = None,
    effort: str | None = None,
    gpus: str | int | Iterable[int] | None = None,
    hosts: str | Iterable[str] | None = None,
    run: str | None = None,
    new: bool = False,
    env: Mapping[str, str] | None = None,
    on_event: OnEvent | None = None,
) -> "Status":
    """`run` for a notebook or another event loop, on which `on_event` is called.

    Cancelling it stops the run as `eat stop --now` does: unfinished work is kept, and a later call goes on.
    """
    from agent_team.run.background import await_for

    request = _request(
        budget, iterations, strategy, team_size, team, persistent, agent, effort, gpus, hosts, run, new
    )
    return await await_for(_job(path, request, env, on_event))


def status(path: StrPath = ".", *, run: str | None = None) -> "Status":
    """Where the run stands, alive or not: the keys of `eat status --json`, as attributes."""
    from agent_team.report.status import Status

    with closing(_repo_at(path)) as repo:
        return Status.model_validate(summary_of(repo, _name(run))["status"])


def stop(path: StrPath = ".", *, run: str | None = None, now: bool = False, wait: bool = True) -> bool:
    """End the run, whichever process it is in. False if it was not going.

    Agents get a last turn and their work is judged, unless `now` ends everything at once. Without `wait`,
    this returns as soon as the run has been told.
    """
    record = _repo_at(path).root / record_path(_name(run))
    return stop_run(record, now=now, wait=wait)


def summary_of(repo: Repo, name: str) -> Summary:
    """A run's status as data and as text, without reading a long journal where that can be avoided."""
    return with_head(_summary_of_record(repo, name), repo)


def _summary_of_record(repo: Repo, name: str) -> Summary:
    record = repo.root / record_path(name)
    restore_if_lost(record)
    if summary := quick_summary(record):
        return summary
    from agent_team.journal.journal import read_history

    # Asked before and after the reading: a run that starts or ends meanwhile was not interrupted.
    was_alive = is_alive(record)
    read_at = stamp(record)
    history = read_history(record)
    if not history.launches:
        raise no_run(repo, name)
    if was_alive or is_alive(record):
        return summarise(history)
    return keep_summary(record, history, read_at)


def play(
    plan: "Plan",
    switch: "StopSwitch",
    on_event: Callable[["AnyEvent", "History"], None],
    on_notice: Callable[[str], None],
    on_ready: Callable[[], None] = lambda: None,
) -> "History":
    """Carry out a launch in this thread. Raises `EatError` if the run fails."""
    from agent_team.run.run import Observer, launch

    preflight = plan.preflight
    with ExitStack() as stack:
        log: OnEvent | None = None
        if project := preflight.task.config.wandb:
            from agent_team.report.wandb_log import WandbLog

            name = preflight.options.name or None
            log = stack.enter_context(
                WandbLog(project, preflight.repo.root, run=name, env=preflight.env, on_fault=on_notice)
            )

        def hear(event: "AnyEvent", history: "History") -> None:
            on_event(event, history)
            if log:
                log(event)

        history = launch(plan, Observer(hear, on_notice, on_ready, summarise), switch)
    record = preflight.record
    keep_summary(record, history, stamp(record))
    if history.state.state == "failed":
        raise EatError(history.state.reason)
    return history


def _job(
    path: StrPath, request: LaunchRequest, env: Mapping[str, str] | None, on_event: OnEvent | None
) -> "Job[Status]":
    folder = Path(path).expanduser().absolute()
    shell = dict(os.environ if env is None else env)
    if on_event is not None and not callable(on_event):
        raise UsageError(f"`on_event` takes a function, not {on_event!r}.")
    if inspect.iscoroutinefunction(on_event):
        raise UsageError("`on_event` is not awaited. Give a plain function, which may start a task.")
    for name, value in shell.items():
        if not isinstance(name, str) or not isinstance(value, str):
            raise UsageError(f"`env` takes strings only, which {name!r} or its value is not.")

    def tell(event: "AnyEvent") -> None:
        try:
            if on_event:
                on_event(event)
        except Exception:  # a fault in a program's logging must not end a run that is being paid for
            _log.exception("on_event failed on the event %s; the run goes on", event.type)

    def job(switch: "StopSwitch", call_soon: "CallSoon") -> "Status":
        from agent_team.run.plan import plan_launch

        def pass_on(event: "AnyEvent", _history: "History") -> None:
            call_soon(lambda: tell(event))

        with closing(_repo_at(folder)) as repo:  # or its git processes would stay with the caller's
            plan = plan_launch(repo, request, shell, preload=True)
            if switch.pressed:
                raise EatError("The launch was stopped before it began.")
            play(plan, switch, pass_on, _log.info)
        return status(folder, run=request.name or None)

    return job


def _request(
    budget: float | None,
    iterations: int | None,
    strategy: str | None,
    team_size: int | None,
    team: StrPath | None,
    persistent: bool | None,
    agent: str | Iterable[str] | None,
    effort: str | None,
    gpus: str | int | Iterable[int] | None,
    hosts: str | Iterable[str] | None,
    run: str | None,
    new: bool,
) -> LaunchRequest:
    _check_type("strategy", strategy, str, "a name")
    _check_type("team", team, str | os.PathLike, "the path of a file")
    _check_type("persistent", persistent, bool, "True or False")
    _check_type("effort", effort, str, "a word such as 'high'")
    _check_type("new", new, bool, "True or False")  # the text "no" is true, and would archive the run
    host_list = _comma_list(hosts)
    return LaunchRequest(
        name=_name(run),
        budget_usd=read_budget(budget),
        iterations=read_count("iterations", iterations),
        strategy=strategy,
        team_size=read_count("team size", team_size),
        team=read_team(None if team is None else Path(team)),
        persistent=persistent,
        agent=_comma_list(agent),
        effort=read_effort(effort),
        gpus=_comma_list(gpus),
        hosts=read_hosts(None if host_list is None else [host_list]),
        new=new,
    )


def _check_type(argument: str, given: object, kind: type | UnionType, expected: str) -> None:
    if given is not None and not isinstance(given, kind):
        raise UsageError(f"`{argument}` takes {expected}, not {given!r}.")


def _comma_list(given: str | int | Iterable[str | int] | None) -> str | None:
    if given is None:
        return None
    if isinstance(given, Iterable) and not isinstance(given, str):
        return ",".join(map(str, given))
    return str(given)


def _name(run: str | None) -> str:
    _check_type("run", run, str, "a name")
    return "" if run is None else check_run_name(run)


def _repo_at(path: StrPath) -> Repo:
    folder = Path(path).expanduser()
    if not folder.is_dir():
        raise UsageError(f"{folder} is not a folder. Give the path of the task's repository.")
    return Repo.find(folder)
