"""Making, changing, running and listing schedules."""

from taskyard._support.limits import MIB
from taskyard.errors import Code, TaskyardError, invalid, not_found, quoted
from taskyard.v1 import schedule_service_pb2 as api
from taskyard_common.internal.v1.link_pb2 import Caller
from taskyard_scheduler.core.features.schedules import timetable
from taskyard_scheduler.core.features.schedules.timetable import SCHEDULES
from taskyard_scheduler.core.features.schedules.views import Viewer, load_runs
from taskyard_scheduler.core.model.state import State
from taskyard_scheduler.core.shared.feature import WithTask
from taskyard_scheduler.core.shared.paging import page
from taskyard_scheduler.core.shared.reads import Reading

MOST_IN_PROJECT = 1000
# They stay in memory, and may all fire in one commit.
MOST_BYTES_IN_PROJECT = 16 * MIB

_SERVERS_OWN = ("last_task_id", "last_task_version", "runs", "warnings", "version")
_WARNING_BYTES = 2048


def _find(state: State, project: str, name: str) -> tuple[str, api.Schedule]:
    key = f"{project}/{name}"
    if key not in state.documents(SCHEDULES):
        raise not_found(f"No schedule {quoted(name)} in project {project}: see `taskyard schedule list`")
    return key, state.documents(SCHEDULES)[key]


def _of_project(state: State, project: str) -> dict[str, api.Schedule]:
    return {each.name: each for each in state.documents(SCHEDULES).values() if each.project == project}


def _check_task(state: State, schedule: api.Schedule) -> None:
    own = _of_project(state, schedule.project) | {schedule.name: schedule}
    if sum(each.spec.ByteSize() for each in own.values()) > MOST_BYTES_IN_PROJECT:
        raise invalid(
            f"A project's schedules may total {MOST_BYTES_IN_PROJECT // MIB} MiB: delete or shorten some"
        )
    if len(own) > MOST_IN_PROJECT:
        raise invalid(f"A project has at most {MOST_IN_PROJECT:,} schedules: delete one")
    timetable.next_spec(state, schedule)


def create(state: State, request: api.CreateScheduleRequest, caller: Caller) -> api.CreateScheduleResponse:
    schedule, key = request.schedule, f"{request.project}/{request.schedule.name}"
    timetable.next_time(schedule, state.now)
    if key in state.documents(SCHEDULES):
        raise TaskyardError(
            Code.ALREADY_EXISTS, f"Schedule {schedule.name} exists: change that one, or use another name"
        )
    schedule.project = state.project(request.project).name
    for field in _SERVERS_OWN:
        schedule.ClearField(field)  # type: ignore[arg-type]
    _check_task(state, schedule)
    timetable.plan(state, key, schedule)
    return api.CreateScheduleResponse(schedule=Viewer(state, request.project).view(schedule))


def get(state: State, request: api.GetScheduleRequest, caller: Caller) -> Reading[api.GetScheduleResponse]:
    _, schedule = _find(state, request.project, request.name)
    yield from load_runs(state, [schedule])
    return api.GetScheduleResponse(schedule=Viewer(state, request.project).view(schedule))


def list_schedules(
    state: State, request: api.ListSchedulesRequest, caller: Caller
) -> Reading[api.ListSchedulesResponse]:
    found, token = page(
        _of_project(state, request.project), request, lambda each: each.ByteSize() + _WARNING_BYTES
    )
    yield from load_runs(state, found)
    return api.ListSchedulesResponse(
        schedules=map(Viewer(state, request.project).view, found), next_page_token=token
    )


def update(state: State, request: api.UpdateScheduleRequest, caller: Caller) -> api.UpdateScheduleResponse:
    key, old = _find(state, request.project, request.name)
    if request.HasField("version") and request.version != old.version:
        message = (
            f"Someone has changed schedule {old.name} meanwhile: look at it again, and repeat your change"
        )
        raise TaskyardError(Code.ABORTED, message, reason="SCHEDULE_CHANGED")
    new = api.Schedule.FromString(old.SerializeToString())
    for field in ("cron", "time_zone", "overlap"):
        if request.HasField(field):
            setattr(new, field, getattr(request, field))
    if request.HasField("spec"):
        new.spec.CopyFrom(request.spec)
        _check_task(state, new)
    new.version += new != old
    if request.HasField("paused"):
        new.paused = request.paused
    is_retimed = (new.cron, new.time_zone) != (old.cron, old.time_zone)
    if is_retimed:
        timetable.next_time(new, state.now)
    if is_retimed or new.paused != old.paused:
        timetable.plan(state, key, new)
    else:  # A time that is due in this very batch still fires.
        state.save(SCHEDULES, key, new)
    return api.UpdateScheduleResponse(schedule=Viewer(state, request.project).view(new))


def pause(state: State, request: api.PauseScheduleRequest, caller: Caller) -> api.PauseScheduleResponse:
    change = api.UpdateScheduleRequest(name=request.name, project=request.project, paused=request.paused)
    return api.PauseScheduleResponse(schedule=update(state, change, caller).schedule)


def run(state: State, request: api.RunScheduleRequest, caller: Caller) -> WithTask:
    key, schedule = _find(state, request.project, request.name)
    if not request.force and (obstacle := timetable.obstacle(state, schedule)):
        message = f"{obstacle}, and the schedule skips a run then: wait, cancel it, or force the run"
        raise TaskyardError(Code.FAILED_PRECONDITION, message, reason="STILL_RUNNING")
    return WithTask(api.RunScheduleResponse(), timetable.submit(state, key, schedule, caller.actor).seq)


def delete(state: State, request: api.DeleteScheduleRequest, caller: Caller) -> api.DeleteScheduleResponse:
    state.delete(SCHEDULES, _find(state, request.project, request.name)[0])
    return api.DeleteScheduleResponse()
