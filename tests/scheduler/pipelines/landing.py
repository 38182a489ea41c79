"""A real node and repository for tests of the merge queue."""

from taskyard import TaskSpec
from taskyard.v1 import task_pb2 as tasks
from taskyard.v1.pipeline_service_pb2 import MergeTaskRequest, RebaseTaskRequest
from tests.support.repos import git
from tests.support.waiting import eventually

SH = '[executors.sh]\nkind = "cmd"\nargv = ["sh"]'


class Queue:
    def __init__(self, client, repo):
        self.client, self.repo = client, repo

    async def work(self, script, **fields):
        spec = TaskSpec(**{"executor": "sh", "repo": str(self.repo), "prompt": script, **fields})
        task = await self.client.wait((await self.client.submit(spec)).id)
        assert task.status == tasks.TASK_STATUS_COMPLETED, task.failure
        return task

    async def merge(self, task, into="release", **fields):
        request = MergeTaskRequest(id=task.id, into=into, commit_sha=task.result.commit_sha, **fields)
        return (await self.client.call(request)).task.id

    async def land(self, task, into="release", **fields):
        return await self.client.wait(await self.merge(task, into, **fields))

    async def rebase(self, task, onto="release", **fields):
        made = (await self.client.call(RebaseTaskRequest(id=task.id, onto=onto, **fields))).task
        return await self.client.wait(made.id)

    def log(self, *span):
        return git(self.repo, "log", "--topo-order", "--reverse", "--format=%s", *span).splitlines()

    async def held(self, id, runs=0):
        """The delivery, once it waits for approval and shows what it would land."""

        async def waiting():
            task = await self.client.get(id)
            assert not task.HasField("finished_at"), task
            is_held = task.blocker.kind == tasks.BLOCKER_KIND_APPROVAL
            return task if is_held and task.result.commit_sha and task.runs >= runs else None

        return await eventually(waiting, "the hold")

    def tip(self, branch="release"):
        return git(self.repo, "rev-parse", branch)
