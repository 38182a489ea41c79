"""ScheduleService."""

from taskyard._support.limits import KIB
from taskyard.errors import invalid
from taskyard.v1 import schedule_service_pb2 as api
from taskyard.v1.task_pb2 import TaskSpec
from taskyard_gateway.access.grants import READ, WRITE
from taskyard_gateway.rules.rule import Admission, Via, rule
from taskyard_gateway.validation import fields
from taskyard_gateway.validation.specs import check_spec


def _timing(settings: api.Schedule | api.UpdateScheduleRequest) -> None:
    for field in ("cron", "time_zone"):
        if text := getattr(settings, field):
            setattr(settings, field, text.strip())
            fields.line(field, text.strip())
    fields.between("overlap", settings.overlap, 0, max(api.Overlap.values()))


def _spec(spec: TaskSpec, admission: Admission) -> None:
    if spec.ByteSize() > 256 * KIB:
        raise invalid("A scheduled task may be 256 KiB at most: put large inputs in the repository")
    check_spec(spec, admission.project)
    for field, _ in spec.ListFields():
        if field.name in ("after", "follows", "idempotency_key", "start_at", "uncommitted"):
            raise invalid(f"A scheduled task cannot have {field.name}: remove it")


def _create(request: api.CreateScheduleRequest, admission: Admission) -> None:
    fields.slug("The schedule's name", request.schedule.name)
    _timing(request.schedule)
    _spec(request.schedule.spec, admission)


def _update(request: api.UpdateScheduleRequest, admission: Admission) -> None:
    _timing(request)
    if request.HasField("spec"):
        _spec(request.spec, admission)


RULES = [
    rule(api.CreateScheduleRequest, WRITE, via=Via.LEADER, check=_create),
    rule(api.ListSchedulesRequest, READ, via=Via.LEADER),
    rule(api.GetScheduleRequest, READ, via=Via.LEADER),
    rule(api.UpdateScheduleRequest, WRITE, via=Via.LEADER, check=_update),
    rule(api.RunScheduleRequest, WRITE, via=Via.LEADER),
    rule(api.PauseScheduleRequest, WRITE, via=Via.LEADER),
    rule(api.DeleteScheduleRequest, WRITE, via=Via.LEADER),
]
