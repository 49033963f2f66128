"""The Ray cluster that these tests share."""

import importlib.util

import pytest

from tests.runners.ray_cluster import Cluster, way_out


@pytest.fixture(scope="session")
def started_cluster(tmp_path_factory):
    if not importlib.util.find_spec("ray"):
        pytest.skip("Ray is not installed")
    if interfaces := way_out():
        pytest.skip(f"Ray starts only in a network namespace with no way out, and here is {interfaces[0]}")
    cluster = Cluster(unseen=tmp_path_factory.getbasetemp())
    yield cluster
    cluster.close()


@pytest.fixture
def cluster(started_cluster):
    started_cluster.mend()
    return started_cluster
