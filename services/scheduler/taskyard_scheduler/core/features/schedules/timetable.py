"""Cron schedules. A firing and the move to the next time are one commit, so no time fires twice."""

from contextlib import suppress
from datetime import datetime

from cronsim import CronSim, CronSimError

from taskyard._support.times import seconds, timestamp
from taskyard.errors import TaskyardError, invalid, quoted
from taskyard.v1 import schedule_service_pb2 as api
from taskyard.v1.task_pb2 import TaskSpec
from taskyard_scheduler.core.model.record import FINISHED, TaskRecord
from taskyard_scheduler.core.model.state import Kind, State
from taskyard_scheduler.core.shared import reads
from taskyard_scheduler.core.shared.zones import zone_named
from taskyard_scheduler.core.tasks import backlog, intake, lifecycle, readiness

SCHEDULES = Kind("schedule", api.Schedule)
LABEL = "taskyard/schedule"
# As in cron, a clock that goes back further than this was wrong, and its firings do not count.
CORRECTION_SECONDS = 3 * 3600

_KEPT_RUNS = 10
_ALIASES = {"@hourly": "0 * * * *", "@daily": "0 0 * * *", "@weekly": "0 0 * * 0", "@monthly": "0 0 1 * *"}
_FORM = "write minute, hour, day of month, month and day of week, such as '30 2 * * 1-5'"


def next_time(schedule: api.Schedule, after: float) -> float:
    zone = zone_named(schedule.time_zone)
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


def plan(state: State, key: str, schedule: api.Schedule) -> None:
    schedule.ClearField("next_run_at")
    if not schedule.paused:
        time = next_time(schedule, state.now)
        schedule.next_run_at.CopyFrom(timestamp(time))
        state.deadlines.set("schedule", key, time)
    state.save(SCHEDULES, key, schedule)


def next_spec(state: State, schedule: api.Schedule) -> TaskSpec:
    spec = TaskSpec(labels={LABEL: schedule.name})
    spec.MergeFrom(schedule.spec)
    if schedule.overlap == api.OVERLAP_QUEUE and not spec.concurrency_key:
        spec.concurrency_key = f"{LABEL}/{schedule.name}"
    intake.complete_spec(state, state.projects[schedule.project], spec)
    return spec


def obstacle(state: State, schedule: api.Schedule) -> str:
    """Why its overlap would skip a run now, if it would."""
    skips = (schedule.overlap or api.OVERLAP_SKIP) == api.OVERLAP_SKIP
    previous = _unfinished(state, schedule) if skips else None
    return "" if previous is None else f"Task {previous.short_id} has not finished"


def _unfinished(state: State, schedule: api.Schedule) -> TaskRecord | None:
    previous = reads.match(state, schedule.last_task_id, None) if schedule.last_task_id else None
    return None if previous is None or previous.status in FINISHED else previous


def submit(state: State, key: str, schedule: api.Schedule, asked_by: str = "") -> TaskRecord:
    """A refusal changes nothing."""
    project, actor = state.projects[schedule.project], asked_by or f"schedule {schedule.name}"
    backlog.require_room(state, project, 1)
    spec = next_spec(state, schedule)
    if schedule.overlap == api.OVERLAP_REPLACE and (previous := _unfinished(state, schedule)):
        lifecycle.cancel(state, previous, actor, "the next run replaces it")
    task = lifecycle.create(state, project, spec, actor)
    schedule.last_task_id, schedule.last_task_version = task.id, schedule.version
    _record(state, key, schedule, api.ScheduleRun(task_id=task.id, actor=asked_by))
    readiness.admit(state, task)
    return task


def _record(state: State, key: str, schedule: api.Schedule, run: api.ScheduleRun) -> None:
    runs = schedule.runs
    if run.skip_reason and runs and runs[0].skip_reason == run.skip_reason:
        run.times_skipped += runs.pop(0).times_skipped
    run.time.CopyFrom(timestamp(state.now))
    runs.insert(0, run)
    del runs[_KEPT_RUNS:]
    state.save(SCHEDULES, key, schedule)


def fire(state: State, key: str) -> None:
    schedule = state.documents(SCHEDULES).get(key)
    if schedule is None or schedule.paused:
        return
    if (time := seconds(schedule.next_run_at)) > state.now:
        state.deadlines.set("schedule", key, time)
        return
    try:
        plan(state, key, schedule)
    except TaskyardError:
        # Its last time has come, or this machine lacks its time zone. Resuming it says which.
        schedule.paused = True
        plan(state, key, schedule)
    if not (reason := obstacle(state, schedule)):
        try:
            submit(state, key, schedule)
        except TaskyardError as error:  # The backlog is full, or its participant is inactive.
            reason = error.message
    if reason:
        _record(state, key, schedule, api.ScheduleRun(skip_reason=reason, times_skipped=1))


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
                plan(state, key, schedule)


def restore_schedules(state: State) -> None:
    for key, schedule in state.documents(SCHEDULES).items():
        if not schedule.paused:
            state.deadlines.set("schedule", key, seconds(schedule.next_run_at))
