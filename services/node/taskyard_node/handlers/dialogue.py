"""An agent's dealings with its user: its two tools, a question in prose, and the answers."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from taskyard._support.limits import MAX_QUESTION_BYTES
from taskyard.v1.task_pb2 import FAILURE_CODE_GAVE_UP, Failure, Result
from taskyard_node.attempts.process import ProcessAttempt
from taskyard_node.contract import AttemptFailed
from taskyard_node.questions import prose
from taskyard_node.questions.tools import Tools, serve
from taskyard_node.task_io import prompts
from taskyard_node.task_io.results import storable
from taskyard_node.workdir import Workdir

# An agent that has given up may end its turn by itself, which leaves its usage and its conversation whole.
_SECONDS_TO_STOP = 20


class Dialogue:
    def __init__(self, attempt: ProcessAttempt, workdir: Workdir) -> None:
        self._attempt, self._workdir, self._questions = attempt, workdir, attempt.questions
        self._has_tools = attempt.executor.traits.starts_processes
        self._tools = Tools(self._questions, attempt.host_requests, self._give_up)
        self._last_call: asyncio.TimerHandle | None = None
        self._reason = ""
        # The message that a reminder was about.
        self._reminded_of: Result | None = None
        self._told = 0
        #: How many of the task's answers the conversation holds, as of the last whole turn.
        self.answers_held = 0

    def opening(self, prompt: str) -> str:
        """The first prompt, with the answers that the conversation lacks."""
        assignment = self._attempt.assignment
        if self._attempt.conversation.id and prompts.has_own_checkpoint(assignment):
            self.answers_held = assignment.checkpoint.answers_seen
        new, self._told = self._questions.answered[self.answers_held :], len(self._questions.answered)
        # A merge or a rebase may need no turn by now, but the agent has yet to act on what it asked.
        is_awaited = any(each.task_id == assignment.task_id and not each.topic for each in new)
        return prompts.joined(prompt, prose.answers(new)) if prompt or is_awaited else ""

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """Offer the tools. Once the agent has given up, that is the outcome, however its turn ends."""
        attempt, told = self._attempt, self._told
        if not self._has_tools:
            yield
            self.answers_held = told
            return
        try:
            async with serve(self._tools, attempt.access) as attempt.tool_server:
                yield
        except AttemptFailed:
            if not self._reason:
                raise
        finally:
            attempt.tool_server = None
            if self._last_call:
                self._last_call.cancel()
        if self._reason:
            raise AttemptFailed(FAILURE_CODE_GAVE_UP, self._reason)
        self.answers_held = told

    async def reply(self, answer: Result) -> str:
        """The next prompt, if the turn that gave this answer has left the task undone for want of one."""
        await self._questions.settled()
        reminded_of, self._reminded_of = self._reminded_of, None
        if missed := self._new_answers():
            return missed
        self.answers_held = self._told
        if reminded_of is not None and prose.stands_by_it(answer.output):
            answer.CopyFrom(reminded_of)
            return ""
        # An agent that has got on without a host holds nobody up. The result's notes name it.
        hosts = self._attempt.host_requests
        is_stuck = hosts.spoken_of(answer.output) and not await self._workdir.has_changed()
        if is_stuck and (decided := await hosts.for_agent(answer.output)):
            return decided
        if reminded_of is not None and (reason := prose.reason_to_give_up(answer.output)):
            raise AttemptFailed(FAILURE_CODE_GAVE_UP, _gave_up(reason))
        is_question = not answer.HasField("data") and prose.ends_on_question(answer.output)
        if not is_question or await self._workdir.has_changed():
            return ""
        if reminded_of is None:
            self._reminded_of = answer
            return prose.reminder(may_ask=self._questions.allowed, has_tools=self._tools.are_known)
        # The question is at the end. It is cut after redaction, so that no half of a secret is left.
        text = self._attempt.secrets.redactor.text(answer.output[-4 * MAX_QUESTION_BYTES :])
        text = text.encode(errors="replace")[-MAX_QUESTION_BYTES:].decode(errors="ignore")
        if await self._questions.ask(text) is None:
            raise self._questions.unanswerable(text)
        return self._new_answers()

    def _new_answers(self) -> str:
        """Those that the agent asked for, and that no tool call was left to take."""
        new, self._told = self._questions.answered[self._told :], len(self._questions.answered)
        return prose.answers([each for each in new if not (each.topic or each.id in self._tools.delivered)])

    def _give_up(self, reason: str) -> None:
        if not self._reason:
            self._reason = _gave_up(reason)
            failure = Failure(code=FAILURE_CODE_GAVE_UP, message=self._reason)
            self._last_call = asyncio.get_running_loop().call_later(
                _SECONDS_TO_STOP, self._attempt.stop, failure
            )


def _gave_up(reason: str) -> str:
    return storable(f"The agent gave up: {reason.strip()}")
