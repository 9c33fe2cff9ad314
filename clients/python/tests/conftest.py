from pathlib import Path

import pytest
from nodes import Cluster
from support import ADMIN, CHECK, POLICIES


@pytest.fixture(scope="session")
def cluster():
    """Three nodes. Tests keep apart by their keys, and leave it whole."""
    files = [POLICIES / "litellm.toml", POLICIES / "adapters.toml"]
    policy = "\n".join(it.read_text() for it in [*files, Path(__file__).with_name("policy.toml")])
    with Cluster(policy, check_token=CHECK, admin_token=ADMIN) as running:
        yield running


@pytest.fixture
def account(request):
    return request.node.name
