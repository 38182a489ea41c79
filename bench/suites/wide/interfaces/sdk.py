"""The Python SDK."""

from contextlib import aclosing

from bench.suites.wide.interfaces.base import Interface, each
from taskyard import TaskSpec
from taskyard._support.limits import MAX_PAGE_SIZE
from taskyard.v1 import access_service_pb2 as access
from taskyard.v1 import pipeline_service_pb2 as pipelines
from taskyard.v1 import task_service_pb2 as tasks
from taskyard.v1.project_service_pb2 import CreateProjectRequest
from taskyard.v1.review_service_pb2 import ListInboxRequest
from taskyard.v1.stats_service_pb2 import GetStatsRequest


class Sdk(Interface):
    def connect(self):
        return self.yard.client(project=self.project)

    async def submit(self, specs):
        return [task.id for task in await self.client.submit_many(TaskSpec(**spec) for spec in specs)]

    async def wait(self, ids):
        return [task.result.output for task in await each(self.client.wait, ids)]

    async def watch(self, id):
        return len([event async for event in self.client.watch(id)])

    async def list(self, where):
        return [task.id async for task in self.client.list_tasks(tasks.TaskFilter(**where))]

    async def export(self):
        return [task.spec.prompt async for task in self.client.export()]

    async def events(self):
        return len([event async for event in self.client.events()])

    async def feed(self, count):
        async with aclosing(self.client.watch_events(0)) as feed:
            return [(await anext(feed)).sequence for _ in range(count)]

    async def logs(self, id):
        return "".join([entry.text async for entry in self.client.logs(id, follow=True)])

    async def act_on(self, verb, ids):
        await getattr(self.client, f"{verb}_many")(ids)

    async def cancel_labelled(self, key, value):
        await self.client.cancel_many(tasks.TaskFilter(labels={key: value}))

    async def requeue_dead_letters(self):
        await self.client.retry_many(tasks.TaskFilter(dead_letter=True))

    async def upload(self, path):
        return (await self.client.upload(path)).sha256

    async def download(self, id, folder):
        found = [artifact async for artifact in self.client.artifacts(id)]
        await each(lambda artifact: self.client.download(artifact.id, folder / artifact.name), found)

    async def start_pipeline(self, spec):
        return (await self.client.call(pipelines.CreatePipelineRequest(spec=spec))).task.id

    async def conversation(self, id):
        return len(
            [one async for one in self.client.pages(pipelines.ListExchangesRequest(id=id), "exchanges")]
        )

    async def create_project(self):
        await self.client.call(CreateProjectRequest(name=self.project))

    async def schedules(self):
        return len([schedule async for schedule in self.client.schedules()])

    async def answer(self, id, text):
        await self.client.answer(id, text)

    async def amend(self, id, text):
        await self.client.amend(id, text)

    async def pick(self, id):
        await self.client.pick(id, (await self.client.compare(id)).candidates[-1].id)

    async def submit_with(self, spec, paths):
        attachments = await each(self.client.attach, paths)
        return (await self.client.submit(TaskSpec(**spec, attachments=attachments))).id

    async def inbox(self):
        return len(
            [one async for one in self.client.pages(ListInboxRequest(page_size=MAX_PAGE_SIZE), "items")]
        )

    async def overview(self):
        return (await self.client.call(GetStatsRequest())).total.completed

    async def set_secret(self, name, value, repo):
        await self.client.set_secret(name, value, repo)

    async def set_member(self, name):
        await self.client.call(access.SetMemberRequest(principal=name, role="ROLE_WRITER"))

    async def diff(self, id, path):
        await self.client.download((await self.client.get(id)).result.patch_artifact_id, path)

    async def merge(self, id, commit, into):
        await self.wait([(await self.client.merge(id, into, commit_sha=commit, create=True)).id])
