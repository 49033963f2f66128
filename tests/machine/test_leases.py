"""The queue for leases: exclusive, fair, and tidy after deaths and cancellations."""

import asyncio
import os
import shutil
import stat
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace

import pytest

from agent_team.errors import EatError, UsageError
from agent_team.machine.gpu.devices import find_gpus
from agent_team.machine.gpu.lease_queue import ASLEEP_SECONDS, LASTING_SECONDS, QueueEntry, Stranger, open_to
from agent_team.machine.gpu.leases import Leases
from tests.standins.gpu_driver import GpuDriver
from tests.standins.lease_client import Client, asynchronous, until

HOLD = """
import asyncio, os, sys
from agent_team.machine.gpu.leases import Leases
async def main():
    async with Leases([], os.environ).take(sys.argv[1], on_wait=lambda _: print("waiting", flush=True)):
        print("holding", flush=True)
        sys.stdin.read()
asyncio.run(main())
"""
COUNT = """
import asyncio, os, pathlib, sys
from agent_team.machine.gpu.leases import Leases
leases, counter = Leases([], os.environ), pathlib.Path(sys.argv[1])
async def add():
    async with leases.take("counter"):
        value = int(counter.read_text())
        await asyncio.sleep(0.002)
        counter.write_text(str(value + 1))
async def main():
    for _ in range(5):
        await asyncio.gather(add(), add(), add())
asyncio.run(main())
"""


@pytest.fixture
def env(tmp_path):
    return {**os.environ, "EAT_LEASE_DIR": str(tmp_path / "leases")}


@pytest.fixture
def two_gpus(tmp_path):
    env = GpuDriver(tmp_path).environment()
    gpus = find_gpus([0, 1], env)
    return Leases(gpus, env), gpus


@contextmanager
def other_run(who, env):
    command = [sys.executable, "-c", HOLD, who]
    with subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as run:
        try:
            yield run
        finally:
            run.kill()


@asynchronous
async def test_without_gpus_the_cpu_slot_is_taken_in_turn(env):
    leases, order = Leases([], env), []

    async def work(number):
        async with leases.take(f"task {number}") as lease:
            order.append(number)
            await asyncio.sleep(0)
            order.append(number)
            assert (lease.gpus, lease.device) == ((), "cpu")

    await asyncio.gather(*(work(number) for number in range(5)))
    assert order == [0, 0, 1, 1, 2, 2, 3, 3, 4, 4]


def test_processes_exclude_each_other(env, tmp_path):
    counter = tmp_path / "counter"
    counter.write_text("0")
    runs = [subprocess.Popen([sys.executable, "-c", COUNT, counter], env=env) for _ in range(3)]
    assert [run.wait() for run in runs] == [0, 0, 0]
    assert counter.read_text() == "45"


@asynchronous
async def test_processes_are_served_in_order_of_arrival(env):
    leases = Leases([], env)
    first = await Client(leases, "first").granted()
    with other_run("second", env) as second:
        assert second.stdout.readline() == "waiting\n"
        third = await Client(leases, "third").waiting_for("first")
        await first.leave()
        await third.waiting_for("second")
        assert third.lease is None
        second.stdin.close()
        assert (await third.granted()).lease.device == "cpu"


@asynchronous
async def test_a_killed_holder_and_a_killed_waiter_free_the_queue(env, tmp_path):
    with other_run("holder", env) as holder:
        assert holder.stdout.readline() == "holding\n"
        with other_run("waiter", env) as waiter:
            assert waiter.stdout.readline() == "waiting\n"
            client = await Client(Leases([], env), "me").waiting_for("holder")
            assert [(h.pid, h.device) for h in client.told[-1]] == [(holder.pid, "cpu")]
    await (await client.granted()).leave()
    assert {path.name for path in (tmp_path / "leases").iterdir()} <= {"claim.lock"}


@asynchronous
async def test_a_waiter_hears_of_each_holder_once(env):
    leases = Leases([], env)
    first = await Client(leases, "first").granted()
    second = await Client(leases, "second").waiting_for("first")
    third = await Client(leases, "third").waiting_for("first")
    await first.leave()
    await third.waiting_for("second")
    await second.leave()
    await third.granted()
    assert first.told == []
    assert [holders[0].who for holders in third.told if "ahead" not in holders[0].who] == ["first", "second"]


@asynchronous
async def test_cancelling_at_any_moment_leaves_nothing_behind(two_gpus, tmp_path):
    leases, _ = two_gpus
    for steps in range(12):
        client = Client(leases, "cancelled", count=2)
        for _ in range(steps):
            await asyncio.sleep(0)
        await client.leave()
    assert not list((tmp_path / "leases").glob("*.json"))
    assert len((await Client(leases, "next", count=2).granted()).lease.gpus) == 2


@asynchronous
async def test_an_error_inside_the_lease_frees_it_and_passes_unchanged(env):
    leases = Leases([], env)
    with pytest.raises(FileNotFoundError):
        async with leases.take("failing"):
            raise FileNotFoundError
    assert (await Client(leases, "next").granted()).told == []


@asynchronous
async def test_a_waiter_for_one_gpu_does_not_block_the_other_or_the_cpu(two_gpus):
    leases, (zero, one) = two_gpus
    await Client(leases, "holder", among=[zero]).granted()
    await Client(leases, "waiter", among=[zero]).waiting_for("holder")
    assert (await Client(leases, "any").granted()).lease.gpus == (one,)
    assert (await Client(leases, "no GPU", among=[]).granted()).lease.device == "cpu"


@asynchronous
async def test_a_request_for_two_is_not_overtaken(two_gpus):
    leases, gpus = two_gpus
    holder = await Client(leases, "holder").granted()
    both = await Client(leases, "both", count=2).waiting_for("holder")
    reverse = await Client(leases, "reverse", among=gpus[::-1], count=2).waiting_for("holder")
    late = await Client(leases, "late").waiting_for("both (ahead in the queue)")
    await holder.leave()
    assert (await both.granted()).lease.gpus == gpus
    await both.leave()
    assert (await reverse.granted()).lease.gpus == gpus[::-1]
    assert late.lease is None
    await reverse.leave()
    await until(lambda: late.lease)


def test_a_request_that_a_stranger_blocks_for_long_lets_others_use_the_rest():
    both = QueueEntry(
        "both", ("a", "b"), 2, strangers=(Stranger("a", "train.py", 7, since=0),), arrived=1, awake=0
    )
    late = QueueEntry("late", ("a", "b"), 1, arrived=2)
    assert open_to(late, [both], now=LASTING_SECONDS - 1) == []
    assert open_to(late, [both], now=LASTING_SECONDS + 1) == ["b"]


def test_a_suspended_waiter_is_passed_over_but_a_suspended_holder_is_not():
    early, late = QueueEntry("early", ("a",), 1, arrived=1, awake=0), QueueEntry("late", ("a",), 1, arrived=2)
    assert open_to(late, [early], now=ASLEEP_SECONDS - 1) == []
    assert open_to(late, [early], now=ASLEEP_SECONDS + 1) == ["a"]
    assert open_to(late, [replace(early, holding=("a",))], now=ASLEEP_SECONDS + 1) == []


@asynchronous
async def test_impossible_requests_are_refused(two_gpus):
    leases, (zero, _) = two_gpus
    for count in (0, 3):
        with pytest.raises(UsageError, match="ask for 1 to 2"):
            await Client(leases, "greedy", count=count).granted()
    with pytest.raises(UsageError, match="GPU 5 is not one of this run's"):
        await Client(leases, "stray", among=[replace(zero, index=5, uuid="other")]).granted()


@asynchronous
async def test_other_users_can_share_the_folder_whatever_the_umask(env, tmp_path):
    umask = os.umask(0o077)
    try:
        await Client(Leases([], env), "private").granted()
    finally:
        os.umask(umask)
    folder = tmp_path / "leases"
    modes = {path.suffix: stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.iterdir())}
    assert modes == {"": 0o777, ".lock": 0o666, ".json": 0o644}


@asynchronous
async def test_stray_files_in_the_folder_are_ignored(env, tmp_path):
    (tmp_path / "leases").mkdir()
    for name, text in {"empty.json": "", "list.json": "[]", "other.json": "{}"}.items():
        (tmp_path / "leases" / name).write_text(text)
    assert (await Client(Leases([], env), "me").granted()).told == []


@asynchronous
async def test_an_unusable_folder_names_the_fix(env, tmp_path):
    (tmp_path / "leases").touch()
    with pytest.raises(EatError, match="set EAT_LEASE_DIR"):
        await Client(Leases([], env), "me").granted()


@asynchronous
async def test_mig_instances_are_leased_side_by_side_and_a_busy_one_is_skipped(tmp_path):
    driver = GpuDriver(tmp_path)
    stranger = {"pid": os.getpid(), "used_mib": 2000, "computes": True, "draws": False, "instance": 1}
    driver.set(0, mig=["MIG-aaaa", "MIG-bbbb", "MIG-cccc"], processes=[stranger])
    leases = Leases(find_gpus([0], driver.environment()), driver.environment())
    async with leases.take("one") as first, leases.take("other") as second:
        assert [gpu.uuid for gpu in (*first.gpus, *second.gpus)] == ["MIG-aaaa", "MIG-cccc"]


@asynchronous
async def test_a_lease_comes_back_when_its_folder_is_cleared_away(env, tmp_path):
    async with Leases([], env).take("holder"):
        shutil.rmtree(tmp_path / "leases")
        await until(lambda: list((tmp_path / "leases").glob("*.json")))
        with other_run("latecomer", env) as other:
            assert other.stdout.readline() == "waiting\n"
