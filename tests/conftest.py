"""Fixtures for the tests that drive the real `eat` command."""

import fcntl
from pathlib import Path

import pytest

from agent_team.machine.isolation import why_unavailable

pytest.register_assert_rewrite("tests.support")

from tests.support.project import Project  # noqa: E402


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "alone: it needs a really measured speed-up, so no other test runs beside it"
    )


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
def project(tmp_path):
    with Project(tmp_path) as made:
        yield made


@pytest.fixture(scope="session")
def bubblewrap():
    if reason := why_unavailable():
        pytest.skip(reason)


@pytest.fixture(params=["required", "off"], ids=["isolated", "not isolated"])
def isolation(request):
    if request.param == "required":
        request.getfixturevalue("bubblewrap")
    return request.param
