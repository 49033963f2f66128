"""GPU leases in a whole run, against the stand-in drivers."""

import os
import time

import pytest

from tests.standins.gpu_driver import GpuDriver
from tests.support.project import SUM_EVAL, wait_for
from tests.support.scripts import play, solo, team

VISIBLE = {"nvidia": "CUDA_VISIBLE_DEVICES", "amd": "ROCR_VISIBLE_DEVICES"}


def with_driver(project, vendor, count):
    driver = GpuDriver(project.folder / "driver", vendor, count=count)
    project.env = driver.environment(project.env)
    return driver


@pytest.mark.parametrize("vendor", VISIBLE)
def test_a_role_sees_only_its_gpus_and_evals_skip_a_busy_one(project, vendor):
    driver = with_driver(project, vendor, 4)
    driver.use(1, os.getpid())
    show = f'echo "sees [${VISIBLE[vendor]}]"'
    script = play(
        a=[show, f"eat gpu -- bash -c '{show} leased'"], b=[show], c=[show, "eat gpu -- true; eat eval"]
    )
    project.create({"eat/eval.sh": f"{show}\n{SUM_EVAL}"}).plays(script)
    assert "no GPU 7" in project.solo("--gpus=1,7", code=2)
    project.team(team("a b c", a="**GPUs:** 3", c="**GPUs:** none"), "--gpus=1-3", env={"EAT_GPUS": "0"})
    assert "sees [3]\n" in project.heard("a")
    assert "sees [3] leased" in project.heard("a")
    assert "sees [1,2,3]" in project.heard("b")
    assert all(words in project.heard("c") for words in ("sees []", "Your role has no GPU", "SCORE: 2"))
    assert "sees [2]" in (project.record / "iter_0/official_eval.txt").read_text()


def test_status_names_who_holds_up_the_queue_and_waiting_is_not_a_stall(project):
    with_driver(project, "nvidia", 1)
    project.create(role_timeout="8s").plays(
        solo('until [ -e "$EAT_MEMORY/go" ]; do sleep 0.1; done', "echo 5 > src/a.txt; eat eval")
    )
    run = project.start("run", "--strategy=solo", "--budget=50", "--iterations=1", "--gpus=0")
    wait_for(lambda: project.events("task_pinned"))
    holder = project.start(
        "gpu",
        "--gpus=0",
        "--",
        "bash",
        "-c",
        "mkdir -p eat/log/memory; touch eat/log/memory/go; while kill -0 $PPID; do sleep 0.1; done",
    )
    queued = wait_for(lambda: project.events("queued"))[0]
    assert "1/solo_optimizer, behind `eat gpu`" in project.eat("status")
    wait_for(lambda: time.time() > queued["at"] + 9)
    holder.kill()
    project.ended(run)
    assert project.events("role_finished")[0]["result"]["reply"]["ending"] == "done"
    assert project.status()["best_score"] == 6


def test_a_disturbed_measurement_is_repeated(project):
    driver = with_driver(project, "nvidia", 1)
    once = project.folder / "driver/once"
    intrude = f"{driver.command} use 0 {os.getpid()}; sleep 2; {driver.command} free 0; echo SCORE: 1; exit"
    project.create(
        {"eat/eval.sh": f"[ -e {once} ] || {{ touch {once}; {intrude}; }}\n{SUM_EVAL}"}, isolation="off"
    )
    project.solo("--gpus=0")
    assert project.events("task_pinned")[0]["calibration"]["scores"] == [2, 2, 2]
