"""The real `eat` on two machines that it reaches through real SSH servers."""

import re
import shutil
from pathlib import Path

import pytest

from tests.support.project import SUM_EVAL, wait_for
from tests.support.scripts import play, solo, team

SSH = {"runner": "ssh", "hosts": ["alpha", "beta"]}
SOLO = ("run", "--strategy=solo", "--budget=50", "--iterations=1")
SETUP = 'echo "setting up $NODE"; mkdir -p .work; echo "$NODE" >> .work/runs\n'
# 1000 times a.txt, and a little noise.
NOISY_EVAL = 'echo "SCORE: $(( 1000 * $(cat src/a.txt) + $(date +%s%N | cksum | cut -d" " -f1) % 50 ))"\n'


@pytest.fixture
def remote(project, farm):
    project.env |= farm.client(project.folder / "client")
    return project


def warnings(project):
    return [event["text"] for event in project.events("warned")]


def set_ups(node, mark):
    """How often the set-up has run on this node, for the task that has the file `mark`."""
    return sum(len((f.parent / ".work/runs").read_text().split()) for f in node.files(f"setup-*/repo/{mark}"))


def test_a_run_goes_on_when_a_node_dies_under_one_of_two_candidates(remote, farm, door):
    # Each role's own result waits at the door. Their merge does not, nor do the agents' evals.
    knock = door.knock("$(paste src/?.txt)")
    waits = f'[ "$(cat src/a.txt src/b.txt | grep -c "^1$")" != 1 ] || [ -e src/own ] || {knock}'
    files = {
        "eat/eval.sh": f"[ -s .work/runs ] || exit 9\n{waits}\n{SUM_EVAL}",
        "eat/setup.sh": SETUP,
        "eat/heldout/eval.sh": "echo SCORE: 7$(cat src/a.txt)",
        ".gitignore": "/.work\n/eat/heldout\n",
        "two-candidates": "",
    }
    command = """cd src; eat gpu --count 2 -- bash -c 'echo "$NODE has $EAT_GPUS in ${PWD##*/}"; cat a.txt own > ../result; exit 4'"""
    remote.create(files, link=[".work"], eval_gpus=2).plays(
        play(
            a=[
                "echo 5 > src/a.txt; echo mine > src/own; eat eval; eat gpu",
                f'({command}); echo "exit $?:" $(cat result); rm result src/own',
            ],
            b=["echo 3 > src/b.txt"],
        )
    )
    flags = ("--host=alpha", "--host=beta", "--budget=50", "--iterations=1")
    run = remote.start("run", "--team", remote.team_file(team("a b")), *flags)
    callers = {caller.node: caller for caller in (door.next(), door.next())}
    assert callers.keys() == {"beta", "alpha"}, "different candidates run side by side"
    farm.alpha.server.kill()
    callers["beta"].let_in()
    again = door.next()
    assert again.words == ["beta", *callers["alpha"].words[1:]]
    again.let_in()
    remote.ended(run)

    assert sorted((v["score"], v["outcome"]) for v in remote.verdicts().values()) == [
        (4, "outranked"),
        (6, "outranked"),
        (6, "outranked"),  # the files that `a` measured with `eat eval`
        (8, "better"),
    ]
    assert any("Node alpha was lost" in text for text in warnings(remote))
    assert remote.events("verified")[0]["gain"] == 6
    assert "75" in remote.eat("status")
    assert "[node beta, GPU" in (remote.record / "iter_1/official_eval.txt").read_text()
    assert (remote.record / "nodes/alpha.setup.txt").read_text() == "setting up alpha\n"
    assert [set_ups(node, "two-candidates") for node in farm.nodes] == [1, 1]
    heard = remote.heard("a")
    for words in ("SCORE: 6", "beta (2 x NVIDIA H100, ", " has 0 1 in src", "exit 4: 5 mine"):
        assert words in heard
    assert not (remote.root / ".work").exists()
    assert not farm.beta.files("work-*")
    assert "It ran on node beta" in remote.eat("gpu", "--", "true"), "the run's hosts are remembered"


@pytest.mark.parametrize("how", ["kill", pytest.param("stop", marks=pytest.mark.heavy)])
def test_the_remote_work_ends_with_the_harness(remote, farm, door, how):
    files = {
        "eat/eval.sh": door.knock("eval", "setsid sleep 600 & :"),
        "eat/cleanup.sh": door.knock("cleanup"),
    }
    remote.create(files, **SSH, remote_gpu="none")
    harness = remote.start(*(["eval"] if how == "kill" else SOLO))
    running = door.next()
    wait_for(lambda: farm.running("600"))
    (work,) = (folder for node in farm.nodes for folder in node.files("work-*") if _in_use(folder, farm))
    if how == "kill":
        harness.kill()
    else:
        remote.eat("stop", "--now")
        remote.ended(harness)
    assert running.has_ended()
    cleanup = door.next()
    assert cleanup.words == [running.node, "cleanup"]
    assert work.exists()
    cleanup.let_in()
    wait_for(lambda: not work.exists(), "the node to remove its checkouts")
    wait_for(lambda: not farm.running("agent_team.runners.remote.node_agent") and not remote.processes())


def _in_use(folder, farm):
    return any(Path(process.cwd()).is_relative_to(folder) for process in farm.running("600"))


@pytest.mark.heavy
def test_a_noisy_comparison_starts_over_on_the_next_node(remote, farm, door):
    waits = f'[ "$(cat src/a.txt)" = 1 ] || [ "$EAT_ITER" = 0 ] || {door.knock()}\n'
    remote.create(
        {"eat/eval.sh": waits + NOISY_EVAL},
        **SSH,
        remote_gpu="none",
        max_repeats=3,
        calibration_runs=5,
        confirm_runs=0,
    )
    run = remote.plays(solo("echo 2 > src/a.txt")).start(*SOLO)
    door.next().let_in()
    assert door.next().node == "alpha"
    farm.alpha.server.kill()
    nodes = []
    while not remote.verdicts() and run.poll() is None:
        if door.has_caller(1):
            nodes.append((caller := door.next()).node)
            caller.let_in()
    remote.ended(run)
    (verdict,) = remote.verdicts().values()
    assert verdict["outcome"] == "better"
    assert set(nodes) == {"beta"}
    # Every pair that decided ran on the head, and one more run there only completed the broken pair.
    assert len(verdict["pairs"]) == len(nodes) - 1


@pytest.mark.heavy
def test_noisy_candidates_meet_the_best_side_by_side(remote, door):
    waits = f'[ "$(cat src/a.txt)" = 1 ] || [ "$EAT_ITER" = 0 ] || {door.knock("$(cat src/a.txt)")}\n'
    remote.create(
        {"eat/eval.sh": waits + NOISY_EVAL},
        **SSH,
        remote_gpu="none",
        max_repeats=2,
        calibration_runs=5,
        confirm_runs=0,
    )
    remote.plays(play(a=["echo 2 > src/a.txt"], b=["echo 3 > src/a.txt"]))
    run = remote.start("run", "--team", remote.team_file(team("a b")), "--budget=50", "--iterations=1")
    for _ in ("their first runs", "their first pairs", "their second pairs"):
        callers = [door.next(), door.next()]
        assert {caller.node for caller in callers} == {"beta", "alpha"}
        assert {caller.words[1] for caller in callers} == {"2", "3"}
        for caller in callers:
            caller.let_in()
    remote.ended(run)
    assert sorted(v["outcome"] for v in remote.verdicts().values()) == ["better", "outranked"]
    assert remote.best("src/a.txt") == "3"


@pytest.mark.heavy
def test_an_eval_that_a_shutdown_reaches_first_has_not_failed(remote, farm, door):
    remote.create({"eat/eval.sh": f"{door.knock()}\n{SUM_EVAL}"}, **SSH, isolation="off")
    asking = remote.start("eval")
    running = door.next()
    (node_agent,) = farm.alpha.server.running("agent_team.runners.remote.node_agent")
    for process in farm.alpha.server.running("eat/eval.sh"):
        process.terminate()
    assert running.has_ended()
    node_agent.terminate()
    again = door.next()
    assert again.node == "beta"
    again.let_in()
    remote.ended(asking)


@pytest.mark.heavy
def test_a_fault_of_a_node_is_not_the_candidates(remote, farm):
    # On one node, a file is where the checkout has to go.
    blocks = '[ "$NODE$EAT_ROLE" != alpha ] || for work in ../../work-*; do touch "$work/eval-1"; done'
    remote.create({"eat/env.sh": blocks}, **SSH)
    said = remote.eat("eval")
    assert "Node alpha had a fault" in said
    assert "[node beta, GPU 0]\nSCORE: 2" in said


@pytest.mark.heavy
def test_a_run_names_the_fault_of_its_last_node_and_goes_on_when_that_is_fixed(remote, farm, door):
    remote.create({"eat/eval.sh": f"{door.knock()}\n{SUM_EVAL}"}, **SSH)
    shutil.rmtree(nodes := farm.beta.state / "nodes", ignore_errors=True)
    farm.beta.state.mkdir(exist_ok=True)
    nodes.touch()
    try:
        run = remote.start(*SOLO)
        assert door.next().node == "alpha"
        farm.alpha.server.kill()
        wait_for(lambda: any("Node beta" in text for text in warnings(remote)), "a warning", 40)
        assert "Node beta cannot be set up for now: [Errno 20] Not a directory" in remote.eat("status")
    finally:
        nodes.unlink()
    for _ in range(3):
        door.next().let_in()
    remote.ended(run)
    assert remote.status()["baseline_score"] == 2


@pytest.mark.heavy
def test_doctor_sets_every_node_up_once_and_again_when_the_set_up_changes(remote, farm):
    files = {
        "eat/setup.sh": f"cat needs.txt\n{SETUP}".replace("\n", "\r\n"),
        "needs.txt": "1\n",
        "doctored": "",
    }
    remote.create(files | {".gitignore": "/.work\n"}, **SSH)
    said = remote.eat("doctor")
    assert re.search(r"NVIDIA H100 \(SSH\), and the task is set up on alpha \(2 x .* CPU\), beta", said)
    assert "FAIL" not in said
    remote.commit({"eat/task.md": "Another goal.\n"})
    remote.plays(solo("echo 5 > src/a.txt")).solo()
    assert "Verified" in remote.eat("verify", 3)
    assert [set_ups(node, "doctored") for node in farm.nodes] == [1, 1]
    remote.commit({"needs.txt": "2\n"})
    remote.eat("eval")
    assert [set_ups(node, "doctored") for node in farm.nodes] == [2, 1]


@pytest.mark.heavy
def test_a_node_whose_set_up_fails_is_left_out_and_with_none_left_the_cause_is_named(remote):
    remote.create({"eat/setup.sh": '[ "$NODE" = beta ] || { echo no compiler; exit 3; }'}, **SSH)
    said = remote.eat("eval")
    assert "Node alpha is left out: the set-up exited with code 3:\nno compiler" in said
    assert "[node beta" in said
    said = remote.create({"eat/setup.sh": ":"}, **SSH, link=["data"]).solo(code=1)
    assert "No node can run the task" in said
    assert "On beta, `link` names data, which is not there" in said
    assert not remote.requests()


@pytest.mark.heavy
def test_a_node_without_isolation_is_named_or_left_out(remote, farm, bubblewrap):
    (broken := farm.alpha.tools / "bwrap").symlink_to(shutil.which("false"))
    try:
        said = remote.create(**SSH).eat("eval")
        assert "Node alpha: evals are not isolated there: bubblewrap cannot run here" in said
        said = remote.create(**SSH, isolation="required").eat("eval")
        assert "Node alpha is left out: the task requires isolation" in said
        assert "[node beta" in said
    finally:
        broken.unlink()


@pytest.mark.heavy
def test_a_gym_tasks_set_up_travels_with_the_files_beside_it(remote):
    remote.create({"eat/eval.sh": "echo SCORE: $(cat .work/data)", ".gitignore": "/.work\n"}, **SSH)
    setup = 'mkdir -p .work; cat "${0%/*}/data" "${0%/*}/workspace/src/a.txt" > .work/data'
    remote.write({".git/eat-gym/setup.sh": setup, ".git/eat-gym/data": "4"})
    assert "SCORE: 41" in remote.eat("eval")


@pytest.mark.heavy
def test_the_users_eat_gpu_takes_the_files_along_and_brings_the_changes_back(remote):
    remote.create({".gitignore": "/ignored\n"}, **SSH)
    remote.write({"src/a.txt": "9\n", "src/new": "new\n", "ignored": ""})
    script = f"""echo $NODE $(cat a.txt "{remote.root}/src/new") $(ls ..); rm b.txt; mkdir -p o/p; printf '\\377' > o/p/q; exit 7"""
    said = remote.eat("gpu", "--", "bash", "-c", script, cwd=remote.root / "src", code=7)
    assert "alpha 9 new eat src\n" in said
    assert "It ran on node alpha, GPU 0. It changed src/b.txt, src/o/p/q." in said
    assert (remote.root / "src/o/p/q").read_bytes() == b"\xff"
    assert not (remote.root / "src/b.txt").exists()
    assert re.fullmatch(r"alpha \(2 x NVIDIA H100, \d+ CPU\)\nbeta .*\n", remote.eat("gpu"))
    assert "No node has 3 GPUs" in remote.eat("gpu", "--count=3", "--", "true", code=2)
    assert remote.eat("gpu", "--local", "--", "bash", "-c", "echo here$NODE") == "here\n"


@pytest.mark.heavy
def test_an_agents_command_ends_with_the_agent_and_the_harness_follows_no_link_of_its(
    remote, door, bubblewrap
):
    ask = """import json, os, socket; s = socket.socket(socket.AF_UNIX); s.connect(os.environ["EAT_SOCKET"])
s.sendall(json.dumps(dict(ask="command", argv=["true"], cwd=".", count=1, archive="p")).encode() + b"\\n"); print(s.recv(999))"""
    link = f"""ln -s "{remote.root}/src/b.txt" "$TMPDIR/../p"; python3 -c '{ask}'"""
    remote.create({"wait.sh": door.knock()}, **SSH)
    waits = 'eat gpu -- bash wait.sh & until [ -e "$EAT_MEMORY/go" ]; do sleep 0.1; done; kill -9 $!'
    run = remote.plays(solo(link, waits, f"bash -c '{door.knock('agent')}'")).start(*SOLO)
    running = door.next()
    (remote.record / "memory/go").touch()
    assert running.has_ended()
    door.next().let_in()
    remote.ended(run)
    assert "could not answer" in remote.heard("solo_optimizer")
    assert (remote.root / "src/b.txt").read_text() == "1\n"


@pytest.mark.heavy
def test_eat_profile_runs_on_the_node_and_brings_the_raw_profile_back(remote):
    program = "import os\ndef busy_on_a_node():\n    return sum(i * i for i in range(3_000_000))\n"
    remote.create({"src/work.py": f"{program}os.environ['NODE'] and busy_on_a_node()\n"}, **SSH)
    said = remote.eat("profile", "--", "python3", "src/work.py", env={"TMPDIR": str(remote.folder)})
    assert "It ran on node alpha" in said
    assert "src/work.py:3" in said
    assert list(remote.folder.glob("profile_*/python.folded"))
    assert not remote.git("status", "--porcelain")


@pytest.mark.heavy
def test_the_commands_that_measure_take_a_host_without_a_run(remote):
    remote.create({"eat/eval.sh": f'echo "on ${{NODE:-this machine}}"\n{SUM_EVAL}'}, calibration_runs=2)
    assert "beta (2 x NVIDIA H100" in remote.eat("doctor", "--host=beta", code=None)
    assert "on alpha" in remote.eat("eval", "--host=alpha")
    assert "It ran on node beta" in remote.eat("gpu", "--host=beta", "--", "true")
    assert "It ran on node alpha" in remote.eat("profile", "--host=alpha", "--", "true")
    assert "on this machine" in remote.eat("eval"), "only a run records its hosts"
