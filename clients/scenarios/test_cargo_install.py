"""`cargo install` gives a binary that runs the main README's first request."""

import subprocess
import tarfile
import tomllib

import pytest

from drivers import ROOT
from nodes import Cluster

VERSION = tomllib.loads((ROOT / "Cargo.toml").read_text())["package"]["version"]


@pytest.mark.parametrize("source", ["git", "package"])
def test_the_installed_binary_decides(source, tmp_path, monkeypatch):
    wanted = ["--git", ROOT.as_uri(), "quorate"]
    if source == "package":
        package = ["cargo", "package", "--locked", "--no-verify", "--allow-dirty"]
        subprocess.run(package, cwd=ROOT, check=True)
        with tarfile.open(ROOT / f"target/package/quorate-{VERSION}.crate") as crate:
            crate.extractall(tmp_path, filter="data")
        wanted = ["--path", f"quorate-{VERSION}"]
    # The checkout's target folder has most of the libraries built.
    install = ["cargo", "install", "--locked", "--debug", "--target-dir", ROOT / "target"]
    subprocess.run([*install, "--root", tmp_path, *wanted], cwd=tmp_path, check=True)

    monkeypatch.setenv("QUORATE_BINARY", str(tmp_path / "bin/quorate"))
    with Cluster((ROOT / "cluster/policies/dev.toml").read_text()) as cluster:
        cluster.call("POST", "/v1/check", {"operation": "search", "keys": {"account": "acme"}})
        assert cluster.get("/v1/usage/monthly", account="acme")["confirmed"] == 1
