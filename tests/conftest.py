"""Fixtures for the tests that drive the real `eat` command."""

import pytest

from agent_team.machine.isolation import why_unavailable

pytest.register_assert_rewrite("tests.support")

from tests.support.project import Project  # noqa: E402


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
