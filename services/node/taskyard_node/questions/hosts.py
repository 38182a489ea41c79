"""Asking the user to allow a host that the task was refused.

Only the node asks such a question, and only its answer opens the gate. Programs try many hosts that they can
do without, so a refusal alone asks nothing: something must have failed of it, or the agent must bring it up.
"""

import re
from collections.abc import Sequence

from taskyard.errors import quoted
from taskyard.v1.question_pb2 import Question
from taskyard_common.host_questions import ALLOW, CHOICES, TOPIC, allows_host
from taskyard_node.contract import AttemptFailed
from taskyard_node.questions.asking import Questions
from taskyard_node.sandbox.network.gates import Narrow

_MOST_AT_ONCE = 3
# A client that the proxy refuses a tunnel may show no more than the status.
_STATUS = re.compile(r"\b403\b")


class HostRequests:
    """With no `network` the task has the internet, and there is nothing to ask."""

    def __init__(self, network: Narrow | None, questions: Questions, needs_approver: bool) -> None:
        self._network, self._questions, self._needs_approver = network, questions, needs_approver
        self._take_answers()

    async def after_failure(self, mark: int, output: str) -> bool:
        """For a check. Whether a host that was refused after the first `mark` refusals is allowed now."""
        refused = self._refused(mark)
        for entry in (_named(refused, output) or refused)[:_MOST_AT_ONCE]:
            if await self._ask(entry, "A check failed after it was refused."):
                return True
        return False

    def spoken_of(self, words: str) -> list[str]:
        refused = self._refused(0)
        return _named(refused, words) or (refused[:1] if _STATUS.search(words) else [])

    async def for_agent(self, words: str) -> str:
        """What the user decides on the refused hosts that the agent speaks of. Empty if there is none."""
        said = []
        for entry in self.spoken_of(words)[:_MOST_AT_ONCE]:
            if (is_allowed := await self._ask(entry, f"The agent says {quoted(words, 1000)}.")) is not None:
                said.append(
                    f"The user has allowed {entry} for this task. Try it again, and go on."
                    if is_allowed
                    else f"The user has denied {entry}. Do without it, and seek no other way there."
                )
        return "\n".join(said)

    def instead_of(self, failed: AttemptFailed, *, only_named: bool) -> AttemptFailed:
        """For a failure that ends the run: the question, if an answer may let the next run pass."""
        refused = self._refused(0)
        entries = _named(refused, failed.failure.message) or ([] if only_named else refused)
        if not entries or not self._questions.allowed:
            return failed
        why = f"The task failed after it was refused: {quoted(failed.failure.message, 1000)}."
        waits = self._questions.unanswerable(_text(entries[0], why))
        assert self._questions.open
        self._questions.open.MergeFrom(
            Question(
                choices=CHOICES,
                only_choices=True,
                topic=TOPIC + entries[0],
                needs_approver=self._needs_approver,
            )
        )
        return waits

    def _refused(self, mark: int) -> list[str]:
        """Those that the user has not been asked about."""
        refused = self._network.refused_since(mark) if self._network else []
        return [entry for entry in refused if self._questions.answer_on(TOPIC + entry) is None]

    async def _ask(self, entry: str, why: str) -> bool | None:
        answer = await self._questions.ask(
            _text(entry, why),
            CHOICES,
            topic=TOPIC + entry,
            only_choices=True,
            needs_approver=self._needs_approver,
        )
        self._take_answers()
        return None if answer is None else answer == ALLOW

    def _take_answers(self) -> None:
        if self._network:
            allowed = filter(allows_host, self._questions.answered)
            self._network.allow(each.topic.removeprefix(TOPIC) for each in allowed)


def _text(entry: str, why: str) -> str:
    return (
        f"Allow this task to reach {entry}? That host could receive anything that the task, its follow-ups "
        f"and its deliveries can read. {why}"
    )


def _named(entries: Sequence[str], text: str) -> list[str]:
    def is_named(entry: str) -> bool:
        host = re.escape(entry.rpartition(":")[0].strip("[]"))
        return bool(re.search(rf"(?<![\w.-]){host}(?!\.?[\w-])", text, re.IGNORECASE))

    return list(filter(is_named, entries))
