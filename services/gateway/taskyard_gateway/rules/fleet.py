"""FleetService, NodeService and ArtifactService."""

from taskyard._support.limits import CHUNK_BYTES, KIB, MAX_LOG_ENTRY_BYTES, MAX_RESPONSE_BYTES
from taskyard.errors import denied, invalid, quoted
from taskyard.v1 import artifact_service_pb2 as artifacts
from taskyard.v1 import fleet_service_pb2 as fleet
from taskyard.v1 import node_service_pb2 as nodes
from taskyard_gateway.access.grants import ADMIN, NODE, READ, WRITE
from taskyard_gateway.rules.rule import Admission, Via, rule
from taskyard_gateway.validation import fields


def _mode(request: fleet.SetNodeModeRequest, admission: Admission) -> None:
    fields.between("mode", request.mode, 1, max(fleet.NodeMode.values()))


def _account(request: fleet.UpdateAccountRequest, admission: Admission) -> None:
    fields.name("The account's name", request.name)


def _logs(request: nodes.AppendLogsRequest, admission: Admission) -> None:
    if request.ByteSize() > MAX_RESPONSE_BYTES:
        raise invalid(f"Send at most {MAX_RESPONSE_BYTES:,} bytes of log in one call")
    for chunk in request.chunks:
        fields.between("first_index", chunk.first_index, 0, 2**30)
        if chunk.ByteSize() > MAX_LOG_ENTRY_BYTES:
            for entry in chunk.entries:
                fields.text("A log entry", entry.text, MAX_LOG_ENTRY_BYTES)


def _upload(first: artifacts.UploadArtifactRequest, admission: Admission) -> None:
    if (NODE in admission.grant.permissions) != bool(first.task_id):
        raise denied("A node uploads for an attempt, and anyone else only a source bundle: check task_id")
    if not first.task_id:
        first.kind = artifacts.ARTIFACT_KIND_SOURCE
    fields.line("name", first.name, KIB)
    fields.text("name", first.name, 2 * KIB)  # An entry of a PostgreSQL index holds 2,704 bytes.
    if any(part in ("", ".", "..") for part in first.name.split("/")):
        raise invalid(f"The artifact name {quoted(first.name)} will not do: give a plain relative path")
    fields.line("media_type", first.media_type)
    fields.between("kind", first.kind, 0, max(artifacts.ArtifactKind.values()))
    check_chunk(first)


def check_chunk(request: artifacts.UploadArtifactRequest) -> None:
    if len(request.data) > CHUNK_BYTES:
        raise invalid(f"Send at most {CHUNK_BYTES:,} bytes of a file in one message")


RULES = [
    rule(fleet.GetStatusRequest, READ, via=Via.LEADER),
    rule(fleet.ListNodesRequest, READ, via=Via.LEADER),
    rule(fleet.ListRepositoriesRequest, READ, via=Via.LEADER),
    rule(fleet.SetNodeModeRequest, ADMIN, via=Via.LEADER, check=_mode, fleet_wide=True),
    rule(fleet.RemoveNodeRequest, ADMIN, via=Via.LEADER, fleet_wide=True),
    rule(fleet.UpdateAccountRequest, ADMIN, via=Via.LEADER, check=_account, fleet_wide=True),
    rule(nodes.ConnectRequest, NODE, via=Via.LEADER),
    rule(nodes.AppendLogsRequest, NODE, via=Via.STORE, check=_logs),
    rule(nodes.ListDependenciesRequest, NODE, via=Via.STORE),
    rule(artifacts.UploadArtifactRequest, NODE, WRITE, via=Via.STORE, check=_upload),
    rule(artifacts.DownloadArtifactRequest, READ, NODE, via=Via.STORE),
    rule(artifacts.ListArtifactsRequest, READ, via=Via.STORE),
]
