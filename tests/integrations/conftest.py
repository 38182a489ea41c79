"""One project and one node for all of these tests. Each bridge's tasks are told apart by their labels."""

import json
from pathlib import Path

import pytest

from tests.integrations.bridge import new_bridge
from tests.support.tenant import Tenant

# `script` runs the lines of its prompt that start with "$ ".
NODE = f"""
slots = 8
isolation = "host"
free_form_checks = true
repos = ["/*"]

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
