"""A disk that is full for a while, at steps that do not wait for room by themselves."""

import errno
import os

import pytest

from agent_team.errors import EatError
from agent_team.journal.events import StateChanged
from agent_team.machine import disk
from agent_team.machine.disk import WAITING_FOR_ROOM
from agent_team.run import full_disk
from agent_team.runners.protocol import Measurement
from agent_team.strategies.team import supervisor
from tests.support.fake_run import FakeRun
from tests.support.scripts import team

NO_ROOM = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def agents(turn):
    if turn.role == "supervisor":
        return team("worker")
    turn.write("a.txt", "5")
    return "Done."


def fail_after_the_work(run, errors):
    """Once the role has worked, each checkout of the referee's raises the next of these, or fails with it."""
    admit = run.runner.admit

    async def failing(build):
        error = next(errors, None) if run.turns else None
        if isinstance(error, Exception):
            raise error
        build.failure = error
        await admit(build)

    run.runner.admit = failing


def test_the_referee_waits_for_room_and_the_role_is_paid_once(tmp_path, monkeypatch):
    run = FakeRun(tmp_path)
    fail_after_the_work(run, iter([NO_ROOM]))
    looks = [True, True]
    monkeypatch.setattr(full_disk, "has_no_room", lambda _: bool(looks and looks.pop()))
    events = []
    history = run.solo(agents, on_event=events.append)
    assert (history.state.state, run.best("a.txt"), len(run.turns), looks) == ("finished", "5", 1, [])
    assert WAITING_FOR_ROOM in [event.reason for event in events if isinstance(event, StateChanged)]


def test_a_build_that_met_a_full_disk_is_made_again(tmp_path):
    run = FakeRun(tmp_path)
    fail_after_the_work(run, iter([Measurement(failure="the disk was full", unmeasured=True)]))
    run.solo(agents)
    assert run.best("a.txt") == "5"


def test_an_eval_that_met_a_full_disk_is_repeated_only_once_there_is_room(tmp_path, monkeypatch):
    looks = [True, True, True]
    monkeypatch.setattr(disk, "has_no_room", lambda _: bool(looks and looks.pop()))
    no_room = Measurement(failure="the disk was full", unmeasured=True)
    run = FakeRun(tmp_path, score=lambda a, b, _: no_room if a == 5 and looks else a + b)
    run.solo(agents)
    assert run.best("a.txt") == "5"


def test_the_supervisors_prompt_waits_for_room(tmp_path, monkeypatch):
    errors = [NO_ROOM]
    write = supervisor.write_whole

    def failing(file, text):
        if file.name == "prompt.md" and errors:
            raise errors.pop()
        write(file, text)

    monkeypatch.setattr(supervisor, "write_whole", failing)
    run = FakeRun(tmp_path)
    history = run.launch(agents, iterations=1)
    assert (history.state.state, errors) == ("finished", [])
    assert [turn.role for turn in run.turns] == ["supervisor", "worker"]


@pytest.mark.parametrize("errors", [[NO_ROOM] * 2, [OSError(errno.EIO, "a broken disk")]])
def test_an_error_that_room_does_not_cure_stops_the_run_resumably(tmp_path, monkeypatch, errors):
    monkeypatch.setattr(full_disk, "_PAUSES", (0,))
    run = FakeRun(tmp_path)
    fail_after_the_work(run, iter(errors))
    with pytest.raises(EatError, match=errors[0].strerror):
        run.solo(agents)
    assert (run.solo(agents).state.state, run.best("a.txt"), len(run.turns)) == ("finished", "5", 1)
