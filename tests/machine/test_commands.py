"""Commands under a watchdog that is used again and again."""

import asyncio
import os
import signal
import sys

import psutil
import pytest

from agent_team.machine.clock import Clock
from agent_team.machine.process import commands, watchdog_pool
from agent_team.machine.process.commands import Command, Processes
from agent_team.machine.process.isolation import View, confine

ENV = {"PATH": os.defpath}


@pytest.fixture
def processes():
    with Clock() as clock, Processes("test-commands", clock, grace=1) as processes:
        yield processes


def run(processes, folder, script, env=None, timeout=30):
    command = Command(["bash", "-c", script], folder, ENV | (env or {}))
    return asyncio.run(processes.run(command, timeout))


def watchdog_of(processes, folder):
    return psutil.Process(int(run(processes, folder, "echo $PPID").stdout))


def test_the_next_command_gets_the_same_watchdog_and_nothing_of_the_last_one(processes, tmp_path):
    (other := tmp_path / "other").mkdir()
    first = run(processes, tmp_path, "echo $PPID; setsid sleep 100 & echo $! >&2; exit 3", {"KEY": "k"})
    assert first.code == 3 and not psutil.pid_exists(int(first.stderr))

    second = run(processes, other, 'echo $PPID; pwd; echo "[$KEY]"; cat; ls /dev/fd/')
    parent, folder, key, *descriptors = second.stdout.decode().split()
    assert (second.code, second.stderr) == (0, b"")
    assert (int(parent), folder, key) == (int(first.stdout), str(other), "[]")
    assert descriptors == ["0", "1", "2", "3"]  # the last is the folder that ls reads


def test_variables_arrive_byte_for_byte_however_large(processes, tmp_path):
    large = {f"V{n}": "x" * 100_000 for n in range(8)}
    done = run(processes, tmp_path, 'printf %s "$ODD" ${#V7}', large | {"ODD": os.fsdecode(b"\xff\xc3\xa9")})
    assert done.stdout == b"\xff\xc3\xa9100000"


def test_a_watchdog_that_ended_a_command_takes_no_other(processes, tmp_path):
    late = run(processes, tmp_path, "echo $PPID; sleep 100", timeout=0.3)
    assert late.cut == "timeout" and not psutil.pid_exists(int(late.stdout))
    assert run(processes, tmp_path, "true").code == 0


@pytest.mark.parametrize("signum", [signal.SIGKILL, signal.SIGTERM])
def test_a_watchdog_that_died_while_idle_costs_no_command(processes, tmp_path, signum):
    idle = watchdog_of(processes, tmp_path)
    idle.send_signal(signum)
    os.waitid(os.P_PID, idle.pid, os.WEXITED | os.WNOWAIT)
    assert run(processes, tmp_path, "echo fine").stdout == b"fine\n"


def test_a_killed_watchdogs_descendants_are_swept(processes, tmp_path):
    done = run(processes, tmp_path, "setsid sleep 100 & echo $!; sleep 0.1; kill -9 $PPID; wait")
    assert done.code == -signal.SIGKILL
    left = int(done.stdout)
    assert not psutil.pid_exists(left) or psutil.Process(left).status() == psutil.STATUS_ZOMBIE


def test_a_command_that_is_cancelled_before_it_starts_leaves_nothing(processes, tmp_path):
    idle = watchdog_of(processes, tmp_path)

    async def cancel_everything():
        running = asyncio.create_task(processes.run(Command(["sleep", "100"], tmp_path, ENV), None))
        await asyncio.sleep(0)
        for task in asyncio.all_tasks() - {asyncio.current_task()}:
            task.cancel()
        await asyncio.wait([running])

    asyncio.run(cancel_everything())
    assert not idle.is_running()


def test_a_missing_folder_is_an_error_and_not_an_exit_code(processes, tmp_path):
    with pytest.raises(FileNotFoundError):
        run(processes, tmp_path / "gone", "true")
    assert run(processes, tmp_path, "true").code == 0


def test_idle_watchdogs_end_with_the_run(tmp_path):
    with Clock() as clock, Processes("test-commands", clock, grace=1) as processes:
        idle = watchdog_of(processes, tmp_path)
        assert idle.is_running()
    assert not idle.is_running()


def test_the_gpus_watch_knows_a_later_commands_start_and_checkout(processes, tmp_path):
    earlier = watchdog_of(processes, tmp_path)
    seen = {}

    async def watch(pid):
        await asyncio.sleep(0.1)
        seen.update(pid=pid, root=psutil.Process(pid).environ().get("EAT_ROOT"))
        (tmp_path / "seen").touch()

    script = "until [ -e seen ]; do sleep 0.02; done"
    command = Command(["bash", "-c", script], tmp_path, ENV | {"EAT_ROOT": str(tmp_path)})
    assert asyncio.run(processes.run(command, 30, watch)).code == 0
    assert seen["pid"] != earlier.pid and seen["root"] == str(tmp_path)


def test_a_watchdog_that_cannot_start_says_why(processes, tmp_path, monkeypatch):
    monkeypatch.setattr(watchdog_pool, "WATCHDOG", (sys.executable, "-c", "import no_such_module"))
    done = run(processes, tmp_path, "true")
    assert done.code == 1 and "no_such_module" in done.output


def test_a_command_starts_with_no_signal_blocked(processes, tmp_path):
    script = "import signal; print(len(signal.pthread_sigmask(signal.SIG_BLOCK, [])))"
    done = asyncio.run(processes.run(Command([sys.executable, "-Sc", script], tmp_path, ENV), 30))
    assert done.stdout == b"0\n"


def test_a_sandbox_has_its_own_session_and_signals_and_dies_with_its_watchdog(
    processes, tmp_path, bubblewrap, monkeypatch
):
    monkeypatch.setattr(commands, "_kill_marked", lambda mark: None)  # so that nothing else ends it
    view = View(tmp_path, tmp_path, tmp_path, tmp_path, [tmp_path], [], [], {}, loose=True)
    script = "yes | true; echo ${PIPESTATUS[0]} > status.tmp; mv status.tmp status; exec sleep 100"
    watchdog = watchdog_of(processes, tmp_path)

    async def scenario():
        command = Command([*confine(view), "bash", "-c", script], tmp_path, ENV)
        running = asyncio.create_task(processes.run(command, 30))
        while not (tmp_path / "status").exists():
            await asyncio.sleep(0.01)
        sandbox = watchdog.children(recursive=True)
        assert os.getsid(sandbox[0].pid) == sandbox[0].pid
        watchdog.kill()
        await running
        return sandbox

    _, alive = psutil.wait_procs(asyncio.run(scenario()), timeout=30)
    assert [process for process in alive if process.status() != psutil.STATUS_ZOMBIE] == []
    assert int((tmp_path / "status").read_text()) == 128 + signal.SIGPIPE
