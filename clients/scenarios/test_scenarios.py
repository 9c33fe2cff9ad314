"""Each scenario of scenarios.toml, for each client."""

import tomllib
from pathlib import Path

import pytest

from nodes import Cluster
from play import ADMIN_TOKEN, CHECK_TOKEN, POLICY
from stage import Stage

SCENARIOS = tomllib.loads(Path(__file__).with_name("scenarios.toml").read_text())["scenario"]


def pytest_generate_tests(metafunc):
    metafunc.parametrize("client", metafunc.config.getoption("clients").split(","))


@pytest.fixture(scope="module")
def stage():
    with Cluster(POLICY, check_token=CHECK_TOKEN, admin_token=ADMIN_TOKEN) as cluster:
        stage = Stage(cluster)
        yield stage
        stage.close()


@pytest.fixture(scope="module", params=SCENARIOS, ids=lambda it: it["name"].replace(" ", "_"))
def failures(request, stage):
    """Runs the scenario once, for all the clients whose tests were selected."""
    selected = [it.callspec.params for it in request.session.items if it.module is request.module]
    clients = [it["client"] for it in selected if it["failures"] is request.param]
    return stage.run(request.param, clients)


def test_scenario(failures, client):
    if client in failures:
        raise failures[client]
