"""One attempt's uploads and downloads."""

from pathlib import Path

from taskyard._transport import artifacts
from taskyard.errors import Code, TaskyardError
from taskyard.v1.artifact_service_pb2 import (
    Artifact,
    ArtifactKind,
    DownloadArtifactRequest,
    UploadArtifactRequest,
)
from taskyard.v1.node_service_pb2 import Assignment
from taskyard.v1.task_pb2 import FAILURE_CODE_INVALID_TASK
from taskyard_node.connection.gateways import GatewayPool
from taskyard_node.contract import AttemptFailed
from taskyard_node.task_io.results import over_limit


class Transfers:
    def __init__(self, gateways: GatewayPool, assignment: Assignment) -> None:
        self._gateways, self._assignment = gateways, assignment
        self.names: set[str] = set()

    async def store(self, path: Path, name: str, kind: ArtifactKind.ValueType) -> Artifact:
        self.names.add(name)
        header = UploadArtifactRequest(
            project=self._assignment.project,
            task_id=self._assignment.task_id,
            attempt_token=self._assignment.attempt_token,
            name=name,
            kind=kind,
        )
        try:
            return await self._gateways.call(
                lambda gateway: artifacts.upload(gateway.artifacts, gateway.metadata, header, path)
            )
        except TaskyardError as error:
            if error.code is Code.OUT_OF_RANGE:
                raise over_limit(error.message) from None
            raise

    async def upload(self, path: Path, name: str, kind: ArtifactKind.ValueType) -> str:
        return (await self.store(path, name, kind)).id

    async def download(self, artifact_id: str, path: Path) -> None:
        request = DownloadArtifactRequest(id=artifact_id, project=self._assignment.project)
        try:
            await self._gateways.call(
                lambda gateway: artifacts.download(gateway.artifacts, gateway.metadata, request, path)
            )
        except TaskyardError as error:
            if error.code is not Code.NOT_FOUND:
                raise
            message = "The work that it starts from is no longer stored: retention may have deleted it"
            raise AttemptFailed(FAILURE_CODE_INVALID_TASK, message) from None
