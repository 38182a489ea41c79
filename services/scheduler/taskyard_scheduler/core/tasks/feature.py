"""The calls, deadlines and hooks of submitting, controlling and retrying tasks."""

from taskyard.v1 import task_service_pb2
from taskyard_scheduler.core.shared.feature import Feature
from taskyard_scheduler.core.tasks import readiness, refusals, reports
from taskyard_scheduler.core.tasks.commands import amend, approvals, control, retry, submit

FEATURE = Feature(
    commands={
        task_service_pb2.CancelTaskRequest: control.cancel,
        task_service_pb2.ApproveTaskRequest: approvals.approve,
        task_service_pb2.RejectTaskRequest: approvals.reject,
        task_service_pb2.CancelTasksRequest: control.cancel_many,
        task_service_pb2.ApproveTasksRequest: approvals.approve_many,
        task_service_pb2.RejectTasksRequest: approvals.reject_many,
        task_service_pb2.AssignTaskRequest: control.assign,
        task_service_pb2.AmendTaskRequest: amend.amend,
        task_service_pb2.RetryTasksRequest: retry.retry,
        task_service_pb2.SubmitTaskRequest: submit.submit_one,
        task_service_pb2.SubmitTasksRequest: submit.submit_batch,
        task_service_pb2.StreamSubmissionsRequest: submit.submit_once,
    },
    deadlines={
        "receipt": submit.drop_receipts,
        "account": refusals.next_probe,
        "wake": readiness.wake,
        "callback": reports.expire_callback,
    },
    on_restore=[submit.restore_receipts],
)
