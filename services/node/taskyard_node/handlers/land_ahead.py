"""Running a delivery's checks before its turn, on the branch as those ahead of it are to leave it.

Nothing is decided here. At its turn the delivery lands as it would alone, and takes over the outcome
only if the files, the checks and the rules are the same.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from taskyard._git.command import GitError
from taskyard._support.concurrency import until_first_ends
from taskyard.errors import TaskyardError
from taskyard.v1.node_service_pb2 import Dependency
from taskyard.v1.task_pb2 import FAILURE_CODE_VERIFY_FAILED
from taskyard_node.attempts.merge_line import CheckedAhead, Place
from taskyard_node.attempts.process import ProcessAttempt
from taskyard_node.contract import AttemptFailed
from taskyard_node.environment.detect import MANIFESTS
from taskyard_node.handlers.land import LandHandler

#: Takes the work to check on top of. False if that could not be done.
Rehearse = Callable[[Sequence[Dependency]], Awaitable[bool]]


async def wait_for_turn(attempt: ProcessAttempt, place: Place, rehearse: Rehearse) -> None:
    async def keep_clock_still() -> None:
        async with attempt.waiting():
            await place.until(lambda: not place.ahead())
        await asyncio.Future()

    await until_first_ends(_check_until_turn(attempt, place, rehearse), keep_clock_still())


async def _check_until_turn(attempt: ProcessAttempt, place: Place, rehearse: Rehearse) -> None:
    async def check() -> None:
        ahead = place.ahead()
        place.is_checking_ahead = place.has_checked_ahead = True
        try:
            is_done = await rehearse([each.work for each in ahead if each.work])
        except (AttemptFailed, TaskyardError, GitError, OSError):  # If the cause is its own, its turn tells.
            is_done = False
        finally:
            place.is_checking_ahead = False
        await place.until(lambda: not place.ahead() if is_done else place.ahead() != ahead)

    async def basis_changes(basis: list[Place]) -> None:
        await place.until(lambda: place.basis() != basis)
        place.expect(None, is_decided=False)

    attempt.notice(f"In the merge queue behind task {place.ahead()[-1].task_id[:8]}")
    while True:
        await place.until(place.can_check_ahead)
        if not place.ahead():
            return
        await until_first_ends(check(), basis_changes(place.basis()))


class Rehearsal(LandHandler):
    """Its workdir's rules and environment are those of the branch, and never of work that has not landed."""

    async def check_on(self, others: Sequence[Dependency]) -> bool:
        workdir, place, plan = self._workdir, self._place, self._runtime.preparer.plan
        await self._read_request()
        if not (tip := workdir.start.target):
            return False
        for other in others:
            tip = (await self._merge(other, tip))[0].commit or tip
        changed = await workdir.changed(workdir.start.target, tip)
        if MANIFESTS.among(changed):
            return False
        workdir.start.target = tip
        merged, _ = await self._merge(self._source, tip)
        if merged.conflicts or merged.commit == tip or await self._reason_to_hold(merged) is not None:
            place.expect(None)
            return True
        await self._refuse_lost_commits(merged)
        place.expect(self._source)
        if names := ", ".join(each.task_id[:8] for each in others):
            self._attempt.notice(f"Checking ahead of its turn, on top of the work of {names}")
        network, failed = self._attempt.network, None
        refusals = network and network.refusals
        try:
            await self._verify(merged)
        except AttemptFailed as error:
            if error.failure.code != FAILURE_CODE_VERIFY_FAILED:
                raise
            failed = error
        if failed or self._has_unapproved_checks():
            place.expect(None)
        # At its turn it may ask for a host, and the others' setup is the branch's own.
        had_less = refusals != (network and network.refusals) or not plan.holds_for(changed)
        if not (had_less and (failed or self._has_unapproved_checks())):
            place.checked = CheckedAhead(await self._subject(merged), self._receipt, failed)
        return True
