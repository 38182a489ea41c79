"""What the node's tests share."""

from contextlib import asynccontextmanager, suppress
from pathlib import Path

import psutil

from taskyard import TaskSpec
from taskyard.v1.task_pb2 import TASK_STATUS_COMPLETED, TASK_STATUS_FAILED, FailureCode
from tests.support.tenant import Tenant
from tests.support.waiting import PATIENCE


def shell_config(shared, top="", extra=""):
    """A node whose executor `sh` runs the prompt as a script, and may write to the folder `shared`."""
    return f"""
{top}
repos = ["{shared}/*"]
[executors.sh]
kind = "cmd"
argv = ["sh"]
writable = ["{shared}"]
{extra}
"""


def script(text, **fields):
    return TaskSpec(executor="sh", prompt=text, **{"max_attempts": 1, **fields})


def wait_for_file(path):
    return f"until [ -e {path} ]; do sleep 0.05; done"


@asynccontextmanager
async def running_node(yard, config, **options):
    """A node in a project of its own, and a client of that project."""
    async with Tenant(yard) as tenant, tenant.client() as client:
        yield tenant.start_node(config, **options), client


def state_dir(node):
    return Path(node.env["TASKYARD_NODE_STATE_DIR"])


def leftovers(node):
    """What attempts have left in the node's state folder."""
    folders = ("attempts", "workdirs/attempts", "results")
    return [path for name in folders for path in state_dir(node).glob(f"{name}/*")]


async def finished(client, task):
    """Takes a spec to submit, or a task."""
    if isinstance(task, TaskSpec):
        task = await client.submit(task)
    return await client.wait(task.id, PATIENCE)


async def completed(client, task):
    task = await finished(client, task)
    assert task.status == TASK_STATUS_COMPLETED, task.failure
    return task


async def failed(client, task, code):
    task = await finished(client, task)
    assert task.status == TASK_STATUS_FAILED, task
    assert FailureCode.Name(task.failure.code) == f"FAILURE_CODE_{code}", task.failure
    return task


async def log_text(client, task):
    return "".join([entry.text async for entry in client.logs(task.id)])


async def artifact(client, artifact_id, folder):
    await client.download(artifact_id, folder / "downloaded")
    return (folder / "downloaded").read_bytes()


def processes_with(word):
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if word in process.cmdline():
                found.append(process)
    return found
