"""scripts/test keeps the tests from the network and from the user's key, unless the live test is asked for."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.install.offline import release

PROBE = """import os, socket

def test_probe():
    with socket.create_server(("127.0.0.1", 0)) as server:
        socket.create_connection(server.getsockname()).close()
    with open(os.environ["PROBE"], "w") as found:
        print(os.readlink("/proc/self/ns/net"), "ANTHROPIC_API_KEY" in os.environ, file=found)
"""


@pytest.fixture
def source(project):
    if sys.platform != "linux" or subprocess.run(["sh", "-c", "unshare -rn true"]).returncode:
        pytest.skip("no network namespace can be made here")
    return release(project, project.root)


@pytest.mark.parametrize("live", [False, True], ids=["usual", "live"])
def test_only_the_live_test_keeps_the_network_and_the_key(project, source, live):
    project.write({"tests/probe/test_probe.py": PROBE})
    env = {"PROBE": str(project.folder / "found"), "EAT_LIVE_TEST": "1" * live}
    project.eat("-n0", "tests/probe", program=[source / "scripts/test"], env=env)
    namespace, has_key = (project.folder / "found").read_text().split()
    assert (namespace == str(Path("/proc/self/ns/net").readlink())) == live
    assert has_key == str(live)


KINDS = """import os, pytest

def note(kind):
    with open(os.environ["PROBE"], "a") as found:
        print(kind, os.readlink("/proc/self/ns/net"), "ANTHROPIC_API_KEY" in os.environ, file=found)

def test_usual(): note("usual")

@pytest.mark.heavy
def test_heavy(): note("heavy")

@pytest.mark.installs
def test_installs():
    note("installs")
    assert not os.environ.get("BROKEN")
"""


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("flags", "kinds"),
    [
        ([], ["usual"]),
        (["-m", "heavy"], ["heavy"]),
        (["--installs"], ["installs"]),
        (["--all"], ["usual", "heavy", "installs"]),
        (["--all", "-k", "usual"], ["usual"]),
    ],
)
def test_only_the_tests_that_install_leave_the_namespace(project, source, flags, kinds):
    project.write({"tests/probe/test_probe.py": KINDS})
    env = {"PROBE": str(project.folder / "found"), "BROKEN": "1"}
    script = [source / "scripts/test"]
    project.eat("-n0", "tests/probe", *flags, program=script, env=env, code=int("installs" in kinds))
    ours = str(Path("/proc/self/ns/net").readlink())
    found = map(str.split, (project.folder / "found").read_text().splitlines())
    assert [(kind, namespace == ours, key) for kind, namespace, key in found] == [
        (kind, kind == "installs", "False") for kind in kinds
    ]
