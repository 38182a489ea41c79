"""One attempt's questions to its user, from the agent or from the node itself."""

import asyncio
import uuid
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Protocol

from taskyard._support.limits import MAX_QUESTIONS
from taskyard.v1.node_service_pb2 import Assignment, AttemptUpdate
from taskyard.v1.question_pb2 import Question
from taskyard.v1.task_pb2 import FAILURE_CODE_NEEDS_INPUT, Failure
from taskyard_node.contract import AttemptFailed
from taskyard_node.task_io.results import storable
from taskyard_node.task_io.secrets import Secrets

_WAITS = "It waits for the answer to its question."


class Asker(Protocol):
    """The attempt."""

    @property
    def assignment(self) -> Assignment: ...

    @property
    def secrets(self) -> Secrets: ...

    def waiting(self) -> AbstractAsyncContextManager[None]: ...

    def send_update(self, update: AttemptUpdate) -> None: ...

    def notice(self, text: str) -> None: ...

    def stop(self, failure: Failure) -> None: ...


class Questions:
    """One is open at a time. The attempt's clocks stand still meanwhile, and once `grace` has returned
    the attempt stops, to run again on any node when the answer has come."""

    def __init__(self, attempt: Asker, grace: Callable[[], Awaitable[None]]) -> None:
        self._attempt, self._grace = attempt, grace
        #: Those of earlier runs too, oldest first.
        self.answered = attempt.assignment.answered
        self.open: Question | None = None
        #: Saves a checkpoint, so that no question is seen before a crash could be survived.
        self.save_work: Callable[[], Awaitable[None]] | None = None
        self._one_at_a_time = asyncio.Lock()
        self._has_answer = asyncio.Event()
        self._asking: asyncio.Task[str] | None = None
        self._is_closed = False

    @property
    def allowed(self) -> bool:
        assignment = self._attempt.assignment
        asked = sum(each.task_id == assignment.task_id for each in self.answered)
        return not (assignment.spec.no_questions or self._is_closed) and asked < MAX_QUESTIONS

    def answer_on(self, topic: str) -> str | None:
        """What the user has answered on one of the node's topics, in this run or an earlier one."""
        return next((each.answer.text for each in self.answered if topic and each.topic == topic), None)

    async def ask(
        self,
        text: str,
        choices: Sequence[str] = (),
        *,
        topic: str = "",
        only_choices: bool = False,
        needs_approver: bool = False,
    ) -> str | None:
        """The answer, or None if the task may not ask. The node's own questions have a topic, and each
        topic is asked once in a task's life. If the caller is cancelled, an open question stays open."""
        if (known := self.answer_on(topic)) is not None:
            return known
        await self._one_at_a_time.acquire()
        if (known := self.answer_on(topic)) is not None or not self.allowed:
            self._one_at_a_time.release()
            return known
        question = self._question(text, choices)
        question.topic, question.only_choices, question.needs_approver = topic, only_choices, needs_approver
        self._asking = asyncio.create_task(self._ask(question))
        self._asking.add_done_callback(lambda _: self._one_at_a_time.release())
        return await asyncio.shield(self._asking)

    async def settled(self) -> None:
        """Return when no question is open."""
        async with self._one_at_a_time:
            pass

    def unanswerable(self, text: str) -> AttemptFailed:
        """Ends the run on a question that may not be asked. The task keeps it, so it can be answered."""
        self.open = self._question(text, ())
        return AttemptFailed(FAILURE_CODE_NEEDS_INPUT, _WAITS)

    def receive(self, question: Question) -> None:
        if self.open is not None and question.id == self.open.id and not self._is_closed:
            self.open = None
            self.answered.append(question)
            self._attempt.notice(f"{question.answer.actor} answered: {question.answer.text}")
            self._has_answer.set()

    def send(self) -> None:
        if self.open is not None and not self._is_closed:
            self._attempt.send_update(AttemptUpdate(question=self.open))

    def stop_waiting(self) -> None:
        """End the grace, and with it the attempt."""
        if self.open is not None:
            self._is_closed = True
            self._attempt.stop(Failure(code=FAILURE_CODE_NEEDS_INPUT, message=_WAITS))

    async def close(self) -> None:
        self._is_closed = True
        if self._asking:
            self._asking.cancel()
            await asyncio.gather(self._asking, return_exceptions=True)

    def _question(self, text: str, choices: Sequence[str]) -> Question:
        text, *choices = (self._attempt.secrets.redactor.text(storable(each)) for each in (text, *choices))
        return Question(id=uuid.uuid4().hex, text=text.strip(), choices=choices)

    async def _ask(self, question: Question) -> str:
        async with self._attempt.waiting():
            if self.save_work:
                await self.save_work()
            self.open = question
            self._has_answer.clear()
            choices = "".join(f"\n  {number}. {each}" for number, each in enumerate(question.choices, 1))
            self._attempt.notice(f"Asked the user: {question.text}{choices}")
            self.send()
            grace = asyncio.create_task(self._stop_after_grace())
            try:
                await self._has_answer.wait()
            finally:
                grace.cancel()
        return self.answered[-1].answer.text

    async def _stop_after_grace(self) -> None:
        await self._grace()
        self.stop_waiting()
