"""Each client installs outside the checkout, and runs the first example of its README there.

An install from git takes what is committed, and a package what is in the working tree.
"""

import os
import re
import subprocess
import sys
import zipfile

import pytest

from drivers import ROOT, plain_environment
from nodes import Cluster

GIT_URL = ROOT.as_uri()
GO_MODULE = (ROOT / "clients/go/go.mod").read_text().split()[1]


def run(*command, cwd):
    environment = plain_environment()
    for name in ("PYTHONPATH", "NODE_PATH"):
        environment.pop(name, None)
    subprocess.run(command, cwd=cwd, env=environment, check=True, timeout=240)


def python(home, source):
    run(sys.executable, "-m", "venv", "--without-pip", "venv", cwd=home)
    pip = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
    wanted = f"git+{GIT_URL}#subdirectory=clients/python"
    if source == "package":
        run(*pip, "wheel", "--no-deps", ROOT / "clients/python", cwd=home)
        (wanted,) = home.glob("*.whl")
    run(*pip, "--python", "venv/bin/python", "install", wanted, cwd=home)
    return ["venv/bin/python", "example.py"]


def typescript(home, source):
    npm = ["npm", "--offline", "--no-audit", "--no-fund", "--no-update-notifier"]
    (home / "package.json").write_text("{}")
    wanted = f"git+{GIT_URL}"
    if source == "package":
        run(*npm, "pack", ROOT / "clients/typescript", cwd=home)
        (wanted,) = home.glob("*.tgz")
    run(*npm, "install", wanted, cwd=home)
    return ["node", "example.mjs"]


def go(home, source):
    run("go", "mod", "init", "example", cwd=home)
    flags = os.environ.get("GOFLAGS", "") + " -modcacherw"
    settings = {"GOSUMDB": "off", "GOFLAGS": flags, "GOMODCACHE": home / "modules"}
    if source == "package":
        # A module's package is a zip, and a folder of those is a proxy.
        versions, folder = home / "proxy" / GO_MODULE / "@v", ROOT / "clients/go"
        versions.mkdir(parents=True)
        (versions / "list").write_text("v0.0.1")
        (versions / "v0.0.1.info").write_text('{"Version": "v0.0.1"}')
        (versions / "v0.0.1.mod").write_text((folder / "go.mod").read_text())
        with zipfile.ZipFile(versions / "v0.0.1.zip", "w") as package:
            for path in folder.rglob("*.*"):
                package.write(path, f"{GO_MODULE}@v0.0.1/{path.relative_to(folder)}")
        settings["GOPROXY"] = (home / "proxy").as_uri()
    else:
        # Go takes no file:// URL, so git maps a made-up one, and may fetch no other.
        server = "git.invalid/quorate"
        (home / "gitconfig").write_text(
            f'[url "{GIT_URL}"]\ninsteadOf = https://{server}\n'
            '[protocol]\nallow = never\n[protocol "file"]\nallow = always\n'
        )
        settings |= {"GOPRIVATE": "git.invalid", "GIT_CONFIG_GLOBAL": home / "gitconfig"}
        run("go", "mod", "edit", f"-replace={GO_MODULE}={server}.git/clients/go@HEAD", cwd=home)
    program = ["env", *(f"{name}={value}" for name, value in settings.items()), "go"]
    run(*program, "mod", "tidy", cwd=home)
    return [*program, "run", "example.go"]


# The language of the README's block, and the file that it goes in.
EXAMPLES = {
    python: ("python", "example.py"),
    typescript: ("js", "example.mjs"),
    go: ("go", "example.go"),
}


@pytest.fixture(scope="module")
def cluster():
    with Cluster((ROOT / "cluster/policies/dev.toml").read_text()) as cluster:
        cluster.call("PUT", "/v1/accounts/acme", {"plan": "pro"})
        yield cluster


@pytest.mark.parametrize("source", ["package", "git"])
@pytest.mark.parametrize("install", EXAMPLES)
def test_the_first_example_is_charged(install, source, cluster, tmp_path):
    language, file = EXAMPLES[install]
    readme = (ROOT / "clients" / install.__name__ / "README.md").read_text()
    example = re.search(rf"^```{language}\n(.*?)^```", readme, re.MULTILINE | re.DOTALL)[1]
    node = r"(?:127\.0\.0\.1|localhost):740([012])"
    example, replaced = re.subn(node, lambda it: cluster.addresses[int(it[1])], example)
    assert replaced, "the example would ask nodes that are not this test's"
    (tmp_path / file).write_text(example)
    command = install(tmp_path, source)

    before = cluster.get("/v1/usage/monthly", account="acme")
    run(*command, cwd=tmp_path)
    after = cluster.get("/v1/usage/monthly", account="acme")
    assert after["confirmed"] > before["confirmed"]
    assert after["reserved"] == 0
