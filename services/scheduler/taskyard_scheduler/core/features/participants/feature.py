"""The calls, deadlines and hooks of participants."""

from taskyard.v1 import participant_service_pb2
from taskyard_scheduler.core.features.participants import callbacks, commands, rules
from taskyard_scheduler.core.shared.feature import Feature

FEATURE = Feature(
    commands={
        participant_service_pb2.CompleteTaskRequest: callbacks.complete,
        participant_service_pb2.FailTaskRequest: callbacks.fail,
        participant_service_pb2.ReportProgressRequest: callbacks.progress,
        participant_service_pb2.CreateParticipantRequest: commands.create,
        participant_service_pb2.UpdateParticipantRequest: commands.update,
        participant_service_pb2.DeleteParticipantRequest: commands.delete,
        participant_service_pb2.ListParticipantsRequest: commands.list_participants,
        participant_service_pb2.AssignWorkItemRequest: commands.assign_work_item,
        participant_service_pb2.OpenVoteRequest: commands.open_vote,
        participant_service_pb2.AssignParticipantRequest: commands.assign,
    },
    sealed_kinds=[rules.PARTICIPANTS],
    check_spec=[rules.prepare],
    check_result=[rules.check_vote],
    check_amend=[rules.check_amend, rules.check_takes_work],
    check_revival=[rules.check_takes_work],
)
