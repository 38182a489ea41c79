"""Showing a task's question to whoever follows it, and on a terminal taking the answer."""

import asyncio

from taskyard import AsyncClient
from taskyard._support.concurrency import until_first_ends
from taskyard.errors import TaskyardError
from taskyard.v1.question_pb2 import Question
from taskyard.v1.task_pb2 import TASK_PHASE_NEEDS_INPUT, Task
from taskyard_cli.output import views
from taskyard_cli.output.formatting import short, when
from taskyard_cli.output.printing import note, plain
from taskyard_cli.tasks.terminal import has_terminal, read_reply

_POLL_SECONDS = 1.0


class Attendant:
    """Shows each question once. Without a terminal the task goes on waiting, as for an approval."""

    def __init__(self, client: AsyncClient) -> None:
        self._client = client
        self._shown = ""

    def is_news(self, task: Task) -> bool:
        return task.phase == TASK_PHASE_NEEDS_INPUT and task.question.id != self._shown

    async def attend(self, task: Task) -> None:
        """An answer from elsewhere ends the prompt."""
        question, self._shown = task.question, task.question.id
        show_question(question)
        if has_terminal():
            await until_first_ends(self._take_answer(task), self._until_closed(task))
        else:
            advise(task)

    async def _take_answer(self, task: Task) -> None:
        while text := await read_reply(prompt_for(task.question)):
            try:
                await self._client.answer(task.id, text, task.question.id)
            except TaskyardError as error:
                note(error.message, "red")
            else:
                return
        advise(task)

    async def _until_closed(self, task: Task) -> None:
        while (now := await self._client.get(task.id)).question.id == task.question.id:
            if now.phase != TASK_PHASE_NEEDS_INPUT:
                break
            await asyncio.sleep(_POLL_SECONDS)
        note("")


def show_question(question: Question) -> None:
    note(f"Task {short(question.task_id)} asks:", "yellow")
    # Indented, so that the agent's words cannot pass for Taskyard's.
    for line in plain(views.question(question)).split("\n"):
        note(f"  {line}", "bold")


def advise(task: Task) -> None:
    due = when(task.question.expires_at)
    note(f"It waits until {due} for: taskyard answer {short(task.id)} TEXT", "yellow")


def prompt_for(question: Question) -> str:
    how = "A number" if question.only_choices else "A number or your own answer"
    return f"{how if views.has_numbers(question) else 'Your answer'} (Enter leaves it for later): "
