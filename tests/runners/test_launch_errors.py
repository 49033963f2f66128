"""What is said when a task's runner can't be used. No server is started here."""

import json
import socket
import sys
from unittest import mock

import pytest

from agent_team.errors import EatError, UsageError
from agent_team.machine import room
from agent_team.machine.git.repo import Repo
from agent_team.run.preflight import run_preflight
from agent_team.run.request import LaunchRequest
from agent_team.runners.plugin import RunnerRequest, plan_runner
from agent_team.runners.remote.nodes import Node, choose_gpu_type
from agent_team.runners.remote.ray import find_cluster
from agent_team.task.config import Config, parse_config

# `eat`, in a Python that cannot import Ray.
WITHOUT_RAY = [sys.executable, "-c", "import sys; sys.modules['ray'] = None; import agent_team.__main__"]
LAPTOP = Node("1", "laptop", 0)
SMALL = Node("2", "small", 8)
HOPPER = Node("3", "big", 64, ("H100",) * 4)
AMPERE = Node("4", "old", 32, ("A100",) * 8)
MIXED = Node("5", "desk", 8, ("NVIDIA T400", "NVIDIA H100 80GB HBM3"))


@pytest.fixture
def port():
    """One that is ours, and on which nothing listens."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield bound.getsockname()[1]


def test_the_local_runner_needs_no_ray_and_the_other_says_how_to_get_it(project):
    assert "SCORE: 2" in project.create().eat("eval", program=WITHOUT_RAY)
    said = project.create(runner="ray").eat("eval", program=WITHOUT_RAY, code=1)
    assert "Ray is not installed" in said
    assert "[ray]" in said


def test_an_unreachable_cluster_stops_the_launch_before_it_changes_anything(project, port):
    project.create(runner="ray", ray_address=f"127.0.0.1:{port}")
    assert f"No Ray cluster answers at 127.0.0.1:{port} (Connection refused)" in project.solo(code=1)
    assert not project.record.exists()


def test_no_address_is_named():
    with pytest.raises(UsageError, match=r"no address.*ray_address.*EAT_RAY_ADDRESS"):
        find_cluster(Config(), {}, {})


@pytest.mark.parametrize(
    "address", ["local", "head", "head:0", "head:99999", "http://head:8265", "a b:1", ":6379"]
)
def test_a_malformed_address_is_named(address):
    with pytest.raises(UsageError, match="Write it as HOST:6379"):
        find_cluster(Config(ray_address=address), {}, {})


def test_our_variable_beats_the_config_which_beats_rays_variable():
    config, ours, rays = Config(ray_address="second"), {"EAT_RAY_ADDRESS": "first"}, {"RAY_ADDRESS": "third"}
    for name, given in {"first": (config, ours), "second": (config, {}), "third": (Config(), {})}.items():
        with pytest.raises(UsageError, match=f"address is '{name}'"):
            find_cluster(*given, rays)


def test_a_machine_that_has_not_joined_is_told_how_unless_it_uses_rays_client():
    with socket.create_server(("127.0.0.1", 0)) as head, mock.patch("psutil.process_iter", return_value=[]):
        address = f"127.0.0.1:{head.getsockname()[1]}"
        with pytest.raises(EatError, match=f"ray start --address={address} --num-cpus=0"):
            find_cluster(Config(ray_address=address), {}, {})
        assert find_cluster(Config(ray_address=f"ray://{address}"), {}, {}) == f"ray://{address}"


def test_a_clean_room_refuses_other_machines(project, monkeypatch):
    repo = Repo.find(project.create(runner="ssh", hosts=["box"]).root)
    marker = {"folder": "", "sockets": "", "sources": [], "repository": "", "gpus": []}
    monkeypatch.setattr(room, "MARKER", project.folder / "room.json")
    room.MARKER.write_text(json.dumps(marker))
    with (
        mock.patch.dict("os.environ", project.env, clear=True),
        pytest.raises(UsageError, match="clean room"),
    ):
        run_preflight(repo, repo.head(), None)


@pytest.mark.parametrize(
    ("nodes", "settings", "chosen"),
    [
        ([LAPTOP, SMALL], {}, None),
        ([LAPTOP, SMALL, HOPPER], {"eval_gpus": 4}, "H100"),
        ([HOPPER, AMPERE], {"ray_gpu": "a100"}, "A100"),
        ([HOPPER, AMPERE], {"ray_gpu": "None"}, None),
        ([MIXED], {"remote_gpu": "h100"}, "NVIDIA H100 80GB HBM3"),
        ([MIXED, HOPPER], {"remote_gpu": "h100"}, "H100"),
    ],
)
def test_a_run_keeps_to_one_type_of_device(nodes, settings, chosen):
    assert choose_gpu_type(nodes, Config(**settings), "Ray") == chosen


def test_a_run_whose_gpu_nodes_are_away_does_not_go_on_with_cpus():
    with pytest.raises(EatError, match="no node has a GPU now"):
        choose_gpu_type([SMALL], Config(), "Ray", before="H100 (Ray)")
    assert choose_gpu_type([SMALL], Config(ray_gpu="none"), "Ray", before="H100 (Ray)") is None


@pytest.mark.parametrize(
    ("nodes", "settings", "said"),
    [
        ([HOPPER, AMPERE], {}, "Set `remote_gpu` in config.yaml to one of A100, H100"),
        ([HOPPER], {"ray_gpu": "B200"}, "no node has such a GPU. The nodes are big (4 x H100, 64 CPU)"),
        ([HOPPER, AMPERE], {"ray_gpu": "H100", "eval_gpus": 8}, "no node has that many"),
        ([SMALL], {"eval_gpus": 2}, "would get no GPU"),
        ([LAPTOP], {}, "No node has a CPU"),
    ],
)
def test_a_cluster_that_does_not_fit_the_task_is_named(nodes, settings, said):
    with pytest.raises(EatError) as raised:
        choose_gpu_type(nodes, Config(**settings), "Ray")
    assert said in str(raised.value)


@pytest.mark.parametrize(
    ("config", "said"),
    [
        ("runner: shh", "There is no runner 'shh'. Choose from local, ray, slurm, ssh."),
        ("runner: ssh", "no hosts"),
        ("runner: ssh\nhosts: [box]", "no `ssh` on PATH"),
        ("hosts: [-oProxyCommand=x]", "is not a host"),
        ("hosts: box -p 22", "options belong in that config"),
        ("runner: slurm", "no `srun` on PATH"),
        ("runner: slurm\nhosts: a, b", "the one login host"),
        ("hosts: [box]", "sets `hosts` but no `runner`. Add `runner: ssh`"),
        ("slurm: {partition: gpu}\nhosts: [login]", "sets `slurm` but no `runner`. Add `runner: slurm`"),
        ("runner: ray\nhosts: [box]", "no SSH host"),
    ],
)
def test_settings_that_cannot_work_are_named(config, said, tmp_path):
    env = {"PATH": str(tmp_path)}
    with pytest.raises(EatError) as raised:
        plan_runner(RunnerRequest(parse_config(config, "config.yaml"), {}, env, env))
    assert said in str(raised.value)


def test_hosts_may_stay_in_the_config_while_the_runner_is_local():
    config = parse_config("runner: local\nhosts: [box]", "config.yaml")
    assert not plan_runner(RunnerRequest(config, {}, {}, {})).remote


def test_the_host_flag_needs_no_runner_in_the_config_and_a_hosts_key_does(project):
    repo = Repo.find(project.create(hosts=["box"]).root)
    with pytest.raises(EatError, match="but no `runner`"):
        run_preflight(repo, repo.head(), None, shell=project.env)
    preflight = run_preflight(repo, repo.head(), None, LaunchRequest(hosts=("other",)), project.env)
    assert (preflight.task.config.runner, preflight.task.config.hosts) == ("ssh", ("other",))


def test_the_host_flag_does_not_send_evals_to_a_login_host_when_the_runner_is_forgotten(project):
    repo = Repo.find(project.create(slurm={"partition": "gpu"}).root)
    with pytest.raises(EatError, match="Add `runner: slurm`"):
        run_preflight(repo, repo.head(), None, LaunchRequest(hosts=("login",)), project.env)


@pytest.mark.parametrize(
    ("words", "variables", "message"),
    [
        (("doctor", "--host=-oProxyCommand=x"), {}, "--host takes a name from your SSH config"),
        (("gpu", "--host=box", "--local", "--", "true"), {}, "--host and --local name different machines"),
        (("eval", "--host=box"), {"EAT_SOCKET": "agent.sock"}, "Leave out --host"),
    ],
    ids=["no name", "with --local", "in an agent"],
)
def test_a_host_that_cannot_be_used_is_refused(project, words, variables, message):
    project.create()
    project.env |= variables
    assert message in project.eat(*words, code=2)
