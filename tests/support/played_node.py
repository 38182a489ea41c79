"""A node written from node_service.proto alone, as a third party would."""

from contextlib import asynccontextmanager

from taskyard._transport import artifacts
from taskyard._transport.channels import bearer, open_channel
from taskyard.home import Home
from taskyard.v1.artifact_service_pb2 import ARTIFACT_KIND_PATCH, UploadArtifactRequest
from taskyard.v1.artifact_service_pb2_grpc import ArtifactServiceStub
from taskyard.v1.node_service_pb2 import AttemptResult, ConnectRequest, ExecutorOffer, NodeOffer, Register
from taskyard.v1.node_service_pb2_grpc import NodeServiceStub


@asynccontextmanager
async def played_node(tenant, **offer):
    async with open_channel(tenant.yard.address, Home(tenant.yard.home)) as channel:
        node = PlayedNode(channel, tenant)
        node.offer.MergeFrom(NodeOffer(**offer))
        async with node:
            yield node


class PlayedNode:
    def __init__(self, channel, tenant):
        self.metadata = bearer(tenant.node_token)
        self.stub = NodeServiceStub(channel)
        self.files = ArtifactServiceStub(channel)
        self.offer = NodeOffer(
            id=tenant.project, name="played", slots=2000, executors=[ExecutorOffer(name="played")]
        )
        self.assignments = []

    async def __aenter__(self):
        self.call = self.stub.Connect(metadata=self.metadata)
        await self.call.write(
            ConnectRequest(register=Register(protocol_version=1, offer=self.offer), claim=2000)
        )
        return self

    async def __aexit__(self, *error):
        self.call.cancel()

    async def read(self):
        response = await self.call.read()
        self.assignments += response.assignments
        return response

    async def take(self):
        while not self.assignments:
            await self.read()
        return self.assignments.pop(0)

    async def upload_patch(self, assignment, path):
        header = UploadArtifactRequest(
            task_id=assignment.task_id, attempt_token=assignment.attempt_token, kind=ARTIFACT_KIND_PATCH
        )
        return (await artifacts.upload(self.files, self.metadata, header, path)).id

    async def finish(self, *assignments, **outcome):
        results = [
            AttemptResult(task_id=each.task_id, attempt_token=each.attempt_token, **outcome)
            for each in assignments
        ]
        await self.call.write(ConnectRequest(results=results))
        unanswered = len(results)
        while unanswered:
            unanswered -= len((await self.read()).accepted)
