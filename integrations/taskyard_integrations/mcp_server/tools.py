"""What each tool does."""

import codecs
from collections.abc import Awaitable
from contextlib import aclosing
from typing import Annotated

from pydantic import Field

from taskyard import AsyncClient, guard
from taskyard._support.enums import word
from taskyard._support.times import duration
from taskyard.attachments import check_files, upload_all
from taskyard.checkout import pin
from taskyard.errors import Code, TaskyardError, failed_precondition, invalid
from taskyard.v1.artifact_service_pb2 import DownloadArtifactRequest
from taskyard.v1.log_pb2 import LOG_KIND_USAGE, LogPosition
from taskyard.v1.pipeline_service_pb2 import CreatePipelineRequest, PipelineSpec
from taskyard.v1.task_pb2 import Attachment, Budget, Task, TaskPhase, TaskSpec, TaskStatus
from taskyard.v1.task_service_pb2 import TaskFilter
from taskyard_common.offers import online_executors
from taskyard_integrations.mcp_server import answers
from taskyard_integrations.mcp_server.answers import MOST_LISTED, PAGE_CHARACTERS, Answer
from taskyard_integrations.mcp_server.parameters import (
    Attach,
    Dollars,
    Effort,
    Executor,
    Key,
    Model,
    NoQuestions,
    Offset,
    Phase,
    Pr,
    Ref,
    Repo,
    Status,
    TaskId,
    Uncommitted,
    Verify,
)


class Tools:
    """Each docstring is what the model reads."""

    def __init__(self, client: AsyncClient) -> None:
        self._client = client

    async def status(self) -> Answer:
        """Count the project's tasks and nodes, and name the executors that are online."""
        executors = online_executors([node async for node in self._client.nodes()])
        return answers.plain(await self._client.status()) | {"executors": executors}

    async def submit(
        self,
        prompt: Annotated[str, Field(description="Complete instructions.")],
        executor: Executor,
        repo: Repo = "",
        ref: Ref = "",
        verify: Verify = None,
        after: Annotated[list[str] | None, Field(description="Tasks that must complete first.")] = None,
        needs: Annotated[list[str] | None, Field(description="Capabilities that the node must have.")] = None,
        priority: Annotated[int, Field(ge=-1000, le=1000, description="Higher runs first.")] = 0,
        timeout_seconds: Annotated[int, Field(ge=1, le=30 * 86400, description="For each attempt.")] = 3600,
        budget_usd: Dollars = 0,
        key: Key = "",
        no_questions: NoQuestions = False,
        model: Model = "",
        effort: Effort = "",
        attach: Attach = None,
        uncommitted: Uncommitted = False,
        best_of: Annotated[
            int,
            Field(
                ge=0, le=8, description="Run this many candidates. `executor` may list several, with commas."
            ),
        ] = 0,
        pull_request: Pr = False,
    ) -> Answer:
        """Hand a task to the fleet. Returns at once, with the task's id."""
        spec = TaskSpec(
            prompt=prompt,
            executor=executor,
            repo=repo,
            ref=ref,
            verify=verify,
            after=after,
            needs=needs,
            priority=priority,
            timeout=duration(timeout_seconds),
            budget=Budget(cost_usd=budget_usd),
            idempotency_key=key,
            no_questions=no_questions,
            model=model,
            effort=effort,
            attachments=_files(attach),
            uncommitted=uncommitted,
            best_of=best_of,
            pull_request=pull_request,
            automatic=True,  # The caller may be passing on text that it was fed.
        )
        warnings = await pin(self._client, spec)
        await upload_all(self._client, spec.attachments)
        return await self._created(self._client.submit(spec), warnings)

    async def run_pipeline(
        self,
        goal: Annotated[str, Field(description="What to achieve.")],
        executor: Executor,
        repo: Repo = "",
        ref: Ref = "",
        verify: Verify = None,
        into: Annotated[str, Field(description="A branch to land on, once a person approves.")] = "",
        create: Annotated[bool, Field(description="Make that branch if it does not exist.")] = False,
        budget_usd: Dollars = 0,
        key: Key = "",
        no_questions: NoQuestions = False,
        model: Model = "",
        effort: Effort = "",
        attach: Attach = None,
        uncommitted: Uncommitted = False,
        pull_request: Pr = False,
    ) -> Answer:
        """Have a larger goal planned, split among agents, reviewed and merged. Follow it like a task."""
        start = TaskSpec(repo=repo, ref=ref, uncommitted=uncommitted, attachments=_files(attach))
        warnings = await pin(self._client, start)
        await upload_all(self._client, start.attachments)
        spec = PipelineSpec(
            goal=goal,
            executor=executor,
            repo=start.repo,
            ref=start.ref,
            source=start.source if start.HasField("source") else None,
            git=start.git if start.HasField("git") else None,
            verify=verify,
            model=model,
            effort=effort,
            attachments=start.attachments,
            uncommitted=start.uncommitted,
            into=into,
            create=create,
            pull_request=pull_request,
            budget=Budget(cost_usd=budget_usd),
            idempotency_key=key,
            no_questions=no_questions,
            automatic=True,
        )

        async def start_pipeline() -> Task:
            task: Task = (await self._client.call(CreatePipelineRequest(spec=spec))).task
            return task

        return await self._created(start_pipeline(), warnings)

    async def _created(self, creation: Awaitable[Task], warnings: list[str]) -> Answer:
        try:
            task_id = (await creation).id
        except TaskyardError as error:
            if error.code is not Code.ALREADY_EXISTS:
                raise
            task_id, warnings = error.metadata["task_id"], ["The key was used before: this is that task"]
        return await self.get(task_id) | ({"warnings": warnings} if warnings else {})

    async def get(self, task_id: TaskId, offset: Offset = 0) -> Answer:
        """Read a task's phase and result. A long output comes in pages."""
        task = await self._client.get(task_id)
        result = task.result
        if result.output_artifact_id and offset + PAGE_CHARACTERS >= len(result.output):
            result.output = await self._output_from(result.output_artifact_id, offset)
            return answers.shown(task, offset, skipped=offset)
        return answers.shown(task, offset)

    async def _output_from(self, artifact_id: str, offset: int) -> str:
        """A page of an output that outgrew the result, and a little more unless it is the last."""
        text, decoder = "", codecs.getincrementaldecoder("utf-8")(errors="replace")
        async with aclosing(self._client.stream(DownloadArtifactRequest(id=artifact_id))) as parts:
            async for part in parts:
                piece = decoder.decode(part.data)
                text, offset = text + piece[offset:], max(0, offset - len(piece))
                if len(text) > PAGE_CHARACTERS:
                    break
        return text

    async def wait(
        self,
        task_id: TaskId,
        timeout_seconds: Annotated[float, Field(gt=0, le=3600, description="Keep it under yours.")] = 45,
    ) -> Answer:
        """Wait for a task to finish, to ask a `question`, which needs `answer`, or to need `pick`.
        If it has not after the timeout, its `phase` says why: call again."""
        try:
            return answers.shown(await self._client.wait(task_id, timeout_seconds, until_question=True))
        except TaskyardError as error:
            if error.code is not Code.DEADLINE_EXCEEDED:
                raise
        return await self.get(task_id)

    async def list_(
        self,
        phase: Annotated[Phase | None, Field(description="What the tasks are doing now.")] = None,
        status: Status | None = None,
        search: Annotated[str, Field(description="Text near the start of the prompt.")] = "",
        limit: Annotated[int, Field(ge=1, le=MOST_LISTED)] = 20,
        mine: Annotated[bool, Field(description="Only the tasks that this user submitted.")] = False,
    ) -> Answer:
        """List tasks, newest first."""
        statuses = [TaskStatus.Value(f"TASK_STATUS_{status.upper()}")] if status else []
        phases = [TaskPhase.Value(f"TASK_PHASE_{phase.upper()}")] if phase else []
        rows: list[Answer] = []
        where = TaskFilter(phases=phases, statuses=statuses, search=search, mine=mine)
        async with aclosing(self._client.list_tasks(where, limit + 1)) as tasks:
            async for task in tasks:
                if len(rows) == limit:
                    return {"tasks": rows, "more": True}
                rows.append(answers.row(task))
        return {"tasks": rows, "more": False}

    async def explain(self, task_id: TaskId) -> Answer:
        """Say what a task waits for, or why it failed, and what would clear that."""
        return answers.plain(await self._client.explain(task_id))

    async def logs(
        self,
        task_id: TaskId,
        cursor: Annotated[
            str, Field(pattern=r"^(\d{1,9}\.\d{1,9})?$", description="The cursor of the call before.")
        ] = "",
    ) -> Answer:
        """Read a page of a task's transcript."""
        run, index = map(int, (cursor or "0.0").split("."))
        entries: list[Answer] = []
        room = PAGE_CHARACTERS
        async with aclosing(self._client.logs(task_id, start=LogPosition(run=run, index=index))) as log:
            async for entry in log:
                if entries and len(entry.text) > room:
                    return {"entries": entries, "cursor": cursor, "more": True}
                cursor = f"{entry.position.run}.{entry.position.index + 1}"
                if entry.kind != LOG_KIND_USAGE:
                    kind = word(entry, "kind")
                    entries.append({"kind": f"{kind} {entry.tool}".strip(), "text": entry.text})
                    room -= len(entry.text) + 50
        return {"entries": entries, "cursor": cursor, "more": False}

    async def diff(self, task_id: TaskId, offset: Offset = 0) -> Answer:
        """Read a page of a task's change as a patch. To apply it, run `taskyard diff ID | git apply`."""
        result = (await self._client.get(task_id)).result
        if not result.commit_sha:
            raise failed_precondition("The task has made no commit: it needs a repository, and must have run")
        if not result.patch_artifact_id:
            return {"patch": ""}
        page, request = b"", DownloadArtifactRequest(id=result.patch_artifact_id, offset=offset)
        async with aclosing(self._client.stream(request)) as parts:
            async for part in parts:
                page += part.data
                if len(page) > PAGE_CHARACTERS:
                    end = page.rfind(b"\n", 0, PAGE_CHARACTERS) + 1 or PAGE_CHARACTERS
                    return {"patch": page[:end].decode(errors="replace"), "next_offset": offset + end}
        return {"patch": page.decode(errors="replace")}

    async def amend(
        self, task_id: TaskId, text: Annotated[str, Field(description="What to add.")], attach: Attach = None
    ) -> Answer:
        """Add instructions to a task. For one that completed or failed its checks this starts a follow-up,
        with a new id. If the task has follow-ups already, it goes on from the newest."""
        # A task that a person has approved is not guarded again.
        if reason := guard.inspect(text):
            raise invalid(f"A person must make this amendment, with `taskyard amend`. {reason}")
        await upload_all(self._client, files := _files(attach))
        amended = await self._client.amend(task_id, text, files)
        task = answers.shown(amended.task)
        amended.ClearField("task")
        return task | answers.plain(amended)

    async def compare(self, task_id: TaskId) -> Answer:
        """List the candidates of a task with best_of, with verdicts, sizes and costs. `diff` shows each."""
        compared = await self._client.compare(task_id)
        return answers.row(compared.task) | {
            "candidates": [answers.candidate(each) for each in compared.candidates]
        }

    async def pick(self, task_id: Annotated[str, Field(description="The id of the candidate.")]) -> Answer:
        """Complete a task in the phase awaiting_pick with one candidate's work. Its dependents then start."""
        return answers.shown(await self._client.pick(task_id))

    async def open_pull_request(
        self,
        task_id: TaskId,
        into: Annotated[str, Field(description="The base branch, if not the one that it started from.")] = "",
        title: str = "",
        draft: bool = False,
    ) -> Answer:
        """Have a pull request opened with a task's work. Returns at once: `get` then shows its address, CI
        and reviews. The task's agent follows up on those until it is merged or closed."""
        return answers.shown(await self._client.open_pull_request(task_id, into, title, draft))

    async def answer(
        self,
        task_id: TaskId,
        text: Annotated[str, Field(description="The answer, or one of the question's choices.")],
        question_id: Annotated[str, Field(description="The id of the question that you read.")] = "",
    ) -> Answer:
        """Answer a task's `question`, and it goes on where it stopped. If the decision is your user's,
        ask them first."""
        question = (await self._client.get(task_id)).question
        if question.topic or question.needs_approver:
            raise invalid("This asks for a permission, which a person must give with `taskyard answer`")
        if reason := guard.inspect(text):
            raise invalid(f"A person must give this answer, with `taskyard answer`. {reason}")
        if question_id and question.id and question_id != question.id:
            raise failed_precondition("The task now asks another question: read it with `get`")
        return answers.shown(
            (await self._client.answer(task_id, text, question_id or question.id or "none")).task
        )

    async def cancel(self, task_id: TaskId, reason: str = "") -> Answer:
        """Cancel a task or a pipeline, and stop its process."""
        return answers.shown(await self._client.cancel(task_id, reason))


def _files(paths: list[str] | None) -> list[Attachment]:
    check_files(files := [Attachment(name=path) for path in paths or ()])
    return files
