"""One pull request in one turn of the loop: its record, and writing that back."""

from copy import copy
from dataclasses import dataclass

from taskyard import AsyncClient
from taskyard._support.enums import UNFINISHED
from taskyard.errors import Code, TaskyardError
from taskyard.v1.pipeline_service_pb2 import GetPipelineRequest
from taskyard.v1.pull_request_service_pb2 import (
    BridgeLease,
    PullRequestFollowUp,
    PullRequestRecord,
    UpdatePullRequestRequest,
)
from taskyard.v1.task_pb2 import Task
from taskyard_common.pipelines import PIPELINE_EXECUTOR
from taskyard_common.pull_requests import capped_cost
from taskyard_integrations.forge.branches import Branches, Refused
from taskyard_integrations.forge.interface import Forge, Repository
from taskyard_integrations.forge.notes import Notes
from taskyard_integrations.forge.settings import Settings

_NOT_AGENTS = {"cmd", "echo", "openai", "python", "webhook"}


@dataclass(frozen=True)
class Site:
    """What all of a repository's pull requests share."""

    client: AsyncClient
    lease: BridgeLease
    forge: Forge
    repository: Repository
    branches: Branches
    settings: Settings


class Case:
    def __init__(self, site: Site, record: PullRequestRecord) -> None:
        self.site, self.record = site, record
        self.shown, self.notes = copy(record.pull_request), Notes.of(record)
        self._tasks: dict[str, Task] = {}

    @property
    def is_busy(self) -> bool:
        return any(each.status in UNFINISHED for each in self.record.tasks)

    @property
    def cost(self) -> float:
        """Of the follow-ups that bridges have started."""
        return sum(capped_cost(each.usage) for each in self.record.tasks if each.cause)

    @property
    def cost_left(self) -> float:
        return self.site.settings.max_cost - (self.cost - self.notes.cost_before)

    async def task(self, id: str) -> Task:
        if id not in self._tasks:
            try:
                self._tasks[id] = await self.site.client.get(id)
            except TaskyardError as error:
                if error.code is not Code.NOT_FOUND:
                    raise
                raise Refused(f"Its task {id[:8]} has been deleted, so no agent can go on with it") from None
        return self._tasks[id]

    async def agent_for(self, task: Task) -> str:
        """The executor that may read a forge's text, if there is one. To a command it could be a script."""
        client, own, chosen = self.site.client, task.executor, self.site.settings.executor
        if own == PIPELINE_EXECUTOR:
            asked = (await client.call(GetPipelineRequest(id=task.id))).pipeline.spec
            own = asked.merger or asked.executor
        if task.checkpoint.conversation_id or own == chosen:
            return own
        kinds = {
            each.kind async for node in client.nodes() for each in node.offer.executors if each.name == own
        }
        return own if kinds and not kinds & _NOT_AGENTS else chosen

    async def save(self, follow_up: PullRequestFollowUp | None = None) -> None:
        notes = self.notes.model_dump_json(exclude_defaults=True)
        self.shown.problem = self.shown.problem.encode(errors="replace").decode()[:1000]
        if follow_up is None and (self.shown, notes) == (self.record.pull_request, self.record.notes):
            return
        request = UpdatePullRequestRequest(
            lease=self.site.lease,
            pull_request=self.shown,
            version=self.record.version,
            notes=notes,
            follow_up=follow_up,
        )
        saved = (await self.site.client.call(request)).record
        # Tasks that have ended meanwhile are for the next turn.
        self.record.version, self.record.notes = saved.version, saved.notes
        self.record.pull_request.CopyFrom(saved.pull_request)
        self.shown.CopyFrom(saved.pull_request)
