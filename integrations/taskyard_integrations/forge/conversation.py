"""The comments of an issue or a pull request: whose count, and saying each thing once."""

import re
from collections.abc import AsyncIterator, Awaitable, Sequence
from typing import TypeVar

import structlog

from taskyard.errors import Code, TaskyardError
from taskyard_integrations.forge.interface import Comment, Forge, LineComment, Review
from taskyard_integrations.forge.markdown import prose

log = structlog.get_logger()
Value = TypeVar("Value")

_MARKER = "<!-- taskyard:"
_REFUSALS = (Code.PERMISSION_DENIED, Code.NOT_FOUND, Code.INVALID_ARGUMENT)


def marker(key: str) -> str:
    return f"{_MARKER}{key} -->"


async def unless_refused(writing: Awaitable[Value]) -> Value | None:
    """A comment that is refused, as on a locked issue, is given up. The work goes on without it."""
    try:
        return await writing
    except TaskyardError as error:
        if error.code not in _REFUSALS:
            raise
        log.warning("comment refused", cause=error.message)
        return None


class Conversation:
    """As it was when it was read."""

    def __init__(
        self, forge: Forge, login: str, number: int, comments: list[Comment], reviews: Sequence[Review] = ()
    ) -> None:
        self.comments, self.reviews = comments, reviews
        self._forge, self._login, self._number = forge, login.removesuffix("[bot]"), number
        self._writers: dict[str, bool] = {}
        self.mention = re.compile(
            rf"(?<![\w/@])@(taskyard|{re.escape(self._login)})(\[bot\])?(?![\w/-]|\.\w)", re.I
        )

    def is_own(self, comment: Comment, key: str = "") -> bool:
        """Anyone can copy a marker, and a person may lend the bridge their token. So it takes both."""
        is_marked = comment.body.startswith(marker(key) if key else _MARKER)
        return is_marked and comment.author.removesuffix("[bot]") == self._login

    def find(self, key: str) -> Comment | None:
        return next((each for each in self.comments if self.is_own(each, key)), None)

    def mentions(self, comment: Comment) -> bool:
        return self.mention.search(prose(comment.body)) is not None

    async def steers(self, comment: Comment) -> bool:
        """Whether a person with write access wrote it. No bridge's words count, whatever its account."""
        author = comment.author
        if not author or author.endswith("[bot]") or comment.body.startswith(_MARKER):
            return False
        if author not in self._writers:
            self._writers[author] = await self._forge.may_write(author)
        return self._writers[author]

    async def thread(self, thread: str) -> AsyncIterator[LineComment]:
        """Without what outsiders have said in it."""
        for comment in sorted(self._on_lines(thread), key=lambda each: each.id):
            if self.is_own(comment) or await self.steers(comment):
                yield comment

    def _on_lines(self, thread: str) -> list[LineComment]:
        return [each for review in self.reviews for each in review.comments if each.thread == thread]

    async def delete_repeats(self) -> None:
        """A write can reach the forge after its bridge has lost the lease, and the next has made it too."""
        firsts: dict[tuple[str, str], int] = {}

        def is_repeat(comment: Comment, thread: str = "") -> bool:
            said = thread, comment.body.partition("-->")[0]
            return self.is_own(comment) and firsts.setdefault(said, comment.id) != comment.id

        for comment in filter(is_repeat, self.comments):
            await unless_refused(self._forge.delete_comment(comment.id))
        for review in self.reviews:
            if len(review.comments) == 1 and is_repeat(reply := review.comments[0], reply.thread):
                await unless_refused(self._forge.delete_reply(self._number, review.id, reply.id))

    async def say(self, key: str, text: str) -> None:
        if not self.find(key):
            await unless_refused(self._forge.comment(self._number, f"{marker(key)}\n\n{text}"))

    async def reply(self, thread: str, key: str, text: str) -> None:
        if not any(self.is_own(each, key) for each in self._on_lines(thread)):
            await unless_refused(self._forge.reply(self._number, thread, f"{marker(key)}\n\n{text}"))
