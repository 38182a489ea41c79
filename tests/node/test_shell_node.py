"""examples/curl-node.sh keeps the duties that the node protocol gives every node."""

import os
import signal
import subprocess

from taskyard import TaskSpec
from taskyard.v1.task_pb2 import BLOCKER_KIND_APPROVAL
from tests.node.helpers import completed, failed
from tests.support.programs import ROOT, need
from tests.support.waiting import eventually


async def test_it_refuses_what_it_cannot_screen_or_check(tenant):
    need("curl"), need("jq")
    env = tenant.yard.env | {
        "TASKYARD_HTTP_URL": f"http://{tenant.yard.http_address}",
        "TASKYARD_NODE_TOKEN": tenant.node_token,
    }
    with subprocess.Popen(["sh", ROOT / "examples/curl-node.sh"], env=env, start_new_session=True) as shell:
        try:
            async with tenant.client() as client:
                await failed(
                    client, TaskSpec(executor="shout", prompt="hi", output_schema="{}"), "INVALID_TASK"
                )
                task = await client.submit(TaskSpec(executor="shout", prompt="hi", automatic=True))

                async def held():
                    return (await client.get(task.id)).blocker.kind == BLOCKER_KIND_APPROVAL

                await eventually(held)
                await client.approve(task.id)
                assert (await completed(client, task)).result.output == "HI"
        finally:
            os.killpg(shell.pid, signal.SIGKILL)
