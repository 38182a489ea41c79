"""What holds in all three modes, through a real node."""

import json
import os
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from tests.node.helpers import completed, failed, log_text, script
from tests.node.sandbox.registry import PASSWORD, mirror
from tests.node.sandbox.support import write
from tests.node.sandbox.test_container import GROUP, NODE, RUN, RUNNER, node_settings, running
from tests.support.programs import need
from tests.support.repos import git, make_repo

PROJECT = {
    "pyproject.toml": '[project]\nname = "shapes"\n',
    "taskyard.toml": "setup = false\n",
    "src/shapes/__init__.py": "",
    "src/shapes/square.py": "",
    "flat/circle.py": "",
    "bin/draw": "#!/bin/sh\n",
    "cli/linked.sh": "#!/bin/sh\n",
    "data/.gitkeep": "",
    ".gitignore": ".venv\ndata/*\n__pycache__\n",
}
# It works as setuptools' does for a layout that a path cannot express.
FINDER = """
import importlib.util, sys
MAPPING = {{"circle": "{}/flat/circle.py"}}
class Finder:
    @staticmethod
    def find_spec(name, *_):
        return importlib.util.spec_from_file_location(name, MAPPING[name]) if name in MAPPING else None
sys.meta_path.append(Finder)
"""
BREAKS = {
    "python -c 'import shapes.square'": "echo 'raise RuntimeError' >> src/shapes/square.py",
    "python -c 'import circle'": "rm flat/circle.py",
    "draw": "echo 'exit 3' >> bin/draw",
    "linked": "echo 'exit 3' >> cli/linked.sh",
}


def project_in(folder):
    repo = make_repo(folder, PROJECT)
    for name in ("bin/draw", "cli/linked.sh"):
        (repo / name).chmod(0o755)
    git(repo, "commit", "-qam", "Let them run")
    return repo


def installed_from(checkout):
    """An environment in the checkout, as `pip install -e` and `npm link` leave one. Gives its PATH."""
    venv = checkout / ".venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    site = next(venv.glob("lib/*/site-packages"))
    write(site / "shapes.pth", f"{checkout}/src\nimport __editable___finder\n")
    write(site / "__editable___finder.py", FINDER.format(checkout))
    origin = {"url": checkout.as_uri(), "dir_info": {"editable": True}}
    write(site / "shapes-1.dist-info/direct_url.json", json.dumps(origin))
    (venv / "bin/linked").symlink_to(checkout / "cli/linked.sh")
    write(checkout / "data/big")
    return f"{venv}/bin:{checkout}/bin:{Path(need('bwrap')).parent}:{os.defpath}"


def config_for(mode, repo, checkout):
    return f"""
        isolation = "{mode}"
        free_form_checks = true
        repos = ["{repo}"]
        executors.sh = {{ kind = "cmd", argv = ["sh"] }}
        repositories."{repo}".mounts = ["{checkout}"]
    """


@asynccontextmanager
async def node_in(mode, tenant, folder, config, path, **env):
    """A client of a node. In the container mode, the node and the runner are users of their own."""
    async with tenant.client() as client:
        if mode != "container":
            tenant.start_node(config, env={"PATH": path, **env})
            yield client
            return
        write(folder / "node.toml", config, 0o600)
        subprocess.run(["chown", "-hR", f"{NODE}:{GROUP}", *folder.iterdir()], check=True)
        node, settings = [sys.executable, "-m", "taskyard_node"], node_settings(tenant, folder)
        with (
            running(RUNNER, [*RUN, folder / "runner.sock"], folder, b"Running tasks"),
            running(NODE, node, folder, b"registered", PATH=path, **settings, **env),
        ):
            yield client


async def assert_checks_see_the_change(client, repo, also=()):
    await completed(client, script("touch note", repo=str(repo), verify=[*BREAKS, *also]))
    task = await failed(
        client, script("; ".join(BREAKS.values()), repo=str(repo), verify=list(BREAKS)), "VERIFY_FAILED"
    )
    assert [bool(each.exit_code) for each in task.result.receipt.checks] == [True] * len(BREAKS)


@pytest.mark.parametrize(
    ("mode", "is_clone"), [("sandbox", False), ("sandbox", True), ("host", False), ("container", False)]
)
async def test_a_change_that_breaks_the_code_fails_its_checks(tenant, request, mode, is_clone):
    tmp_path = request.getfixturevalue("common_folder" if mode == "container" else "tmp_path")
    checkout = repo = project_in(tmp_path / "repos/app")
    if is_clone:
        git(tmp_path, "clone", "-q", repo, checkout := tmp_path / "clone")
    config = config_for(mode, repo, checkout)
    also = [f"test -f {checkout}/data/big"]
    if mode == "sandbox":
        also.append(f"test {checkout}/src/shapes/square.py -ef src/shapes/square.py")
    async with node_in(mode, tenant, tmp_path, config, installed_from(checkout)) as client:
        await assert_checks_see_the_change(client, repo, also)


@pytest.mark.parametrize("mode", ["sandbox", "host", "container"])
async def test_a_unix_socket_can_be_bound_under_pytests_tmp_path(tenant, request, mode):
    folder = request.getfixturevalue("common_folder" if mode == "container" else "tmp_path")
    test = """import socket
def test_with_a_name_as_long_as_pytest_keeps(tmp_path):
    socket.socket(socket.AF_UNIX).bind(str(tmp_path / "server.sock"))
"""
    repo = make_repo(folder / "repo", {"test_bind.py": test, "taskyard.toml": "setup = false"})
    check = "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 python -m pytest -q -p no:cacheprovider"
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    async with node_in(mode, tenant, folder, config_for(mode, repo, repo), path) as client:
        await completed(client, script(check, repo=str(repo), verify=[check]))


@pytest.mark.parametrize("mode", ["sandbox", "container"])
async def test_only_a_setup_gets_past_a_mirrors_login(tenant, request, mode):
    folder = request.getfixturevalue("common_folder" if mode == "container" else "tmp_path")
    need("curl")
    with mirror(folder, "https", "127.0.0.2") as server:
        fetch = "curl -sSf $GOPROXY/tiny"
        repo = make_repo(folder / "repo", {"taskyard.toml": f'setup = "{fetch} > fetched; env"'})
        env = {
            "GOPROXY": f"https://me:{PASSWORD}@{server.host}/npm",
            "CURL_CA_BUNDLE": str(folder / "ca.pem"),
            "HOME": str(folder),
        }
        async with node_in(mode, tenant, folder, config_for(mode, repo, repo), os.defpath, **env) as client:
            checks = ["grep -q tiny fetched", f"{fetch} 2>&1 | grep 401"]
            task = await completed(client, script(f"env; ! {fetch}", repo=str(repo), verify=checks))
            assert PASSWORD not in await log_text(client, task)
