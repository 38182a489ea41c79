"""One project and one node for all of these tests. Each bridge's tasks are told apart by their labels."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from taskyard import TaskFilter
from tests.integrations import github_contract
from tests.integrations.bridge import new_bridge
from tests.integrations.github_server import TOKEN, GitHubServer
from tests.support.git_server import HttpsGitServer
from tests.support.repos import commit, make_repo
from tests.support.tenant import Tenant

# `script` runs the lines of its prompt that start with "$ ".
NODE = f"""
slots = 8
isolation = "host"
free_form_checks = true
repos = ["/*", "http://127.0.0.1:*/*"]

[executors.echo]
kind = "echo"

[executors.script]
kind = "cmd"
argv = ["sh", "-c", "sed -n 's/^[$] //p' | sh -e"]

[executors.team]
kind = "cmd"
argv = ["sh", {json.dumps(str(Path(__file__).with_name("team.sh")))}]
"""


@pytest.fixture(scope="package")
async def fleet(shared_yard):
    async with Tenant(shared_yard) as tenant:
        tenant.start_node(NODE)
        yield tenant


@pytest.fixture
async def client(fleet):
    async with fleet.client() as client:
        yield client


@pytest.fixture
def bridge(fleet):
    """Starts bridges, and checks at the end that none has met an error that it did not know."""
    started = []

    def start(*arguments, env=None, tenant=fleet, wait=True):
        started.append(new_bridge(tenant, *arguments, env=env))
        return started[-1].start(wait)

    yield start
    for each in started:
        each.kill()
        print(each.log.read_text()[-4000:])
    assert not any(word in each.log.read_text() for each in started for word in ("Traceback", "Unexpected"))


@pytest.fixture(scope="module")
def github_exchanges():
    """All that a module's tests have asked of the stand-in is held to GitHub's own descriptions."""
    yield (exchanges := [])
    assert github_contract.faults(exchanges) == []


@pytest.fixture
def site(bridge, client, tmp_path, github_exchanges):
    """Nodes read the served folder itself, and the bridge pushes to it over HTTPS."""
    with HttpsGitServer(tmp_path / "server") as server:
        source = make_repo(tmp_path / "repo")
        commit(source, {"second.txt": "So that a shallow fetch leaves something out\n"})
        url, bare = server.host(source), server.root / "app.git"
        env = {"GITHUB_TOKEN": TOKEN, "GIT_SSL_CAINFO": str(server.ca_file)}
        with GitHubServer(bare) as github:

            def start(*more, executor="script", **options):
                own = (
                    "--repo",
                    bare,
                    "--push-url",
                    url,
                    "--poll",
                    "0.1",
                    *["--executor", executor] * bool(executor),
                )
                return bridge(*github.flags, *own, *more, env=env | options.pop("env", {}), **options)

            async def tasks(number):
                labels = {"bridge": f"github:{github.url[7:]}/acme/app:taskyard", "bridge-item": str(number)}
                return [task async for task in client.export(TaskFilter(labels=labels))]

            yield SimpleNamespace(github=github, start=start, tasks=tasks, bare=bare, source=source)
            github_exchanges += github.exchanges
