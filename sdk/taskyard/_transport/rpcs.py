"""What a request's type says about its RPC, read from the protobuf descriptors."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from taskyard.errors import invalid
from taskyard.v1.artifact_service_pb2 import DownloadArtifactRequest, DownloadArtifactResponse
from taskyard.v1.task_service_pb2 import (
    ExportTasksRequest,
    ExportTasksResponse,
    ReadLogsRequest,
    ReadLogsResponse,
    WatchEventsRequest,
    WatchEventsResponse,
    WatchTaskRequest,
    WatchTaskResponse,
)


class Rpc(NamedTuple):
    path: str
    parse: Callable[[bytes], Any]
    streams: bool
    repeatable: bool
    takes_project: bool


@cache
def rpc_of(request: Any) -> Rpc:
    """From a request's descriptor. Each RPC has a request type of its own, in its service's file."""
    for service in request.file.services_by_name.values():
        for method in service.methods:
            if method.input_type is request and not method.client_streaming:
                project = request.fields_by_name.get("project")
                return Rpc(
                    path=f"/{service.full_name}/{method.name}",
                    parse=GetMessageClass(method.output_type).FromString,
                    streams=method.server_streaming,
                    repeatable=bool(method.GetOptions().idempotency_level),
                    takes_project=project is not None and project.type == project.TYPE_STRING,
                )
    raise invalid(f"No RPC takes a single {request.name}: pass a request such as GetTaskRequest")


def advance(request: Message, response: Message) -> bool:
    """Move a stream's request past a response, so that sending it again resumes there, if it can."""
    match request, response:
        case WatchTaskRequest() as watch, WatchTaskResponse(events=events):
            if events:
                # The full id, since a prefix may not stay unique.
                watch.id, watch.after_sequence = events[-1].task_id, events[-1].sequence
        case WatchEventsRequest() as feed, WatchEventsResponse(sequence=sequence):
            feed.after_sequence = sequence
        case ReadLogsRequest() as log, ReadLogsResponse(next=position):
            log.start.CopyFrom(position)
        case ExportTasksRequest() as export, ExportTasksResponse(resume_token=token):
            export.resume_token = token
        case DownloadArtifactRequest() as download, DownloadArtifactResponse(data=data):
            download.offset += len(data)
        case _:
            return False
    return True


def is_last(response: Message) -> bool:
    """Whether a stream has said all, so that resuming it could only repeat this response."""
    if isinstance(response, WatchTaskResponse):
        return response.HasField("task")
    return isinstance(response, ExportTasksResponse) and not response.resume_token
