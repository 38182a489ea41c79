"""An agent's question as a comment, and a reply as its answer."""

from collections.abc import Awaitable, Callable
from hashlib import sha256

from taskyard import AsyncClient, guard
from taskyard.errors import Code, TaskyardError
from taskyard.v1.task_pb2 import Task
from taskyard_integrations.forge import texts
from taskyard_integrations.forge.conversation import Conversation
from taskyard_integrations.forge.interface import Comment
from taskyard_integrations.forge.markdown import unquoted

_NOT_AN_ANSWER = (Code.INVALID_ARGUMENT, Code.PERMISSION_DENIED)


async def relay(
    client: AsyncClient,
    talk: Conversation,
    task: Task,
    on_reply: Callable[[Comment], Awaitable[None]] | None = None,
) -> None:
    """Post the task's question, or answer it with the first reply that will do."""
    key = "question " + sha256(f"{task.id} {task.question.id}".encode()).hexdigest()[:16]
    if (asked := talk.find(key)) is None:
        await talk.say(key, texts.question(task))
        return
    if task.question.needs_approver:
        return
    for reply in talk.comments[talk.comments.index(asked) + 1 :]:
        text, turned_down = talk.mention.sub("", unquoted(reply.body)).strip(), f"answer {reply.id}"
        if not text or talk.find(turned_down) or not await talk.steers(reply):
            continue
        if on_reply:
            await on_reply(reply)
        if not (reason := guard.inspect(text) or await _answer(client, task, text)):
            return
        await talk.say(turned_down, texts.not_an_answer(task, reason))


async def _answer(client: AsyncClient, task: Task, text: str) -> str:
    """Why it was refused, if it was."""
    try:
        await client.answer(task.id, text.encode(errors="replace").decode(), task.question.id)
    except TaskyardError as error:
        if error.code in _NOT_AN_ANSWER:
            return error.message
        if error.code is not Code.FAILED_PRECONDITION:  # Someone has answered elsewhere.
            raise
    return ""
