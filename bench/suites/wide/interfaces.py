"""The same operations through each interface, as its users would write them.

Specs and filters are dicts of the protos' fields. What comes back is what a feature needs for its check.
"""

import asyncio
import csv
import io
import json
import sys
from contextlib import aclosing

import grpc
import httpx

from taskyard import TaskSpec
from taskyard.concurrency import overlapped
from taskyard.limits import CHUNK_BYTES, MAX_PAGE_SIZE
from taskyard.v1 import artifact_service_pb2 as files
from taskyard.v1 import pipeline_service_pb2 as pipelines
from taskyard.v1 import task_service_pb2 as tasks
from taskyard.v1.artifact_service_pb2_grpc import ArtifactServiceStub
from taskyard.v1.pipeline_service_pb2_grpc import PipelineServiceStub
from taskyard.v1.project_service_pb2 import CreateProjectRequest
from taskyard.v1.project_service_pb2_grpc import ProjectServiceStub
from taskyard.v1.schedule_service_pb2 import ListSchedulesRequest
from taskyard.v1.schedule_service_pb2_grpc import ScheduleServiceStub
from taskyard.v1.task_service_pb2_grpc import TaskServiceStub


async def each(function, items):
    async def call(item):
        return await function(item)

    return [outcome async for outcome in overlapped(call, items)]


def groups(ids):
    return [ids[start : start + MAX_PAGE_SIZE] for start in range(0, len(ids), MAX_PAGE_SIZE)]


class Interface:
    def __init__(self, yard, project):
        self.yard, self.project = yard, project

    async def __aenter__(self):
        self.client = await self.connect().__aenter__()
        return self

    async def __aexit__(self, *error):
        await self.client.__aexit__(*error)


class Grpc(Interface):
    def connect(self):
        channel = grpc.aio.insecure_channel(self.yard.address, [("grpc.enable_http_proxy", 0)])
        self.metadata = [("authorization", f"Bearer {self.yard.token}")]
        self.tasks, self.files = TaskServiceStub(channel), ArtifactServiceStub(channel)
        self.pipelines, self.timetable = PipelineServiceStub(channel), ScheduleServiceStub(channel)
        self.projects = ProjectServiceStub(channel)
        return channel

    def call(self, method, request):
        request.project = self.project
        return method(request, metadata=self.metadata)

    async def pages(self, method, request, field):
        found = []
        while True:
            page = await self.call(method, request)
            found += getattr(page, field)
            request.page_token = page.next_page_token
            if not request.page_token:
                return found

    async def submit(self, specs):
        return list((await self.call(self.tasks.SubmitTasks, tasks.SubmitTasksRequest(specs=specs))).task_ids)

    async def wait(self, ids):
        answers = await each(lambda id: self.call(self.tasks.WaitTask, tasks.WaitTaskRequest(id=id)), ids)
        return [answer.task.result.output for answer in answers]

    async def watch(self, id):
        watch = self.call(self.tasks.WatchTask, tasks.WatchTaskRequest(id=id))
        return sum([len(part.events) async for part in watch])

    async def list(self, where):
        request = tasks.ListTasksRequest(filter=where, page_size=MAX_PAGE_SIZE)
        return [task.id for task in await self.pages(self.tasks.ListTasks, request, "tasks")]

    async def export(self):
        export = self.call(self.tasks.ExportTasks, tasks.ExportTasksRequest())
        return [task.spec.prompt async for part in export for task in part.tasks]

    async def events(self):
        return len(await self.pages(self.tasks.ListEvents, tasks.ListEventsRequest(), "events"))

    async def feed(self, count):
        feed = self.call(self.tasks.WatchEvents, tasks.WatchEventsRequest(after_sequence=0))
        found = []
        while len(found) < count:
            found += [event.sequence for event in (await feed.read()).events]
        feed.cancel()
        return found

    async def logs(self, id):
        log = self.call(self.tasks.ReadLogs, tasks.ReadLogsRequest(id=id, follow=True))
        return "".join([entry.text async for part in log for entry in part.entries])

    async def cancel(self, ids):
        await each(lambda id: self.call(self.tasks.CancelTask, tasks.CancelTaskRequest(id=id)), ids)

    async def approve(self, ids):
        await each(lambda id: self.call(self.tasks.ApproveTask, tasks.ApproveTaskRequest(id=id)), ids)

    async def requeue_dead_letters(self):
        for ids in groups(await self.list({"dead_letter": True})):
            await self.call(self.tasks.RetryTasks, tasks.RetryTasksRequest(ids=ids))

    async def upload(self, path):
        def parts():
            yield files.UploadArtifactRequest(
                project=self.project, name=path.name, kind=files.ARTIFACT_KIND_SOURCE
            )
            with path.open("rb") as file:
                while data := file.read(CHUNK_BYTES):
                    yield files.UploadArtifactRequest(data=data)

        return (await self.files.UploadArtifact(parts(), metadata=self.metadata)).artifact.sha256

    async def download(self, id, folder):
        async def save(artifact):
            request = files.DownloadArtifactRequest(id=artifact.id)
            with (folder / artifact.name).open("wb") as file:
                async for part in self.call(self.files.DownloadArtifact, request):
                    file.write(part.data)

        listing = files.ListArtifactsRequest(task_id=id)
        await each(save, await self.pages(self.files.ListArtifacts, listing, "artifacts"))

    async def start_pipeline(self, spec):
        request = pipelines.CreatePipelineRequest(spec=spec)
        return (await self.call(self.pipelines.CreatePipeline, request)).task.id

    async def conversation(self, id):
        request = pipelines.ListExchangesRequest(id=id)
        return len(await self.pages(self.pipelines.ListExchanges, request, "exchanges"))

    async def create_project(self):
        await self.projects.CreateProject(CreateProjectRequest(name=self.project), metadata=self.metadata)

    async def schedules(self):
        return len(await self.pages(self.timetable.ListSchedules, ListSchedulesRequest(), "schedules"))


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

    async def cancel(self, ids):
        await each(self.client.cancel, ids)

    async def approve(self, ids):
        await each(self.client.approve, ids)

    async def requeue_dead_letters(self):
        for ids in groups(await self.list({"dead_letter": True})):
            await self.client.retry(*ids)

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


class Rest(Interface):
    def connect(self):
        return httpx.AsyncClient(
            base_url=f"http://{self.yard.http_address}/api",
            headers={"authorization": f"Bearer {self.yard.token}"},
            params={"project": self.project},
            timeout=None,
            limits=httpx.Limits(max_connections=None),
            trust_env=False,
            verify=False,  # Loading the authorities takes 20 ms, and this is plain HTTP.
        )

    async def get(self, path, **query):
        return (await self.client.get(path, params=query)).raise_for_status()

    async def post(self, path, **body):
        return (await self.client.post(path, **body)).raise_for_status().json()

    async def pages(self, path, field, **query):
        found = []
        while True:
            page = (await self.get(path, **query)).json()
            found += page[field]
            query["page_token"] = page["next_page_token"]
            if not query["page_token"]:
                return found

    async def sent_events(self, path, **query):
        """The unnamed ones."""
        async with self.client.stream("GET", path, params=query) as response:
            named = False
            async for line in response.raise_for_status().aiter_lines():
                if line.startswith("data: ") and not named:
                    yield json.loads(line.removeprefix("data: "))
                named = line.startswith("event: ") or (named and bool(line))

    async def submit(self, specs):
        return (await self.post("/tasks/batch", json={"specs": specs}))["task_ids"]

    async def wait(self, ids):
        answers = await each(lambda id: self.get(f"/tasks/{id}/wait", timeout=3600), ids)
        return [answer.json()["result"]["output"] for answer in answers]

    async def watch(self, id):
        return len([event async for event in self.sent_events(f"/tasks/{id}/watch")])

    async def list(self, where):
        return [task["id"] for task in await self.pages("/tasks", "tasks", page_size=MAX_PAGE_SIZE, **where)]

    async def export(self):
        return [
            json.loads(line)["spec"]["prompt"] for line in (await self.get("/export")).content.splitlines()
        ]

    async def export_csv(self):
        return csv_prompts((await self.get("/export", format="csv")).text)

    async def events(self):
        return len((await self.get("/export/events")).content.splitlines())

    async def feed(self, count):
        async with aclosing(self.sent_events("/events", after_sequence=0)) as feed:
            return [int((await anext(feed))["sequence"]) for _ in range(count)]

    async def logs(self, id):
        return "".join([entry["text"] async for entry in self.sent_events(f"/tasks/{id}/logs", follow=True)])

    async def cancel(self, ids):
        await each(lambda id: self.post(f"/tasks/{id}/cancel"), ids)

    async def approve(self, ids):
        await each(lambda id: self.post(f"/tasks/{id}/approve"), ids)

    async def requeue_dead_letters(self):
        for ids in groups(await self.list({"dead_letter": True})):
            await self.post("/tasks/retry", json={"ids": ids})

    async def upload(self, path):
        async def parts():
            with path.open("rb") as file:
                while data := file.read(CHUNK_BYTES):
                    yield data

        return (await self.post("/artifacts", params={"name": path.name}, content=parts()))["sha256"]

    async def download(self, id, folder):
        async def save(artifact):
            async with self.client.stream("GET", f"/artifacts/{artifact['id']}") as response:
                with (folder / artifact["name"]).open("wb") as file:
                    async for data in response.raise_for_status().aiter_raw():
                        file.write(data)

        await each(save, await self.pages(f"/tasks/{id}/artifacts", "artifacts"))

    async def start_pipeline(self, spec):
        return (await self.post("/pipeline", json=spec))["id"]

    async def conversation(self, id):
        return len(await self.pages(f"/pipeline/{id}/exchanges", "exchanges"))

    async def create_project(self):
        self.client.params = {}
        await self.post("/projects", json={"name": self.project})
        self.client.params = {"project": self.project}

    async def schedules(self):
        return len(await self.pages("/schedules", "schedules"))


class Cli(Interface):
    async def __aenter__(self):
        return self

    async def __aexit__(self, *error):
        pass

    async def run(self, *arguments, input=""):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
        env = self.yard.env | {"TASKYARD_PROJECT": self.project}
        command = (sys.executable, "-m", "taskyard_cli", *arguments)
        process = await asyncio.create_subprocess_exec(*command, env=env, **pipes)
        output, errors = await process.communicate(input.encode())
        assert process.returncode == 0, errors.decode()
        return output.decode()

    async def submit_file(self, text):
        return (await self.run("submit", "-f", "-", input=text)).split()

    async def submit(self, specs):
        return await self.submit_file(json.dumps(specs))

    async def wait(self, ids):
        output = await self.run("wait", "--json", *ids)
        documents = output.splitlines() if len(ids) > 1 else [output]
        return [json.loads(document)["result"]["output"] for document in documents]

    async def list(self, where):
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in where.items()]
        return [line.split()[0] for line in (await self.run("list", "-n0", *flags)).splitlines()[1:]]

    async def export(self):
        return [json.loads(line)["spec"]["prompt"] for line in (await self.run("export")).splitlines()]

    async def export_csv(self):
        return csv_prompts(await self.run("export", "--format=csv"))

    async def events(self):
        return len((await self.run("events")).splitlines())

    async def logs(self, id):
        return await self.run("logs", "--follow", id)

    async def cancel(self, ids):
        await self.run("cancel", *ids)

    async def approve(self, ids):
        await self.run("approve", *ids)

    async def requeue_dead_letters(self):
        await self.run("deadletter", "requeue", "--all")

    async def download(self, id, folder):
        await self.run("artifacts", id, f"--download={folder}")

    async def start_pipeline(self, spec):
        return (await self.run("pipeline", "run", "-d", "-e", spec["executor"], spec["goal"])).strip()

    async def conversation(self, id):
        return len(json.loads(await self.run("pipeline", "conversation", "--json", id))["exchanges"])

    async def schedules(self):
        return len((await self.run("schedule")).splitlines()[1:])


def csv_prompts(text):
    return [row["spec.prompt"] for row in csv.DictReader(io.StringIO(text))]


INTERFACES = {"gRPC": Grpc, "SDK": Sdk, "REST": Rest, "CLI": Cli}
