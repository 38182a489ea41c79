"""One turn for one pull request: read how it stands, and take the next step.

A turn may be cut short anywhere and taken again, by this bridge or another. Pushes and comments are looked
for before they are made, and a follow-up starts in the commit that records its cause as answered.
"""

import structlog

from taskyard._support.enums import UNFINISHED
from taskyard.v1 import task_pb2 as tasks
from taskyard.v1.pull_request_service_pb2 import PullRequestFollowUp
from taskyard_integrations.bridge.reports import is_held
from taskyard_integrations.forge import causes, prompts, questions, texts
from taskyard_integrations.forge.branches import Refused, Tips
from taskyard_integrations.forge.case import Case
from taskyard_integrations.forge.causes import Cause, Ci
from taskyard_integrations.forge.conversation import Conversation
from taskyard_integrations.forge.delivery import Delivery
from taskyard_integrations.forge.interface import Comment, Pull
from taskyard_integrations.forge.notes import Round, last_event

log = structlog.get_logger()

_ENDED = {"merged": tasks.PULL_REQUEST_STATE_MERGED, "closed": tasks.PULL_REQUEST_STATE_CLOSED}
_RED_OR_RUNNING = (tasks.CI_STATE_FAILING, tasks.CI_STATE_PENDING)


class Turn:
    def __init__(self, case: Case, is_patient: bool) -> None:
        """While `is_patient`, failed jobs wait for the others, so that one follow-up gets them all."""
        self._case, self._notes, self._shown, self._is_patient = case, case.notes, case.shown, is_patient
        self._forge, self._branches = case.site.forge, case.site.branches
        self.waits_for_ci = False

    async def take(self, mark: str) -> None:
        case, shown, notes = self._case, self._shown, self._notes
        if notes.renewals != case.record.renewals:
            self._renew()
        follow_up, shown.problem, shown.ready = None, "", False
        try:
            if shown.state == tasks.PULL_REQUEST_STATE_OPEN or await Delivery(case).open():
                follow_up = await self._follow(await self._forge.pull(shown.number))
            elif not case.is_busy:
                shown.state = tasks.PULL_REQUEST_STATE_NOT_OPENED
        except Refused as reason:
            shown.problem = str(reason)
            if shown.state == tasks.PULL_REQUEST_STATE_REQUESTED:
                shown.state = tasks.PULL_REQUEST_STATE_NOT_OPENED
        notes.mark, notes.last_event = mark, last_event(case.record)
        await case.save(follow_up)
        if follow_up:
            log.info(
                "following up", pull_request=shown.url, cause=follow_up.cause, task_id=shown.latest_task_id
            )

    def _renew(self) -> None:
        """A person has asked again: the caps start afresh, and what was given up is tried once more."""
        case, notes = self._case, self._notes
        latest = case.record.tasks[-1]
        if notes.problem and latest.status == tasks.TASK_STATUS_COMPLETED:
            notes.settled.pop(latest.id, None)
        notes.renewals, notes.tried, notes.problem = case.record.renewals, [], ""
        notes.rounds_before, notes.cost_before = self._shown.rounds, case.cost

    async def _follow(self, pull: Pull) -> PullRequestFollowUp | None:
        case, shown, notes, forge = self._case, self._shown, self._notes, self._forge
        shown.into, shown.title = pull.base, texts.title(pull.title)
        if pull.state != "open":
            shown.state = _ENDED[pull.state]
            return None
        comments, reviews = await forge.comments(pull.number), await forge.reviews(pull.number)
        talk = Conversation(forge, case.site.repository.login, pull.number, comments, reviews)
        await talk.delete_repeats()
        if not (tips := await self._branches.tips(pull.base, shown.branch)).head:
            raise Refused("Its branch has been deleted: restore that, or close the pull request")
        settled = await Delivery(case).settle(pull, talk, tips)
        if not isinstance(settled, Tips):
            return settled
        tips, fork = settled, await self._branches.fork_point(settled)
        notes.shared |= tips.head != notes.head
        notes.head = shown.head_sha = tips.head
        notes.tried = [each for each in notes.tried if each.startswith(tips.head)]
        ci = await Ci.read(forge, tips.head, [tips.base, fork])
        notes.has_ci |= bool(ci.jobs)
        shown.ci, shown.review = ci.state(notes.has_ci), await causes.review_state(talk)
        shown.conflict = await self._branches.conflicts(tips)
        if names := sorted({each.name for each in ci.inherited}):
            await talk.say(f"base {causes.digest(*names)}", texts.fails_on_base(names))
        await self._tell_of_waits(talk)
        if case.is_busy:
            return None
        if (cause := await self._next_cause(talk, ci)) is not None:
            return await self._start(cause, talk, tips, fork)
        shown.problem = notes.problem or ("" if self.waits_for_ci else self._unfixed(ci))
        shown.ready = not (shown.problem or shown.conflict or shown.ci in _RED_OR_RUNNING)
        return None

    async def _tell_of_waits(self, talk: Conversation) -> None:
        """A task that failed for want of an answer still takes one."""
        case = self._case
        for entry in case.record.tasks:
            is_last = entry.id == case.record.tasks[-1].id and entry.status == tasks.TASK_STATUS_FAILED
            if entry.status in UNFINISHED or is_last:
                if is_held(task := await case.task(entry.id)):
                    await talk.say(f"held {task.id} {task.version}", texts.status(task))
                elif task.question.id:
                    await questions.relay(case.site.client, talk, task, self._note_reply)

    async def _note_reply(self, reply: Comment) -> None:
        """Before it is used, or after a crash a mention in it would also start a follow-up."""
        if (key := causes.comment_key(reply.id)) not in self._notes.answered:
            self._notes.answered.append(key)
            await self._case.save()

    async def _next_cause(self, talk: Conversation, ci: Ci) -> Cause | None:
        notes = self._notes
        if cause := await causes.from_people(talk, notes.answered):
            return cause
        if self._shown.conflict and (key := f"{ci.head} conflict") not in notes.tried:
            return Cause("conflict", [key])
        if failed := ci.untried(notes.tried):
            self.waits_for_ci = ci.is_unsettled and self._is_patient
            return None if self.waits_for_ci else await ci.cause(self._forge, failed)
        return None

    def _unfixed(self, ci: Ci) -> str:
        if not (self._shown.conflict or ci.own):
            return ""
        fault = "It still conflicts with its base" if self._shown.conflict else "CI still fails"
        again = f"`taskyard pr {self._shown.task_id[:8]}` tries again"
        return f"{fault} after a follow-up: push a fix, or say what to do in a review. {again}"

    async def _start(
        self, cause: Cause, talk: Conversation, tips: Tips, fork: str
    ) -> PullRequestFollowUp | None:
        case, shown, notes = self._case, self._shown, self._notes
        task = await case.task(notes.pushed or notes.first)
        executor = await case.agent_for(task)
        if problem := self._obstacle(executor):
            shown.problem = problem
            await talk.say(f"stopped {notes.renewals} {causes.digest(problem)}", texts.stopped(problem))
            return None
        name = f"{cause.kind} {shown.rounds + 1}"
        asked = PullRequestFollowUp(
            task_id=task.id, cause=name, executor=executor, max_cost_usd=case.cost_left
        )
        if cause.kind != "conflict":
            asked.prompt, asked.head_sha, asked.base_sha = cause.prompt, tips.head, fork
        else:
            asked.onto, asked.onto_sha = shown.into, tips.base
            if notes.shared:  # A rebase would rewrite people's commits, so the base is merged in.
                asked.prompt, asked.head_sha, asked.base_sha = (
                    prompts.conflict(shown.into),
                    tips.head,
                    tips.base,
                )
        asked.bundle_artifact_id = await self._branches.upload_for(await case.task(notes.first), tips.known)
        (notes.answered if cause.kind in ("review", "mention") else notes.tried).extend(cause.keys)
        notes.round, notes.problem = Round(kind=cause.kind, threads=cause.threads), ""
        shown.rounds += 1
        return asked

    def _obstacle(self, executor: str) -> str:
        case, settings = self._case, self._case.site.settings
        again = f"Go on by hand, or allow as much again with `taskyard pr {self._shown.task_id[:8]}`"
        if self._shown.rounds - self._notes.rounds_before >= settings.max_rounds:
            rounds = f"{settings.max_rounds} round{'s' * (settings.max_rounds != 1)}"
            return f"This pull request has reached its cap of {rounds} of follow-ups. {again}"
        if case.cost_left <= 0:
            return f"This pull request's follow-ups have reached their cap of ${settings.max_cost:g}. {again}"
        if not executor:
            return (
                "A command made this work, and cannot follow up on reviews, CI or conflicts. "
                "Go on by hand, or start the bridge with `--executor AGENT`"
            )
        return ""
