"""The asynchronous client."""

import asyncio
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing, suppress
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, Self, cast

from google.protobuf.message import Message

from taskyard._support.enums import UNFINISHED
from taskyard._support.limits import MAX_PAGE_SIZE
from taskyard._support.times import duration
from taskyard._transport import artifacts
from taskyard._transport.bulk import joined
from taskyard._transport.caller import Caller
from taskyard._transport.gateways import Retrier
from taskyard._transport.submissions import SpecRefused, Submissions
from taskyard.attachments import upload_all
from taskyard.errors import Code, TaskyardError, quoted
from taskyard.v1 import artifact_service_pb2 as files
from taskyard.v1 import fleet_service_pb2 as fleet
from taskyard.v1 import guidance_service_pb2 as guide
from taskyard.v1 import pipeline_service_pb2 as pipelines
from taskyard.v1 import pull_request_service_pb2 as pulls
from taskyard.v1 import schedule_service_pb2 as timetable
from taskyard.v1 import secret_service_pb2 as vault
from taskyard.v1 import task_service_pb2 as tasks
from taskyard.v1.artifact_service_pb2 import Artifact
from taskyard.v1.artifact_service_pb2_grpc import ArtifactServiceStub
from taskyard.v1.event_pb2 import Event
from taskyard.v1.log_pb2 import LogEntry, LogPosition
from taskyard.v1.node_service_pb2 import LocalRepository
from taskyard.v1.schedule_service_pb2 import Schedule
from taskyard.v1.task_pb2 import TASK_PHASE_AWAITING_PICK, Attachment, Budget, Task, TaskSpec
from taskyard.v1.task_service_pb2 import TaskFilter

Which = Iterable[str] | TaskFilter

# How long after its timeout a wait still hopes for the gateway's own answer.
_WAIT_GRACE_SECONDS = 2.0


class AsyncClient(Caller):
    """A client for one project and one event loop. Any `task_id` may be a unique prefix of an id."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._submissions.close()
        await self.gateways.close()

    @cached_property
    def _submissions(self) -> Submissions:
        return Submissions(self)

    async def submit(self, spec: TaskSpec) -> Task:
        """Store one task. Concurrent calls share a request, and none is harmed by another's bad spec."""
        retrier = None
        while True:
            try:
                return await self._submissions.one(spec)
            except SpecRefused as error:
                retrier = retrier or Retrier(self.gateways)
                await asyncio.sleep(retrier.delay(error))

    async def submit_many(self, specs: Iterable[TaskSpec]) -> list[Task]:
        """Store all of the tasks or none. They may name each other in `after`."""
        return await self._submissions.many(specs)

    async def get(self, task_id: str) -> Task:
        return await self._task(tasks.GetTaskRequest(id=task_id))

    async def wait(self, task_id: str, timeout: float | None = None, *, until_question: bool = False) -> Task:
        """The task once it has completed, failed or been cancelled or, with `until_question`, once it
        needs input or a pick. DEADLINE_EXCEEDED after `timeout`."""
        request = tasks.WaitTaskRequest(id=task_id, until_question=until_question)
        if timeout is None:
            return await self._task(request)
        request.timeout.CopyFrom(duration(max(timeout, 0.001)))
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout + _WAIT_GRACE_SECONDS):
                task = await self._task(request)
            needs_someone = task.HasField("question") or task.phase == TASK_PHASE_AWAITING_PICK
            if task.status not in UNFINISHED or (until_question and needs_someone):
                return task
        raise TaskyardError(
            Code.DEADLINE_EXCEEDED,
            f"Task {quoted(task_id)} has not finished after {timeout:g} s: wait longer, "
            "or ask `taskyard explain` why",
        )

    def watch(self, task_id: str, after_sequence: int = 0) -> AsyncGenerator[Event, None]:
        """A task's events, past and new, until it has finished."""
        return self._items(tasks.WatchTaskRequest(id=task_id, after_sequence=after_sequence), "events")

    def logs(
        self, task_id: str, follow: bool = False, start: LogPosition | None = None
    ) -> AsyncGenerator[LogEntry, None]:
        """A task's log so far or, with `follow`, until it has finished."""
        return self._items(tasks.ReadLogsRequest(id=task_id, follow=follow, start=start), "entries")

    async def explain(self, task_id: str) -> tasks.ExplainTaskResponse:
        return cast(tasks.ExplainTaskResponse, await self.call(tasks.ExplainTaskRequest(id=task_id)))

    def list_tasks(self, where: TaskFilter | None = None, page_size: int = 200) -> AsyncGenerator[Task, None]:
        """Matching tasks, newest first, with long texts cut."""
        return self.pages(tasks.ListTasksRequest(filter=where, page_size=page_size), "tasks")

    def export(self, where: TaskFilter | None = None) -> AsyncGenerator[Task, None]:
        """Matching tasks in full, oldest first."""
        return self._items(tasks.ExportTasksRequest(filter=where), "tasks")

    def events(self, task_id: str = "") -> AsyncGenerator[Event, None]:
        """The events so far of one task or of the project, oldest first."""
        return self.pages(tasks.ListEventsRequest(task_id=task_id), "events")

    def watch_events(self, after_sequence: int | None = None) -> AsyncGenerator[Event, None]:
        """The project's events without end: from a sequence, or from when the iteration starts."""
        return self._items(tasks.WatchEventsRequest(after_sequence=after_sequence), "events")

    async def cancel(self, task_id: str, reason: str = "") -> Task:
        return await self._task(tasks.CancelTaskRequest(id=task_id, reason=reason))

    async def approve(self, task_id: str, reason: str = "", version: int = 0) -> Task:
        """Let a held task run. `version` is the Task.version that was read. Without one the call is
        refused, with the reason TASK_CHANGED, if someone else has changed the task."""
        return await self._task(tasks.ApproveTaskRequest(id=task_id, reason=reason, version=version))

    async def reject(self, task_id: str, reason: str = "") -> Task:
        return await self._task(tasks.RejectTaskRequest(id=task_id, reason=reason))

    async def retry(self, *task_ids: str, budget: Budget | None = None) -> tasks.RetryTasksResponse:
        """Requeue up to 10,000 failed or cancelled tasks, all or none."""
        request = tasks.RetryTasksRequest(ids=task_ids, budget=budget)
        return cast(tasks.RetryTasksResponse, await self.call(request))

    async def cancel_many(self, which: Which, reason: str = "") -> tasks.CancelTasksResponse:
        """This and the next three take up to 10,000 ids, or a filter that may match any number of tasks.
        The answer has the `task_ids` that were acted on, and those that were `refused`."""
        request = tasks.CancelTasksRequest(reason=reason)
        return cast(tasks.CancelTasksResponse, await self._on_many(request, which))

    async def approve_many(
        self, which: Which, reason: str = "", versions: Iterable[int] = ()
    ) -> tasks.ApproveTasksResponse:
        """`versions` has one for each id, as for `approve`."""
        request = tasks.ApproveTasksRequest(reason=reason, versions=versions)
        return cast(tasks.ApproveTasksResponse, await self._on_many(request, which))

    async def reject_many(self, which: Which, reason: str = "") -> tasks.RejectTasksResponse:
        request = tasks.RejectTasksRequest(reason=reason)
        return cast(tasks.RejectTasksResponse, await self._on_many(request, which))

    async def retry_many(self, which: Which, budget: Budget | None = None) -> tasks.RetryTasksResponse:
        request = tasks.RetryTasksRequest(budget=budget, independent=True)
        return cast(tasks.RetryTasksResponse, await self._on_many(request, which))

    async def amend(
        self, task_id: str, text: str, attachments: Iterable[Attachment] = ()
    ) -> tasks.AmendTaskResponse:
        request = tasks.AmendTaskRequest(id=task_id, text=text, attachments=attachments)
        return cast(tasks.AmendTaskResponse, await self.call(request))

    async def compare(self, task_id: str) -> tasks.CompareCandidatesResponse:
        """A task with best_of and its candidates."""
        request = tasks.CompareCandidatesRequest(id=task_id)
        return cast(tasks.CompareCandidatesResponse, await self.call(request))

    async def pick(self, task_id: str, candidate: str | int = "") -> Task:
        """Complete a task with best_of. Give a candidate's id, or the task's and the candidate's number."""
        return await self._task(tasks.PickCandidateRequest(id=task_id, candidate=str(candidate)))

    async def attach(self, path: str | PathLike[str]) -> Attachment:
        """Upload a file, for a spec's or an amendment's `attachments`."""
        await upload_all(self, [attachment := Attachment(name=str(path))])
        return attachment

    async def answer(self, task_id: str, text: str, question_id: str = "") -> tasks.AnswerTaskResponse:
        """Answer Task.question. With `question_id`, the text answers no other question than that."""
        request = tasks.AnswerTaskRequest(id=task_id, text=text, question_id=question_id)
        return cast(tasks.AnswerTaskResponse, await self.call(request))

    async def merge(self, /, task_id: str, into: str = "", **options: Any) -> Task:
        """Queue a completed task's commit for a branch, and give the delivery. `options` are the other
        fields of MergeTaskRequest, such as create=True."""
        commit = options.pop("commit_sha", "") or (await self.get(task_id)).result.commit_sha
        return await self._task(
            pipelines.MergeTaskRequest(id=task_id, into=into, commit_sha=commit, **options)
        )

    async def rebase(self, task_id: str, onto: str = "") -> Task:
        """Move finished work onto the branch as it is now, and give the task that does it."""
        return await self._task(pipelines.RebaseTaskRequest(id=task_id, onto=onto))

    async def open_pull_request(
        self, task_id: str, into: str = "", title: str = "", draft: bool = False
    ) -> Task:
        """Have a bridge open one when the work has completed. `Task.pull_request` tells how it stands."""
        return await self._task(pulls.OpenPullRequestRequest(id=task_id, into=into, title=title, draft=draft))

    async def assign(self, task_id: str, node: str) -> Task:
        """Tie a pending task to a node. An empty `node` frees it."""
        return await self._task(tasks.AssignTaskRequest(id=task_id, node=node))

    async def status(self) -> fleet.GetStatusResponse:
        return cast(fleet.GetStatusResponse, await self.call(fleet.GetStatusRequest()))

    def nodes(self) -> AsyncGenerator[fleet.Node, None]:
        return self.pages(fleet.ListNodesRequest(page_size=MAX_PAGE_SIZE), "nodes")

    def repositories(self) -> AsyncGenerator[LocalRepository, None]:
        """Those on the disks of the online nodes."""
        return self.pages(fleet.ListRepositoriesRequest(), "repositories")

    async def set_node_mode(self, node: str, mode: "fleet.NodeMode.ValueType") -> fleet.Node:
        return cast(fleet.Node, (await self.call(fleet.SetNodeModeRequest(node=node, mode=mode))).node)

    async def remove_node(self, node: str) -> fleet.Node:
        return cast(fleet.Node, (await self.call(fleet.RemoveNodeRequest(node=node))).node)

    async def update_account(
        self, name: str, max_running: int | None = None, resume: bool = False
    ) -> fleet.Account:
        request = fleet.UpdateAccountRequest(name=name, max_running=max_running, resume=resume)
        return cast(fleet.Account, (await self.call(request)).account)

    def artifacts(self, task_id: str) -> AsyncGenerator[Artifact, None]:
        return self.pages(files.ListArtifactsRequest(task_id=task_id), "artifacts")

    async def download(self, artifact_id: str, path: str | PathLike[str]) -> Artifact:
        """Save an artifact at `path`, which changes only once the whole file has matched its SHA-256."""
        async with aclosing(self.stream(files.DownloadArtifactRequest(id=artifact_id))) as responses:
            return await artifacts.save(responses, Path(path))

    async def upload(self, path: str | PathLike[str], name: str = "") -> Artifact:
        """Store a git bundle, for a spec's `source.bundle_artifact_id`."""
        header = files.UploadArtifactRequest(project=self.project, name=name, kind=files.ARTIFACT_KIND_SOURCE)
        retrier = Retrier(self.gateways)
        while True:
            channel = await retrier.connect()
            try:
                return await artifacts.upload(ArtifactServiceStub(channel), self.metadata, header, Path(path))
            except TaskyardError as error:
                # A second try can at worst leave a copy that nothing refers to.
                await retrier.failed(error)

    async def create_schedule(self, schedule: Schedule) -> Schedule:
        return cast(Schedule, (await self.call(timetable.CreateScheduleRequest(schedule=schedule))).schedule)

    def schedules(self) -> AsyncGenerator[Schedule, None]:
        return self.pages(timetable.ListSchedulesRequest(), "schedules")

    async def schedule(self, name: str) -> Schedule:
        return cast(Schedule, (await self.call(timetable.GetScheduleRequest(name=name))).schedule)

    async def update_schedule(self, /, name: str, **changes: Any) -> Schedule:
        """`changes` are fields of UpdateScheduleRequest. A `spec` replaces the whole."""
        request = timetable.UpdateScheduleRequest(name=name, **changes)
        return cast(Schedule, (await self.call(request)).schedule)

    async def run_schedule(self, name: str, force: bool = False) -> Task:
        return cast(Task, (await self.call(timetable.RunScheduleRequest(name=name, force=force))).task)

    async def pause_schedule(self, name: str, paused: bool = True) -> Schedule:
        request = timetable.PauseScheduleRequest(name=name, paused=paused)
        return cast(Schedule, (await self.call(request)).schedule)

    async def delete_schedule(self, name: str) -> None:
        await self.call(timetable.DeleteScheduleRequest(name=name))

    async def set_secret(
        self,
        name: str,
        value: str = "",
        repos: Iterable[str] = (),
        scope: "vault.SecretScope.ValueType" = vault.SECRET_SCOPE_UNSPECIFIED,
    ) -> vault.Secret:
        """What is left out stays as it was. A new secret needs a value and repos, and is for the setup."""
        granted = [repos] if isinstance(repos, str) else repos
        request = vault.SetSecretRequest(name=name, value=value, repos=granted, scope=scope)
        return cast(vault.Secret, (await self.call(request)).secret)

    def secrets(self) -> AsyncGenerator[vault.Secret, None]:
        """Without their values."""
        return self.pages(vault.ListSecretsRequest(), "secrets")

    async def delete_secret(self, name: str) -> None:
        await self.call(vault.DeleteSecretRequest(name=name))

    async def guidance(self) -> guide.Guidance:
        """The instructions and skills that every agent of the project gets."""
        return cast(guide.Guidance, (await self.call(guide.GetGuidanceRequest())).guidance)

    async def set_instructions(self, text: str) -> str:
        """Empty text removes them. This and the next two give the guidance's new version."""
        return str((await self.call(guide.SetInstructionsRequest(instructions=text))).version)

    async def set_skill(self, skill: guide.Skill) -> str:
        return str((await self.call(guide.SetSkillRequest(skill=skill))).version)

    async def delete_skill(self, name: str) -> str:
        return str((await self.call(guide.DeleteSkillRequest(name=name))).version)

    async def _task(self, request: Message) -> Task:
        return cast(Task, (await self.call(request)).task)

    async def _on_many(self, request: Any, which: Which) -> Any:
        if isinstance(which, TaskFilter):
            request.filter.CopyFrom(which)
        else:
            request.ids.extend([which] if isinstance(which, str) else which)
        return joined([page async for page in self.answers(request)])

    async def _items(self, request: Message, field: str) -> AsyncGenerator[Any, None]:
        async with aclosing(self.stream(request)) as responses:
            async for response in responses:
                for item in getattr(response, field):
                    yield item
