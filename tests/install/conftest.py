"""A release of this checkout, and a user's machine to install it on, with no package index in reach."""

import shutil

import pytest

from tests.install.offline import fill_wheelhouse, newcomer, release


@pytest.fixture(scope="session")
def packages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("packages")
    fill_wheelhouse(folder / "wheels")
    yield folder
    shutil.rmtree(folder)  # pytest keeps its last three temporary folders, and this one is large


@pytest.fixture
def user(tmp_path, packages):
    with newcomer(tmp_path, packages) as project:
        yield project


@pytest.fixture
def source(user):
    return release(user, user.folder / "EAT's source")
