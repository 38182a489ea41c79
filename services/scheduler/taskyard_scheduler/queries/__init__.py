"""The public calls that any replica serves from the store.

Each handler is async and takes the replica, the request and the caller. For a stream of answers it is a
generator. For a stream of requests it also takes an iterator of those after the first.
"""

from collections.abc import Callable
from typing import Any

from google.protobuf.message import Message

from taskyard.v1 import (
    artifact_service_pb2,
    guidance_service_pb2,
    node_service_pb2,
    pipeline_service_pb2,
    review_service_pb2,
    task_service_pb2,
)
from taskyard_common.internal.v1 import bulk_pb2, logs_pb2
from taskyard_scheduler.queries import (
    artifacts,
    attempts,
    candidates,
    events,
    guidance,
    inbox,
    lines,
    logs,
    pipelines,
    tasks,
)

_HANDLERS: dict[type[Message], Callable[..., Any]] = {
    task_service_pb2.GetTaskRequest: tasks.get,
    task_service_pb2.WaitTaskRequest: tasks.wait,
    task_service_pb2.ListTasksRequest: tasks.list_tasks,
    task_service_pb2.ExportTasksRequest: tasks.export,
    bulk_pb2.FindTasksRequest: tasks.find,
    task_service_pb2.CompareCandidatesRequest: candidates.compare,
    task_service_pb2.ListEventsRequest: events.list_events,
    task_service_pb2.WatchEventsRequest: events.watch_events,
    task_service_pb2.WatchTaskRequest: events.watch_task,
    review_service_pb2.ListInboxRequest: inbox.list_inbox,
    review_service_pb2.GetLineRequest: lines.get_line,
    node_service_pb2.AppendLogsRequest: logs.append,
    task_service_pb2.ReadLogsRequest: logs.read,
    logs_pb2.ReadLogTailsRequest: logs.read_tails,
    node_service_pb2.ListDependenciesRequest: attempts.list_dependencies,
    guidance_service_pb2.FetchGuidanceRequest: guidance.fetch_guidance,
    artifact_service_pb2.UploadArtifactRequest: artifacts.upload,
    artifact_service_pb2.DownloadArtifactRequest: artifacts.download,
    artifact_service_pb2.ListArtifactsRequest: artifacts.list_artifacts,
    pipeline_service_pb2.GetPipelineRequest: pipelines.get,
    pipeline_service_pb2.ListPipelinesRequest: pipelines.list_pipelines,
    pipeline_service_pb2.ListExchangesRequest: pipelines.list_exchanges,
    pipeline_service_pb2.ListPipelineArtifactsRequest: pipelines.list_artifacts,
}

# By the full name of a request's type, that type and its handler.
QUERIES = {request.DESCRIPTOR.full_name: (request, handler) for request, handler in _HANDLERS.items()}
