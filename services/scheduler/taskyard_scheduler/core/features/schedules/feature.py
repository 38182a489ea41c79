"""The calls, deadlines and hooks of schedules."""

from taskyard.v1 import schedule_service_pb2 as api
from taskyard_scheduler.core.features.schedules import commands, timetable
from taskyard_scheduler.core.shared.feature import Feature

FEATURE = Feature(
    commands={
        api.CreateScheduleRequest: commands.create,
        api.GetScheduleRequest: commands.get,
        api.ListSchedulesRequest: commands.list_schedules,
        api.UpdateScheduleRequest: commands.update,
        api.PauseScheduleRequest: commands.pause,
        api.RunScheduleRequest: commands.run,
        api.DeleteScheduleRequest: commands.delete,
    },
    deadlines={
        "schedule": timetable.fire,
    },
    on_restore=[timetable.restore_schedules],
)
