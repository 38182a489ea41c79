"""Getting ended tasks' work onto the branch, and saying what came of them."""

from contextlib import suppress

from taskyard._support.enums import UNFINISHED
from taskyard.errors import Code, TaskyardError
from taskyard.v1 import task_pb2 as tasks
from taskyard.v1.pull_request_service_pb2 import PullRequestFollowUp, PullRequestTask
from taskyard.v1.task_pb2 import Task
from taskyard_common.landing import default_branch
from taskyard_integrations.bridge.reports import cause
from taskyard_integrations.contract import ITEM_LABEL, SOURCE_LABEL
from taskyard_integrations.forge import prompts, texts
from taskyard_integrations.forge.branches import Refused, Tips, Work
from taskyard_integrations.forge.case import Case
from taskyard_integrations.forge.conversation import Conversation, unless_refused
from taskyard_integrations.forge.interface import Pull

_CATCHING_UP = "catch up"
_PASSING = (Code.UNAVAILABLE, Code.UNAUTHENTICATED, Code.ALREADY_EXISTS)


class Delivery:
    def __init__(self, case: Case) -> None:
        self._case, self._notes, self._shown = case, case.notes, case.shown
        self._forge, self._branches = case.site.forge, case.site.branches

    async def open(self) -> bool:
        """Open the pull request, or take up the one that its branch has. False if there is nothing in it."""
        case, shown, notes = self._case, self._shown, self._notes
        entry = [each for each in case.record.tasks if each.status == tasks.TASK_STATUS_COMPLETED][-1]
        root, task = await case.task(shown.task_id), await case.task(entry.id)
        if task.spec.uncommitted and not task.spec.HasField("rebase"):
            rebase = f"taskyard rebase {task.id[:8]}"
            raise Refused(
                f"The work starts from uncommitted edits: commit and push those, and run `{rebase}`"
            )
        issue, repository = self._issue_of(root), case.site.repository
        shown.branch = shown.branch or f"taskyard/{f'issue-{issue}-' if issue else ''}{root.id[:8]}"
        submitted_from = default_branch(root.spec, task.checkpoint).removeprefix("origin/")
        shown.into = shown.into or submitted_from or repository.default_branch
        notes.first = notes.first or (root.id if root.status == tasks.TASK_STATUS_COMPLETED else task.id)
        if not notes.head:  # What came before is part of what it is opened with.
            notes.settled = {
                each.id: each.last_event for each in case.record.tasks if each.status not in UNFINISHED
            }
            del notes.settled[entry.id]
        if (pull := await self._forge.open_pull_of(shown.branch)) is None:
            tips = await self._branches.tips(shown.into, shown.branch)
            work = await self._branches.work_of(task, tips)
            if await self._branches.adds_nothing(tips.base, work.commit):
                return False
            await self._push(work, tips)
            began = await self._beginning(root, tips)
            notes.began = "" if began is root else began.id
            pull = await self._create(began, task, work, issue)
        shown.state, shown.number, shown.url = tasks.PULL_REQUEST_STATE_OPEN, pull.number, pull.url
        return True

    async def _beginning(self, task: Task, tips: Tips) -> Task:
        """The earliest task in its line whose work has not been merged."""
        with suppress(Refused):
            while id := task.spec.follows or task.spec.rebase.task_id:
                earlier = await self._case.task(id)
                is_merged = earlier.pull_request.state == tasks.PULL_REQUEST_STATE_MERGED
                commit = earlier.result.commit_sha
                if is_merged or not commit or await self._branches.has(tips.base, commit):
                    break
                task = earlier
        return task

    def _issue_of(self, task: Task) -> str:
        source = f"{self._forge.name}:{self._case.site.settings.address}:".lower()
        item = task.spec.labels.get(ITEM_LABEL, "")
        return item if task.spec.labels.get(SOURCE_LABEL, "").startswith(source) and item.isdecimal() else ""

    async def _create(self, began: Task, task: Task, work: Work, issue: str) -> Pull:
        shown = self._shown
        title = texts.title(shown.title or began.spec.prompt or task.result.summary) or f"Task {began.id[:8]}"
        body = texts.with_description(
            f"Closes #{issue}" if issue else "", await self._description(task, work)
        )
        try:
            return await self._forge.create_pull(shown.branch, shown.into, title, body, shown.draft)
        except TaskyardError as error:
            if error.code in _PASSING or "already exists" in error.message:
                raise
            raise Refused(error.message) from None

    async def _description(self, task: Task, work: Work) -> str:
        case, notes = self._case, self._notes
        earlier = [await case.task(notes.caught_up)] if self._cause_of(task) == _CATCHING_UP else []
        first = await case.task(notes.began or notes.first)
        return texts.description(
            self._shown, first, [*earlier, task], work.commit, case.site.settings.console_url
        )

    def _cause_of(self, task: Task) -> str:
        return next(each.cause for each in self._case.record.tasks if each.id == task.id)

    async def _push(self, work: Work, tips: Tips) -> Tips | None:
        """None if that would lose commits that the bridge did not push."""
        notes, has = self._notes, self._branches.has
        if await has(tips.head, work.commit):
            notes.head = notes.head if await has(notes.head, work.commit) else work.commit
            return tips
        notes.shared |= tips.head not in ("", notes.head)
        if tips.head and notes.shared and not await has(work.commit, tips.head):
            return None
        await self._branches.push(work, self._shown.branch, tips)
        notes.head = work.commit
        return Tips(tips.base, work.commit)

    async def settle(self, pull: Pull, talk: Conversation, tips: Tips) -> Tips | PullRequestFollowUp:
        """Deal with each ended task. Gives the branch as it then is, or a rebase that must come first."""
        case, notes = self._case, self._notes
        for entry in case.record.tasks:
            if entry.status in UNFINISHED or notes.is_settled(entry):
                continue
            task = await case.task(entry.id)
            try:
                if entry.status != tasks.TASK_STATUS_COMPLETED:
                    raise Refused(cause(task))
                if (moved := await self._deliver(entry, task, pull, talk, tips)) is None:
                    return tips if case.is_busy else await self._catch_up(entry, task, tips)
                tips, notes.problem = moved, ""
            except Refused as reason:
                kind = notes.round.kind if notes.round and entry.cause else None
                await talk.say(_key(entry, notes.renewals), texts.not_pushed(task, kind, str(reason)))
                if entry.status != tasks.TASK_STATUS_CANCELLED:
                    notes.problem = f"Nothing was pushed from task {task.id[:8]}. {reason}"
            notes.settled[entry.id] = entry.last_event
            notes.round = None if entry.cause else notes.round
        return tips

    async def _deliver(
        self, entry: PullRequestTask, task: Task, pull: Pull, talk: Conversation, tips: Tips
    ) -> Tips | None:
        notes, work = self._notes, await self._branches.work_of(task, tips)
        is_new = not await self._branches.has(notes.head, work.commit)
        if is_new and await self._branches.adds_nothing(tips.base, work.commit):
            raise Refused(
                "With it the pull request would change nothing: close that if it is no longer needed"
            )
        if (moved := await self._push(work, tips)) is None:
            # A conflict is looked at afresh, with the commits that have come meanwhile.
            return tips if entry.cause and notes.round and notes.round.kind == "conflict" else None
        body = texts.with_description(pull.body, await self._description(task, work))
        if body.split() != pull.body.split():
            await unless_refused(self._forge.edit_pull(pull.number, body))
        if notes.pushed and notes.pushed != task.id:
            await self._report(entry, task, talk, work.commit if is_new else "")
        notes.pushed = task.id
        return moved

    async def _report(self, entry: PullRequestTask, task: Task, talk: Conversation, pushed: str) -> None:
        notes, key = self._notes, _key(entry, self._notes.renewals)
        round = notes.round if entry.cause else None
        said = texts.said_by(await self._case.task(notes.caught_up) if entry.cause == _CATCHING_UP else task)
        if round and round.threads:
            said, replies = prompts.split_replies(said)
            for number, thread in enumerate(round.threads, 1):
                await talk.reply(thread, key, texts.reply(replies.get(number, said), pushed))
        await talk.say(key, texts.followed_up(task, round.kind if round else None, pushed, said))

    async def _catch_up(self, entry: PullRequestTask, task: Task, tips: Tips) -> PullRequestFollowUp:
        """Someone has pushed meanwhile, so the work moves onto their commits and is checked again."""
        case, notes = self._case, self._notes
        notes.settled[entry.id], notes.pushed = entry.last_event, notes.pushed or notes.first
        notes.caught_up = notes.caught_up if entry.cause == _CATCHING_UP else task.id
        return PullRequestFollowUp(
            task_id=task.id,
            cause=_CATCHING_UP,
            onto=self._shown.branch,
            onto_sha=tips.head,
            bundle_artifact_id=await self._branches.upload_for(await case.task(notes.first), [tips.head]),
            executor=await case.agent_for(task),
        )


def _key(entry: PullRequestTask, renewals: int) -> str:
    return f"ended {entry.id} {entry.last_event} {renewals}"
