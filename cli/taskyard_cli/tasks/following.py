"""Follows one task to its end: what it waits for, what it does, and how it came out."""

import asyncio
import re
import sys
import time
from collections.abc import Sequence

from taskyard import AsyncClient
from taskyard._support.concurrency import until_first_ends
from taskyard._support.enums import word
from taskyard.redaction import guesser
from taskyard.v1 import event_pb2 as events
from taskyard.v1.artifact_service_pb2 import DownloadArtifactRequest
from taskyard.v1.task_pb2 import (
    BLOCKER_KIND_CANDIDATES,
    BLOCKER_KIND_PICK,
    BLOCKER_KIND_QUESTION,
    FAILURE_CODE_APPROVAL_NEEDED,
    TASK_STATUS_COMPLETED,
    TASK_STATUS_PENDING,
    Blocker,
    Result,
    Task,
)
from taskyard.v1.task_service_pb2 import WatchTaskRequest
from taskyard_cli.output import views
from taskyard_cli.output.formatting import short, span
from taskyard_cli.output.printing import in_project, note, one_line, plain, print_json
from taskyard_cli.output.transcript import Transcript
from taskyard_cli.shared_flags import shared
from taskyard_cli.tasks.answering import Attendant
from taskyard_cli.tasks.picking import offer_pick

# A task that can run is picked up well within this, and needs no word on why it waits.
_QUIET_SECONDS = 0.1
_EXPLAIN_EVERY_SECONDS = 1.0
# After an answer, a pipeline or a best-of task shows the next of its tasks' questions.
_BEFORE_A_QUESTION = (events.EVENT_TYPE_ASKED, events.EVENT_TYPE_ANSWERED, events.EVENT_TYPE_APPROVED)


class Follower:
    def __init__(self, client: AsyncClient, task_id: str, with_transcript: bool) -> None:
        self._client = client
        self._id = task_id
        self._with_transcript = with_transcript
        self._view = Transcript(sys.stderr, brief=True)
        self._task = Task()
        self._pending = True
        self._may_ask = False
        self._doing = "waiting"

    async def follow(self) -> int:
        """Gives the exit status."""
        try:
            await until_first_ends(self._until_finished(), self._report_blockers(), self._tick())
        finally:
            self._view.end_line()
        if shared.json:
            print_json(self._task)
        else:
            shown = sys.stderr.isatty() and self._view.has_shown(guesser.text(self._task.result.output))
            await print_output(self._client, self._task.result, shown)
        completed = self._task.status == TASK_STATUS_COMPLETED
        headline, *details = views.outcome(self._task)
        note(headline, views.colour(self._task))
        if not completed:
            details.append((await self._client.explain(self._task.id)).remedy)
        for line in filter(None, details):
            note(line)
        return 0 if completed else 1

    async def _until_finished(self) -> None:
        await asyncio.gather(self._watch(), self._read_log())

    async def _watch(self) -> None:
        async for response in self._client.stream(WatchTaskRequest(id=self._id)):
            self._task = response.task
            for event in response.events:
                self._pending = event.status == TASK_STATUS_PENDING
                self._may_ask |= event.type in _BEFORE_A_QUESTION
                if event.type == events.EVENT_TYPE_PROGRESS:
                    self._doing = views.progress(event.progress)
                    if not sys.stderr.isatty():
                        self._view.line(f"- {one_line(self._doing)}")
                elif event.type in (events.EVENT_TYPE_PICKED_UP, events.EVENT_TYPE_RETRIED):
                    self._doing = "waiting" if self._pending else "running"
                elif event.type in (events.EVENT_TYPE_ASKED, events.EVENT_TYPE_ANSWERED):
                    self._doing = "needs_input" if event.type == events.EVENT_TYPE_ASKED else "running"
                # A hold is shown as a wait.
                is_failure = event.failure.code not in (0, FAILURE_CODE_APPROVAL_NEEDED)
                if event.type == events.EVENT_TYPE_RETRIED and is_failure:
                    cause = "\n".join(views.failure_lines(event.failure))
                    self._view.line(f"Run {event.run} stopped: {cause}", "yellow")

    async def _read_log(self) -> None:
        if self._with_transcript:
            async for entry in self._client.logs(self._id, follow=True):
                self._view.add(entry)

    async def _report_blockers(self) -> None:
        printed: set[str] = set()
        await asyncio.sleep(_QUIET_SECONDS)
        while True:
            blockers = await self._blockers() if self._pending else []
            # Digits are ignored, so that a countdown or a place in the queue is not printed at each change.
            current = {re.sub(r"\d+", "", blocker.message): blocker for blocker in blockers}
            for text, blocker in current.items():
                if text not in printed and blocker.kind not in (
                    BLOCKER_KIND_CANDIDATES,
                    BLOCKER_KIND_QUESTION,
                ):
                    self._view.line(f"Waiting: {one_line(blocker.message)}", "yellow")
                    if blocker.remedy:
                        self._view.line(f"  {one_line(in_project(blocker.remedy))}")
                    if blocker.kind == BLOCKER_KIND_PICK:
                        with self._view.paused():
                            await offer_pick(self._client, self._id)
            printed = set(current)
            await asyncio.sleep(_EXPLAIN_EVERY_SECONDS)

    async def _blockers(self) -> Sequence[Blocker]:
        answer = await self._client.explain(self._id)
        if self._pending:  # An event may have come meanwhile, and is newer.
            self._doing = word(answer, "phase")
        return answer.blockers

    async def _tick(self) -> None:
        started, attendant = time.monotonic(), Attendant(self._client)
        while True:
            may_ask, self._may_ask = self._may_ask, False
            await asyncio.sleep(0.5)  # Meanwhile the log catches up with a question.
            if may_ask and attendant.is_news(task := await self._client.get(self._id)):
                self._view.line("")
                await attendant.attend(task)
            self._view.status(f"{short(self._id)}: {self._doing}, {span(int(time.monotonic() - started))}")


async def print_output(client: AsyncClient, result: Result, shown: bool = False) -> None:
    """Whole and exact for a pipe. On a terminal as redacted text, unless it has just been shown there."""
    if sys.stdout.isatty():
        if result.output and not shown:
            print(plain(guesser.text(result.output)).rstrip("\n"))
    elif result.output_artifact_id:
        async for chunk in client.stream(DownloadArtifactRequest(id=result.output_artifact_id)):
            sys.stdout.buffer.write(chunk.data)
    elif result.output:
        sys.stdout.buffer.write(result.output.encode() + b"\n" * (not result.output.endswith("\n")))
    sys.stdout.flush()
