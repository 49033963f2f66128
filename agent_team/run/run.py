"""One launch of a run, from taking the lock to its last journal line."""

import asyncio
import os
import time
import traceback
import uuid
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, closing, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from agent_team.agents.tmux import Tmux
from agent_team.errors import EatError
from agent_team.journal import events as e
from agent_team.journal.durable import forget_removed
from agent_team.journal.history import History
from agent_team.journal.journal import Journal
from agent_team.journal.ledger import BudgetScope
from agent_team.journal.lock import locked
from agent_team.loop.control import Control
from agent_team.loop.ending import is_stop
from agent_team.loop.loop import run_loop
from agent_team.machine.clock import Clock
from agent_team.machine.files import remove, write_whole
from agent_team.machine.process.commands import Processes
from agent_team.machine.sockets import Message, serving
from agent_team.plugins import whose_bug
from agent_team.referee.branch import restore_branch
from agent_team.referee.evaluator import Evaluator
from agent_team.referee.pinning import pin_task
from agent_team.referee.referee import Referee
from agent_team.referee.verify import verify
from agent_team.run.backup import keep_record
from agent_team.run.engine import build_engine
from agent_team.run.folders import archive, tidy, work_folder
from agent_team.run.full_disk import outlasting_full_disk
from agent_team.run.operator import OPERATOR_SOCKET, publish_address
from agent_team.run.plan import Plan
from agent_team.run.preflight import open_evaluator
from agent_team.run.record import Record
from agent_team.run.stop_switch import StopSwitch
from agent_team.run.takeover import require_own_branch
from agent_team.run.unbooked import book_owed
from agent_team.run.watchers import EvalWatch, Lookout, Notifier


@dataclass(frozen=True)
class Observer:
    """Whoever started the launch: the command line, or a Python program."""

    on_event: Callable[[e.AnyEvent, History], None]
    on_notice: Callable[[str], None]
    """Hears what happens before the journal is open."""
    on_ready: Callable[[], None]
    """Called once the starting score is known."""
    summarise: Callable[[History], Message]
    """Makes the answer to `eat status`."""


def launch(plan: Plan, observer: Observer, switch: StopSwitch) -> History:
    """Run until the run ends, or `switch` is pressed."""
    preflight = plan.preflight
    record = preflight.record
    name = preflight.options.name
    with locked(record), closing(preflight.repo), Clock() as clock:
        require_own_branch(preflight.repo, name)  # again, as another worktree may have launched meanwhile
        if plan.new:
            for notice in archive(preflight.repo, name):
                observer.on_notice(notice)
        with closing(Journal(record, preflight.redactor)) as journal:
            journal.listeners.append(lambda event: observer.on_event(event, journal.history))
            if not journal.history.launches:
                run_id = f"{time.strftime('%y%m%d')}-{uuid.uuid4().hex[:6]}"
                journal.append(e.RunStarted(run_id=run_id, name=name))
            run = _Run(plan, journal, clock, observer)
            try:
                with run.processes:
                    asyncio.run(run.main(switch))
            except asyncio.CancelledError:
                raise EatError("The launch was stopped before it began, and has spent nothing.") from None
            journal.file.repair()
            forget_removed(record)
            tidy(run.work, journal.history, run.processes.in_use)
            return journal.history


class _Run:
    def __init__(self, plan: Plan, journal: Journal, clock: Clock, observer: Observer) -> None:
        history = journal.history
        self._plan = plan
        self._journal = journal
        self._history = history
        self._observer = observer
        self._control = Control(journal, clock)
        self._budget = BudgetScope("", plan.settings.budget_usd)
        self._finished_before = history.finished
        self._launched = False
        self._looping = False
        self._lookout: Lookout | None = None
        self._config = plan.preflight.task.config
        self.processes = Processes(history.run.run_id, clock, self._config.grace)
        self.work = work_folder(plan.preflight.state, history)
        if history.launches:
            self._clear_earlier_launch(history.launch)

    def _clear_earlier_launch(self, earlier: e.Launched) -> None:
        self.processes.sweep()
        if Path(earlier.sockets).name.startswith("eat-sockets-"):
            with suppress(OSError):
                remove(Path(earlier.sockets))

    async def main(self, switch: StopSwitch) -> None:
        preflight = self._plan.preflight
        current = asyncio.current_task()
        assert current
        self._cancelled_by_stop: asyncio.Task[Any] = current
        async with AsyncExitStack() as stack:
            stack.enter_context(switch.connected(self._stop))
            evaluator = await stack.enter_async_context(
                open_evaluator(
                    preflight, self._journal, preflight.record, self.work, self.processes, self._control
                )
            )
            address = evaluator.workspace.places.sockets / OPERATOR_SOCKET
            await stack.enter_async_context(serving(address, self._answer))
            self._tmux = await stack.enter_async_context(self._terminal(evaluator))
            await self._work_to_the_end(evaluator, address)

    async def _work_to_the_end(self, evaluator: Evaluator, address: Path) -> None:
        preflight = self._plan.preflight
        journal = self._journal
        self._referee = Referee(evaluator, self._budget)
        journal.listeners.append(Record(preflight.record, self._history))
        journal.listeners.append(EvalWatch(evaluator.workspace, journal, preflight.commit))
        notifier = None
        if preflight.options.notify:
            notifier = Notifier(evaluator.workspace, journal, preflight.options.notify)
            journal.listeners.append(notifier)
        self._announce_launch(evaluator)
        self._launched = True
        working = asyncio.create_task(self._work(evaluator))
        self._cancelled_by_stop = working
        publish_address(preflight.record, address)
        keeping = asyncio.create_task(keep_record(preflight.record, journal))
        end = await self._ending(working)
        keeping.cancel()
        for closing_event in self._history.ledger.unsettled():
            journal.append(closing_event)
        self._control.end()
        journal.append(end)
        if notifier:
            await notifier.drain(3 if working.cancelled() else 60)

    def _terminal(self, evaluator: Evaluator) -> AbstractAsyncContextManager[Tmux | None]:
        return Tmux(evaluator.workspace).serving() if self._plan.settings.tmux else nullcontext()

    def _announce_launch(self, evaluator: Evaluator) -> None:
        plan = self._plan
        self._journal.append(
            e.Launched(
                settings=plan.settings,
                pid=os.getpid(),
                host=os.uname().nodename,
                work=str(self.work),
                sockets=str(evaluator.workspace.places.sockets),
                direction=self._config.direction,
                zero_is_valid=self._config.zero_is_valid,
                isolated=evaluator.workspace.isolated,
                login=plan.login.name,
                subscription=plan.login.subscription,
                gateway=plan.gateway,
                models=plan.models,
                room=plan.preflight.room.folder if plan.preflight.room else None,
            )
        )
        for warning in plan.warnings():
            self._journal.warn(warning)

    async def _ending(self, working: "asyncio.Task[str]") -> e.StateChanged:
        try:
            reason = await working
        except asyncio.CancelledError:
            return e.StateChanged(state="stopped", reason="stopped at once; unfinished work is kept")
        except (EatError, OSError) as error:
            # Most of the engine knows no run's name, and a bare `eat resume` would go on with another run.
            resume = self._history.run.command("resume")
            return e.StateChanged(state="failed", reason=str(error).replace("`eat resume`", f"`{resume}`"))
        except Exception as error:
            write_whole(
                self._plan.preflight.record / "crash.txt", self._journal.redact(traceback.format_exc())
            )
            run = self._history.run
            reason = (
                f"{whose_bug(error)} has a bug: {error!r}. {run.record_path}/crash.txt has the details, "
                f"and `{run.command('resume')}` goes on."
            )
            return e.StateChanged(state="failed", reason=reason)
        return e.StateChanged(state="stopped" if is_stop(reason) else "finished", reason=reason)

    async def _work(self, evaluator: Evaluator) -> str:
        preflight = self._plan.preflight
        for started in self._history.working.values():
            checkout = evaluator.workspace.slots.claim(started.slot)
            await asyncio.to_thread(checkout.reattach)  # the repository may have been renamed
        engine = await build_engine(preflight, self._plan.profiles, self._referee, self._control, self._tmux)
        lookout = Lookout(engine, preflight.options.pause_file)
        self._lookout = lookout
        lookout.look()
        watching = asyncio.create_task(_watch(lookout))
        try:
            if self._history.epoch:
                await restore_branch(preflight.repo, self._journal)
            book_owed(preflight, self._journal)
            await pin_task(evaluator, preflight.commit, self._budget)
            self._looping = True
            self._observer.on_ready()
            disks = evaluator.workspace.written_folders
            loop = partial(run_loop, engine, self._plan.strategy)
            reason = await outlasting_full_disk(loop, disks, self._control)
            await asyncio.to_thread(engine.memory.scrub_artifacts, self._history.launch.at)
            went_on = self._history.finished > self._finished_before
            conclude = partial(self._referee.conclude, heldout_again=went_on)
            await outlasting_full_disk(conclude, disks, self._control)
            return reason
        finally:
            watching.cancel()

    def _stop(self, now: bool) -> None:
        if self._launched:
            self._control.stop()
        self.processes.hurry |= now
        nothing_to_save = not self._looping
        if (now or nothing_to_save) and not self._cancelled_by_stop.cancelling():
            self._cancelled_by_stop.cancel()

    async def _answer(self, request: Message, send: Callable[[Message], None]) -> None:
        match request["ask"]:
            case "status":
                send(self._observer.summarise(self._history))
                return
            case "pause":
                resume = self._history.run.command("resume")
                self._control.set_paused("operator", f"paused by `eat pause`; `{resume}` goes on")
            case "resume":
                self._control.set_paused("operator", None)
                if self._lookout:
                    self._lookout.excuse_missing_links()
            case "stop":
                self._stop(request["now"])
            case "charge":
                self._journal.append(e.Charged(path="operator", usd=request["usd"], source="eval"))
            case "verify":
                await verify(self._referee.evaluator, self._budget, request["pairs"])
        send({"state": self._history.state.state, "reason": self._history.state.reason})


async def _watch(lookout: Lookout) -> None:
    while True:
        await asyncio.sleep(0.25)
        with suppress(OSError, EatError):  # whatever is wrong with the disk, the loop meets it too
            lookout.look()
