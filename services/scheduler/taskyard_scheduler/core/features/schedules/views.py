"""A schedule as people see it: how its runs went, and what would go wrong with the next."""

import re
from collections.abc import Iterator, Sequence
from functools import cache, partial

from taskyard.errors import TaskyardError, quoted
from taskyard.v1.schedule_service_pb2 import Schedule
from taskyard.v1.task_pb2 import BLOCKER_KIND_NO_NODE, FAILURE_CODE_INVALID_TASK
from taskyard_common.pull_requests import no_bridge
from taskyard_scheduler.core.dispatch.blockers import fleet_blocker
from taskyard_scheduler.core.features.pull_requests import leases
from taskyard_scheduler.core.features.schedules.timetable import next_spec
from taskyard_scheduler.core.model.phases import phase_of
from taskyard_scheduler.core.model.record import COMPLETED, TaskRecord
from taskyard_scheduler.core.model.scheduling_spec import scheduling_spec_of
from taskyard_scheduler.core.model.state import State
from taskyard_scheduler.core.shared import reads
from taskyard_scheduler.core.shared.reads import Reading


def load_runs(state: State, schedules: Sequence[Schedule]) -> Reading[None]:
    """The latest task of each, or all the tasks of a single one."""
    ids = [each.last_task_id for each in schedules]
    if len(schedules) == 1:
        ids += (run.task_id for run in schedules[0].runs)
    yield from reads.load_prefixes(state, filter(None, ids))


class Viewer:
    """Shows one project's schedules as of one moment, and looks over the fleet once for each requirement."""

    def __init__(self, state: State, project: str) -> None:
        self._state, self._project = state, state.project(project)
        self._blocker = cache(partial(fleet_blocker, state, self._project))
        self._branches = cache(self._find_branches)

    def view(self, schedule: Schedule) -> Schedule:
        view = Schedule(warnings=self._warnings(schedule))
        view.MergeFrom(schedule)
        for run in view.runs:
            if task := self._task(run.task_id):
                run.phase = phase_of(self._state, task)
        return view

    def _task(self, id: str) -> TaskRecord | None:
        return reads.match(self._state, id, self._project) if id else None

    def _warnings(self, schedule: Schedule) -> Iterator[str]:
        try:
            spec = next_spec(self._state, schedule)
        except TaskyardError as error:
            yield error.message
            return
        blocker = self._blocker(scheduling_spec_of(spec.SerializeToString()).requirement)
        if blocker.kind == BLOCKER_KIND_NO_NODE:
            yield f"{blocker.message}. {blocker.remedy}"
        state, project = self._state, self._project.name
        repos = leases.repos_of(state, project, spec) if spec.pull_request else []
        if repos and leases.server_of(state, project, repos) is None:
            yield no_bridge(repos, project)
        # What the latest task showed of the spec, unless that has been changed since.
        last = self._task(schedule.last_task_id) if schedule.last_task_version == schedule.version else None
        if last is not None and last.noted.task.failure.code == FAILURE_CODE_INVALID_TASK:
            yield f"Its latest task could not run: {last.noted.task.failure.message[:300]}"
        elif (last is None or last.status != COMPLETED) and self._is_unknown(spec.repo, spec.ref):
            yield f"No node lists a branch {quoted(spec.ref)} in {spec.repo}. Check it, unless it is a tag"

    def _is_unknown(self, repo: str, ref: str) -> bool:
        """Only the repositories on the nodes' disks are known here."""
        branches = self._branches().get(repo)
        is_branch = not re.fullmatch("|HEAD|[0-9a-f]{7,64}", ref)
        return is_branch and branches is not None and ref.removeprefix("refs/heads/") not in branches

    def _find_branches(self) -> dict[str, set[str]]:
        found: dict[str, set[str]] = {}
        for node in self._state.connections.values():
            for each in node.repositories if node.abilities.serves(self._project.name) else ():
                found.setdefault(each.path, set()).update(each.branches)
        return found
