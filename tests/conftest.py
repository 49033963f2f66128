"""Fixtures for the tests that drive the real `eat` command."""

import fcntl
import os
import subprocess
from pathlib import Path

import pytest

from agent_team.machine.process.isolation import why_unavailable

pytest.register_assert_rewrite("tests.support")

from tests.support.project import Project  # noqa: E402

MARKERS = [
    "alone: it needs a really measured speed-up, so no other test runs beside it",
    "heavy: slow, or it needs large dependencies; chosen by --all or -m heavy",
    "installs: it needs a package index, so it must start no agent and no Ray; chosen by --installs",
]

# With every test that needs a `project`, these are what --quick leaves out: they start many programs,
# or many runs.
NOT_QUICK = (
    *(
        "e2e/",
        "install/",
        "gym/",
        "catalog/",
        "judge/",
        "cleanroom/sandbox/test_sandbox",
        "profiling/test_recording",
    ),
    *(
        "evalkit/test_cheats",
        "evalkit/test_features",
        "evalkit/test_judge",
        "evalkit/test_init",
        "evalkit/test_modules",
    ),
    *("scaffold/test_scaffold", "scaffold/test_eve", "scaffold/test_shortcuts", "scaffold/test_own_numbers"),
    *("runners/test_conformance", "runners/test_slurm", "runners/test_ssh", "runners/test_remote_runs"),
    *("agents/test_conformance", "agents/test_models", "agents/test_providers", "report/test_page"),
    *("machine/test_leases", "machine/test_gpu", "cleanroom/audit/test_statement", "strategies/test_plugin"),
    *("gateway/test_cap", "referee/test_noise", "ship/test_shipping", "loop/test_agent_evals"),
    *("strategies/test_races", "referee/test_pinning"),
)


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="run only the tests that start few programs")
    parser.addoption("--all", action="store_true", help="run the heavy tests too")
    parser.addoption("--installs", action="store_true", help="run only the tests that install packages")


def pytest_configure(config):
    for marker in MARKERS:
        config.addinivalue_line("markers", marker)


def is_slow(path):
    return path.as_posix().removeprefix(f"{Path(__file__).parent.as_posix()}/").startswith(NOT_QUICK)


def pytest_ignore_collect(collection_path, config):
    is_test_file = collection_path.name.startswith("test_")
    return True if config.option.quick and is_test_file and is_slow(collection_path) else None


def pytest_collection_modifyitems(config, items):
    def chosen(item):
        if item.get_closest_marker("installs"):
            return config.option.installs
        if config.option.quick and ("project" in item.fixturenames or is_slow(item.path)):
            return False
        with_heavy = config.getoption("all") or "heavy" in config.option.markexpr
        return not config.option.installs and (with_heavy or not item.get_closest_marker("heavy"))

    config.hook.pytest_deselected(items=[item for item in items if not chosen(item)])
    items[:] = filter(chosen, items)
    # Slow files go first, so that the workers finish together.
    slow = {item.path for item in items if "project" in item.fixturenames or is_slow(item.path)}
    items.sort(key=lambda item: (item.path.parent.name not in ("install", "e2e"), item.path not in slow))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_protocol(item):
    if not hasattr(item.config, "workerinput"):
        return (yield)
    shared = Path(item.config.option.basetemp).parent
    with (shared / "turnstile").open("w") as turnstile, (shared / "machine").open("w") as machine:
        fcntl.flock(turnstile, fcntl.LOCK_EX)  # so that the others can't keep a lone test out for ever
        fcntl.flock(machine, fcntl.LOCK_EX if item.get_closest_marker("alone") else fcntl.LOCK_SH)
        fcntl.flock(turnstile, fcntl.LOCK_UN)
        return (yield)


@pytest.fixture
def project(tmp_path, request):
    assert not request.node.get_closest_marker("installs"), "no agent may start with the network in reach"
    with Project(tmp_path) as made:
        yield made


@pytest.fixture(scope="session")
def bubblewrap():
    if reason := why_unavailable():
        pytest.skip(reason)


@pytest.fixture(scope="session")
def harbor_python():
    """An interpreter that has Harbor: EAT_HARBOR_PYTHON, or the one that scripts/test has set up."""
    if given := os.environ.get("EAT_HARBOR_PYTHON"):
        return Path(given)
    asking = 'root=.; source scripts/environment.sh; echo "$environments/$harbor"'
    folder = subprocess.check_output(["bash", "-c", asking], cwd=Path(__file__).parents[1], text=True)[:-1]
    if not Path(folder, "ready").exists():
        pytest.skip("Harbor is not set up: run scripts/test with Python 3.12 or later installed")
    return Path(folder, "bin/python")


@pytest.fixture(params=["required", "off"], ids=["isolated", "not isolated"])
def isolation(request):
    if request.param == "required":
        request.getfixturevalue("bubblewrap")
    return request.param
