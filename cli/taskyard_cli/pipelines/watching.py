"""Follows a pipeline to its end: a live tree on a terminal, and a line for each change elsewhere."""

import os
import shutil
import sys
import textwrap

from taskyard import AsyncClient
from taskyard._support.enums import UNFINISHED
from taskyard.errors import Code, TaskyardError
from taskyard.v1 import task_pb2 as tasks
from taskyard.v1.pipeline_service_pb2 import GetPipelineRequest, Pipeline
from taskyard_cli.output import views
from taskyard_cli.output.formatting import short
from taskyard_cli.output.printing import cut, in_project, note, one_line, print_json, say, styled
from taskyard_cli.pipelines import tree
from taskyard_cli.pipelines.tree import Line
from taskyard_cli.shared_flags import shared
from taskyard_cli.tasks.answering import Attendant
from taskyard_cli.tasks.following import print_output
from taskyard_cli.tasks.pull_requests import after_completion

_REFRESH_SECONDS = 0.5
# A large pipeline takes longer to read, and is read less often.
_SECONDS_A_STEP = 0.002


async def get(client: AsyncClient, pipeline_id: str) -> Pipeline:
    pipeline: Pipeline = (await client.call(GetPipelineRequest(id=pipeline_id))).pipeline
    return pipeline


async def follow(client: AsyncClient, pipeline_id: str) -> int:
    """Gives the exit status."""
    view = _LiveView() if sys.stderr.isatty() and os.environ.get("TERM") != "dumb" else _LogView()
    attendant = Attendant(client)
    while (pipeline := await get(client, pipeline_id)).task.status in UNFINISHED:
        view.show(pipeline)
        pipeline_id = pipeline.id
        if attendant.is_news(pipeline.task):
            await attendant.attend(pipeline.task)
            view.start_below()
        try:
            await client.wait(pipeline.id, _REFRESH_SECONDS + _SECONDS_A_STEP * len(pipeline.steps))
        except TaskyardError as error:
            if error.code is not Code.DEADLINE_EXCEEDED:
                raise
    view.show(pipeline)
    completed = pipeline.task.status == tasks.TASK_STATUS_COMPLETED
    if shared.json:
        print_json(pipeline)
    elif completed and pipeline.spec.repo:
        say(pipeline.task.result.commit_sha)
        sys.stdout.flush()
    elif completed:
        await print_output(client, pipeline.task.result)
    headline, *details = tree.ending(pipeline)
    note(headline, views.colour(pipeline.task))
    for line in filter(None, details):
        note(line)
    return await after_completion(client, pipeline.task)


def blocker_lines(pipeline: Pipeline) -> list[str]:
    """What only a person can clear, and how."""
    blocker = pipeline.task.blocker
    if not views.is_blocked(pipeline.task) or blocker.kind == tasks.BLOCKER_KIND_QUESTION:
        return []
    return [in_project(f"Waiting: {one_line(blocker.message)}"), in_project(f"  {one_line(blocker.remedy)}")]


class _LiveView:
    def __init__(self) -> None:
        self._height = 0

    def show(self, pipeline: Pipeline) -> None:
        width, height = shutil.get_terminal_size()
        advice = [
            part for line in blocker_lines(pipeline) for part in textwrap.wrap(line, max(width - 1, 20))
        ]
        lines = list(tree.lines(pipeline))
        # The cursor cannot go back to a line that has scrolled away.
        room = max(height - len(advice) - 2, 3)
        if pipeline.task.status in UNFINISHED and len(lines) > room:
            kept = [line for line in lines if line.active][: room - 1]
            more = f"… {len(lines) - len(kept)} more lines: taskyard pipeline get {short(pipeline.id)}"
            lines = [*kept, Line(more, "dim")]
        lines += [Line(text, "yellow") for text in advice]
        back = f"\x1b[{self._height}F" if self._height else ""
        body = "".join(
            f"{styled(cut(line.text, width - 1), line.style, sys.stderr)}\x1b[K\n" for line in lines
        )
        print(f"{back}{body}\x1b[J", end="", file=sys.stderr, flush=True)
        self._height = len(lines)

    def start_below(self) -> None:
        """Something else has written to the terminal."""
        self._height = 0


class _LogView:
    def __init__(self) -> None:
        self._printed: dict[str, object] = {}

    def show(self, pipeline: Pipeline) -> None:
        for step in pipeline.steps:
            has_started = step.status != tasks.TASK_STATUS_PENDING or step.HasField("failure")
            if has_started and self._is_new(step.task_id, (step.status, step.runs)):
                mark, _, said = tree.outcome(pipeline, step)
                parts = [mark, tree.title(step.step), step.step.subtask, f"({short(step.task_id)})", said]
                note(one_line(" ".join(parts)))
        advice = blocker_lines(pipeline)
        if self._is_new("blocker", advice):
            for line in advice:
                note(line)

    def start_below(self) -> None:
        pass

    def _is_new(self, subject: str, state: object) -> bool:
        before, self._printed[subject] = self._printed.get(subject), state
        return before != state
