"""What on a pull request calls for a follow-up."""

import asyncio
from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Self

from taskyard.v1 import task_pb2 as tasks
from taskyard_integrations.forge import prompts
from taskyard_integrations.forge.conversation import Conversation
from taskyard_integrations.forge.interface import CiJob, Comment, Forge, LineComment, Review
from taskyard_integrations.forge.logs import telling_part
from taskyard_integrations.forge.markdown import visible
from taskyard_integrations.forge.notes import Kind

_MOST_LOGS = 6


@dataclass(frozen=True)
class Cause:
    kind: Kind
    # What it answers, so that none of that counts again.
    keys: Sequence[str]
    prompt: str = ""
    threads: list[str] = field(default_factory=list)


def comment_key(id: int) -> str:
    return f"comment {id}"


async def from_people(talk: Conversation, answered: list[str]) -> Cause | None:
    """The oldest review or mention that waits. An outsider's is marked as answered, and stays so."""
    for review in talk.reviews:
        if cause := await _from_review(talk, review, answered):
            return cause
    for comment in talk.comments:
        if (key := comment_key(comment.id)) not in answered and talk.mentions(comment):
            if await talk.steers(comment):
                return Cause("mention", [key], prompts.mention(comment))
            answered.append(key)
    return None


async def _from_review(talk: Conversation, review: Review, answered: list[str]) -> Cause | None:
    """Gitea adds a reply in a thread to the review that began it, so one review can speak again."""
    name = f"review {review.id} to "
    heard = max((int(key.removeprefix(name)) for key in answered if key.startswith(name)), default=-1)
    fresh = [*[review] * (heard < 0), *(each for each in review.comments if each.id > heard)]
    said = [each for each in fresh if visible(each.body) and not talk.is_own(each)]
    # A push would dismiss an approval, so its remarks count only with a mention.
    if not said or (review.state in ("approved", "dismissed") and not any(map(talk.mentions, said))):
        return None
    key = f"{name}{max((each.id for each in review.comments), default=0)}"
    if not (said := [each for each in said if await talk.steers(each)]):
        answered.append(key)
        return None
    names = dict.fromkeys(each.thread for each in said if isinstance(each, LineComment))
    threads = {name: [each async for each in talk.thread(name)] for name in names}
    opening = review if said[0] is review else Comment(review.id, said[0].author, "")
    return Cause("review", [key], prompts.review(opening, list(threads.values())), list(threads))


async def review_state(talk: Conversation) -> tasks.ReviewState.ValueType:
    latest: dict[str, str] = {}
    for review in talk.reviews:
        is_own = review.comments and all(map(talk.is_own, review.comments))
        if (
            not is_own
            and (review.state != "commented" or review.author not in latest)
            and await talk.steers(review)
        ):
            latest[review.author] = review.state
    if "changes_requested" in latest.values():
        return tasks.REVIEW_STATE_CHANGES_REQUESTED
    if "approved" in latest.values():
        return tasks.REVIEW_STATE_APPROVED
    return tasks.REVIEW_STATE_COMMENTED if latest else tasks.REVIEW_STATE_UNSPECIFIED


@dataclass(frozen=True)
class Ci:
    """What CI says of the head."""

    head: str
    jobs: list[CiJob]
    # The failed jobs, by whether they fail on the base too.
    own: list[CiJob]
    inherited: list[CiJob]
    # Whether a job still runs, here or on the base, that could change what there is to fix.
    is_unsettled: bool

    @classmethod
    async def read(cls, forge: Forge, head: str, bases: Sequence[str]) -> Self:
        """Of `bases`, the first on which a job has ended counts for it."""
        jobs, on_base, running = await forge.jobs(head), dict[str, str](), set[str]()
        failed = [each for each in jobs if each.state == "failed"]
        for commit in dict.fromkeys(bases):
            if {each.name for each in failed} - on_base.keys():
                theirs = await forge.jobs(commit)
                running |= {each.name for each in theirs if each.state == "pending"}
                on_base = {each.name: each.state for each in theirs if each.state != "pending"} | on_base
        own = [each for each in failed if on_base.get(each.name) != "failed"]
        is_unsettled = any(each.state == "pending" for each in jobs) or any(
            each.name in running - on_base.keys() for each in own
        )
        return cls(head, jobs, own, [each for each in failed if each not in own], is_unsettled)

    def state(self, is_expected: bool) -> tasks.CiState.ValueType:
        if self.own:
            return tasks.CI_STATE_FAILING
        if self.is_unsettled or (is_expected and not self.jobs):
            return tasks.CI_STATE_PENDING
        if self.inherited:
            return tasks.CI_STATE_FAILING_ON_BASE
        return tasks.CI_STATE_PASSING if self.jobs else tasks.CI_STATE_UNSPECIFIED

    def untried(self, tried: Container[str]) -> list[CiJob]:
        return [each for each in self.own if self._key(each) not in tried]

    async def cause(self, forge: Forge, jobs: list[CiJob]) -> Cause:
        logs = [
            (each, await asyncio.to_thread(telling_part, await forge.log(each))) for each in jobs[:_MOST_LOGS]
        ]
        return Cause("ci", list(map(self._key, jobs)), prompts.ci(logs, len(jobs) - len(logs)))

    def _key(self, job: CiJob) -> str:
        return f"{self.head} {digest(job.name)}"


def digest(*names: str) -> str:
    return sha256("\n".join(names).encode(errors="replace")).hexdigest()[:12]
