"""The job as `taskyard run` and `taskyard merge` do it."""

import time

from bench.suites.job.project import PROMPT
from taskyard import TaskSpec
from taskyard.checkout import pin
from taskyard.v1.task_pb2 import CHECK_VERDICT_VERIFIED, TASK_STATUS_COMPLETED


async def through_taskyard(client, project):
    async def completed(task):
        task = await client.wait(task.id)
        assert task.status == TASK_STATUS_COMPLETED, task.failure
        assert task.result.receipt.verdict == CHECK_VERDICT_VERIFIED, task.result.receipt
        return task, time.time()

    began = time.time()
    spec = TaskSpec(executor="codex", prompt=PROMPT, repo=str(project.path), verify=[project.check])
    await pin(client, spec)
    task, known = await completed(await client.submit(spec))
    _, landed = await completed(await client.merge(task.id, commit_sha=task.result.commit_sha))

    started, timing = seconds(task.started_at), task.result.evidence.timing
    # A task's log begins with what was detected in its checkout.
    checked_out = min([seconds(entry.time) async for entry in client.logs(task.id)])
    ends = {"queue": started, "checkout": checked_out, "setup": started + timing.setup_ms / 1000}
    ends["turn"] = ends["setup"] + timing.agent_ms / 1000
    ends["checks"] = ends["turn"] + timing.checks_ms / 1000
    checking = seconds(task.result.receipt.checks[0].duration)
    return began, ends | {"result": known, "merge": landed}, checking


def seconds(time):
    return time.ToNanoseconds() / 1e9
