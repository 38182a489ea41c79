"""Generated gRPC stubs."""

import grpc

from bench.suites.wide.interfaces.base import Interface, each
from taskyard._support.limits import CHUNK_BYTES, MAX_PAGE_SIZE
from taskyard.v1 import artifact_service_pb2 as files
from taskyard.v1 import pipeline_service_pb2 as pipelines
from taskyard.v1 import task_service_pb2 as tasks
from taskyard.v1.access_service_pb2 import SetMemberRequest
from taskyard.v1.access_service_pb2_grpc import AccessServiceStub
from taskyard.v1.artifact_service_pb2_grpc import ArtifactServiceStub
from taskyard.v1.pipeline_service_pb2_grpc import PipelineServiceStub
from taskyard.v1.project_service_pb2 import CreateProjectRequest
from taskyard.v1.project_service_pb2_grpc import ProjectServiceStub
from taskyard.v1.review_service_pb2 import ListInboxRequest
from taskyard.v1.review_service_pb2_grpc import ReviewServiceStub
from taskyard.v1.schedule_service_pb2 import ListSchedulesRequest
from taskyard.v1.schedule_service_pb2_grpc import ScheduleServiceStub
from taskyard.v1.secret_service_pb2 import SetSecretRequest
from taskyard.v1.secret_service_pb2_grpc import SecretServiceStub
from taskyard.v1.stats_service_pb2 import GetStatsRequest
from taskyard.v1.stats_service_pb2_grpc import StatsServiceStub
from taskyard.v1.task_service_pb2_grpc import TaskServiceStub


class Grpc(Interface):
    def connect(self):
        channel = grpc.aio.insecure_channel(self.yard.address, [("grpc.enable_http_proxy", 0)])
        self.metadata = [("authorization", f"Bearer {self.yard.token}")]
        self.tasks, self.files = TaskServiceStub(channel), ArtifactServiceStub(channel)
        self.pipelines, self.timetable = PipelineServiceStub(channel), ScheduleServiceStub(channel)
        self.projects, self.access = ProjectServiceStub(channel), AccessServiceStub(channel)
        self.reviews, self.secrets = ReviewServiceStub(channel), SecretServiceStub(channel)
        self.stats = StatsServiceStub(channel)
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

    async def act_on(self, verb, ids):
        name = f"{verb.title()}Tasks"
        await self.call(getattr(self.tasks, name), getattr(tasks, f"{name}Request")(ids=ids))

    async def cancel_labelled(self, key, value):
        await self.call(self.tasks.CancelTasks, tasks.CancelTasksRequest(filter={"labels": {key: value}}))

    async def requeue_dead_letters(self):
        await self.call(self.tasks.RetryTasks, tasks.RetryTasksRequest(filter={"dead_letter": True}))

    async def upload(self, path):
        return (await self.store(path)).sha256

    async def store(self, path):
        def parts():
            yield files.UploadArtifactRequest(
                project=self.project, name=path.name, kind=files.ARTIFACT_KIND_SOURCE
            )
            with path.open("rb") as file:
                while data := file.read(CHUNK_BYTES):
                    yield files.UploadArtifactRequest(data=data)

        return (await self.files.UploadArtifact(parts(), metadata=self.metadata)).artifact

    async def save(self, id, path):
        with path.open("wb") as file:
            async for part in self.call(self.files.DownloadArtifact, files.DownloadArtifactRequest(id=id)):
                file.write(part.data)

    async def download(self, id, folder):
        found = await self.pages(
            self.files.ListArtifacts, files.ListArtifactsRequest(task_id=id), "artifacts"
        )
        await each(lambda artifact: self.save(artifact.id, folder / artifact.name), found)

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

    async def answer(self, id, text):
        await self.call(self.tasks.AnswerTask, tasks.AnswerTaskRequest(id=id, text=text))

    async def amend(self, id, text):
        await self.call(self.tasks.AmendTask, tasks.AmendTaskRequest(id=id, text=text))

    async def pick(self, id):
        compared = await self.call(self.tasks.CompareCandidates, tasks.CompareCandidatesRequest(id=id))
        request = tasks.PickCandidateRequest(id=id, candidate=compared.candidates[-1].id)
        await self.call(self.tasks.PickCandidate, request)

    async def submit_with(self, spec, paths):
        stored = await each(self.store, paths)
        attachments = [{"name": one.name, "artifact_id": one.id} for one in stored]
        return (await self.submit([spec | {"attachments": attachments}]))[0]

    async def inbox(self):
        return len(
            await self.pages(self.reviews.ListInbox, ListInboxRequest(page_size=MAX_PAGE_SIZE), "items")
        )

    async def overview(self):
        return (await self.call(self.stats.GetStats, GetStatsRequest())).total.completed

    async def set_secret(self, name, value, repo):
        await self.call(self.secrets.SetSecret, SetSecretRequest(name=name, value=value, repos=[repo]))

    async def set_member(self, name):
        await self.call(self.access.SetMember, SetMemberRequest(principal=name, role="ROLE_WRITER"))

    async def diff(self, id, path):
        task = (await self.call(self.tasks.GetTask, tasks.GetTaskRequest(id=id))).task
        await self.save(task.result.patch_artifact_id, path)

    async def merge(self, id, commit, into):
        request = pipelines.MergeTaskRequest(id=id, into=into, commit_sha=commit, create=True)
        await self.wait([(await self.call(self.pipelines.MergeTask, request)).task.id])
