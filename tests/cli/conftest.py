import json

import pytest

from tests.cli.shell import Shell
from tests.support.tenant import Tenant

# The prompt is a shell script, so that each test says what its task does.
NODE = """
name = "worker"
isolation = "host"
repos = [{repos}]
checks.fixed = ["grep", "-q", "fixed", "README.md"]
executors.echo.kind = "echo"
executors.sh = {{ kind = "cmd", argv = ["sh", "-s"] }}
"""


@pytest.fixture
def shell(tmp_path):
    with Shell(tmp_path) as shell:
        yield shell
        print(*(job.output()[-4000:] for job in shell.jobs))


@pytest.fixture(scope="package")
def repos(tmp_path_factory):
    return tmp_path_factory.mktemp("repos")


@pytest.fixture(scope="package")
async def team(shared_yard, repos):
    """A project with one node, shared by these tests."""
    async with Tenant(shared_yard) as team:
        team.start_node(NODE.format(repos=json.dumps(f"{repos}/*")))
        yield team


@pytest.fixture
def member(team, tmp_path):
    """A shell in the team's project."""
    with Shell(tmp_path, {"TASKYARD_HOME": str(team.yard.home), "TASKYARD_PROJECT": team.project}) as shell:
        yield shell
        print(*(job.output()[-4000:] for job in shell.jobs))
