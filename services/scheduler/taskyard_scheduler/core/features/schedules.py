"""Cron schedules. A firing and the move to the next time are one commit, so no time fires twice."""

from contextlib import suppress
from datetime import datetime
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

from taskyard._support.limits import MIB
from taskyard._support.times import seconds, timestamp
from taskyard.errors import Code, TaskyardError, invalid, not_found, quoted
from taskyard.v1 import schedule_service_pb2 as api
from taskyard.v1.task_pb2 import TaskSpec
from taskyard_common.internal.v1.link_pb2 import Caller
from taskyard_scheduler.core.model.record import FINISHED
from taskyard_scheduler.core.model.state import Kind, State
from taskyard_scheduler.core.shared import reads
from taskyard_scheduler.core.shared.feature import Feature
from taskyard_scheduler.core.shared.paging import page
from taskyard_scheduler.core.tasks import backlog, intake, lifecycle, readiness

SCHEDULES = Kind("schedule", api.Schedule)
LABEL = "taskyard/schedule"
MOST_IN_PROJECT = 1000
# They stay in memory, and may all fire in one commit.
MOST_BYTES_IN_PROJECT = 16 * MIB
# As in cron, a clock that goes back further than this was wrong, and its firings do not count.
CORRECTION_SECONDS = 3 * 3600

_ALIASES = {"@hourly": "0 * * * *", "@daily": "0 0 * * *", "@weekly": "0 0 * * 0", "@monthly": "0 0 1 * *"}
_FORM = "write minute, hour, day of month, month and day of week, such as '30 2 * * 1-5'"


def next_time(schedule: api.Schedule, after: float) -> float:
    try:
        zone = ZoneInfo(schedule.time_zone or "UTC")
    except (ZoneInfoNotFoundError, ValueError, OSError, TypeError):  # TypeError: a module of tzdata.
        raise invalid(
            f"Unknown time zone {quoted(schedule.time_zone)}: use a name like Europe/Berlin"
        ) from None
    cron = _ALIASES.get(schedule.cron, schedule.cron)
    try:
        if len(cron.split()) != 5:
            raise CronSimError("It needs five fields")
        # In the hour that clocks repeat, the first match can be one that has already passed.
        times = (each.timestamp() for each in CronSim(cron, datetime.fromtimestamp(after, zone)))
        return next(time for time in times if time > after)
    except CronSimError as error:
        raise invalid(f"Bad cron line {quoted(schedule.cron)} ({str(error).lower()}): {_FORM}") from None
    except StopIteration:
        raise invalid(f"The cron line {quoted(schedule.cron)} never fires: {_FORM}") from None


def _plan(state: State, key: str, schedule: api.Schedule) -> None:
    schedule.ClearField("next_run_at")
    if not schedule.paused:
        time = next_time(schedule, state.now)
        schedule.next_run_at.CopyFrom(timestamp(time))
        state.deadlines.set("schedule", key, time)
    state.save(SCHEDULES, key, schedule)


def _next_spec(state: State, schedule: api.Schedule) -> TaskSpec:
    spec = TaskSpec(labels={LABEL: schedule.name})
    spec.MergeFrom(schedule.spec)
    if schedule.overlap == api.OVERLAP_QUEUE and not spec.concurrency_key:
        spec.concurrency_key = f"{LABEL}/{schedule.name}"
    intake.complete_spec(state, state.projects[schedule.project], spec)
    return spec


def _find(state: State, project: str, name: str) -> tuple[str, api.Schedule]:
    key = f"{project}/{name}"
    if key not in state.documents(SCHEDULES):
        raise not_found(f"No schedule {quoted(name)} in project {project}: see `taskyard schedule list`")
    return key, state.documents(SCHEDULES)[key]


def create(state: State, request: api.CreateScheduleRequest, caller: Caller) -> api.CreateScheduleResponse:
    schedule, key = request.schedule, f"{request.project}/{request.schedule.name}"
    next_time(schedule, state.now)
    if key in state.documents(SCHEDULES):
        raise TaskyardError(
            Code.ALREADY_EXISTS, f"Schedule {schedule.name} exists: delete it, or use another name"
        )
    own = [each for each in state.documents(SCHEDULES).values() if each.project == request.project]
    if sum(each.ByteSize() for each in (*own, schedule)) > MOST_BYTES_IN_PROJECT:
        raise invalid(
            f"A project's schedules may total {MOST_BYTES_IN_PROJECT // MIB} MiB: delete or shorten some"
        )
    if len(own) >= MOST_IN_PROJECT:
        raise invalid(f"A project has at most {MOST_IN_PROJECT:,} schedules: delete one")
    schedule.project, schedule.last_task_id = state.project(request.project).name, ""
    _next_spec(state, schedule)
    _plan(state, key, schedule)
    return api.CreateScheduleResponse(schedule=schedule)


def list_schedules(
    state: State, request: api.ListSchedulesRequest, caller: Caller
) -> api.ListSchedulesResponse:
    own = {each.name: each for each in state.documents(SCHEDULES).values() if each.project == request.project}
    schedules, token = page(own, request, api.Schedule.ByteSize)
    return api.ListSchedulesResponse(schedules=schedules, next_page_token=token)


def pause(state: State, request: api.PauseScheduleRequest, caller: Caller) -> api.PauseScheduleResponse:
    key, schedule = _find(state, request.project, request.name)
    if schedule.paused != request.paused:
        if not request.paused:
            next_time(schedule, state.now)
        schedule.paused = request.paused
        _plan(state, key, schedule)
    return api.PauseScheduleResponse(schedule=schedule)


def delete(state: State, request: api.DeleteScheduleRequest, caller: Caller) -> api.DeleteScheduleResponse:
    state.delete(SCHEDULES, _find(state, request.project, request.name)[0])
    return api.DeleteScheduleResponse()


def fire(state: State, key: str) -> None:
    schedule = state.documents(SCHEDULES).get(key)
    if schedule is None or schedule.paused:
        return
    if (time := seconds(schedule.next_run_at)) > state.now:
        state.deadlines.set("schedule", key, time)
        return
    try:
        _plan(state, key, schedule)
    except TaskyardError:
        # Its last time has come, or this machine lacks its time zone. Resuming it says which.
        schedule.paused = True
        _plan(state, key, schedule)
    if not backlog.has_room(state, state.projects[schedule.project], 1):
        return
    actor, overlap = f"schedule {schedule.name}", schedule.overlap or api.OVERLAP_SKIP
    try:
        spec = _next_spec(state, schedule)
    except TaskyardError:
        return  # Its participant is inactive or gone, and may be back by the next time.
    previous = reads.match(state, schedule.last_task_id, None)
    if previous is not None and previous.status not in FINISHED:
        if overlap == api.OVERLAP_SKIP:
            return
        if overlap == api.OVERLAP_REPLACE:
            lifecycle.cancel(state, previous, actor, "the next run replaces it")
    task = lifecycle.create(state, state.projects[schedule.project], spec, actor)
    schedule.last_task_id = task.id
    readiness.admit(state, task)


def replan(state: State) -> None:
    """After the clock has been set back. A small step repeats no time that has fired."""
    for key, schedule in state.documents(SCHEDULES).items():
        if schedule.paused:
            continue
        with suppress(TaskyardError):  # `fire` pauses it.
            soon = next_time(schedule, state.now)
            is_frequent = next_time(schedule, soon) - soon <= 3600
            slack = 60 if is_frequent else CORRECTION_SECONDS
            if seconds(schedule.next_run_at) > next_time(schedule, state.now + slack):
                _plan(state, key, schedule)


def restore_schedules(state: State) -> None:
    for key, schedule in state.documents(SCHEDULES).items():
        if not schedule.paused:
            state.deadlines.set("schedule", key, seconds(schedule.next_run_at))


FEATURE = Feature(
    commands={
        api.CreateScheduleRequest: create,
        api.ListSchedulesRequest: list_schedules,
        api.PauseScheduleRequest: pause,
        api.DeleteScheduleRequest: delete,
    },
    deadlines={
        "schedule": fire,
    },
    on_restore=[restore_schedules],
)
