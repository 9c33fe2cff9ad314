"""Runs a command beside three real nodes, for the tests of the TypeScript and Go middleware.

The nodes have middleware.toml and the stores' policy. The command finds them in QUORATE_URL, with
commas between them, and their tokens in QUORATE_TOKEN and QUORATE_ADMIN_TOKEN.
"""

import os
import subprocess
import sys
from pathlib import Path

from nodes import Cluster

HERE = Path(__file__).resolve().parent
POLICIES = [HERE / "middleware.toml", HERE.parents[1] / "cluster/policies/adapters.toml"]


def main() -> int:
    policy = "\n".join(path.read_text() for path in POLICIES)
    check, admin = "check-s3cret", "admin-s3cret"
    with Cluster(policy, check_token=check, admin_token=admin) as cluster:
        nodes = ",".join(cluster.addresses)
        found = {"QUORATE_URL": nodes, "QUORATE_TOKEN": check, "QUORATE_ADMIN_TOKEN": admin}
        return subprocess.call(sys.argv[1:], env=os.environ | found)


if __name__ == "__main__":
    sys.exit(main())
