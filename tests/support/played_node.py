"""A node written from node_service.proto alone, as a third party would."""

from taskyard.transport import bearer
from taskyard.v1.node_service_pb2 import AttemptResult, ConnectRequest, ExecutorOffer, NodeOffer, Register
from taskyard.v1.node_service_pb2_grpc import NodeServiceStub


class PlayedNode:
    def __init__(self, channel, tenant):
        self.metadata = bearer(tenant.node_token)
        self.stub = NodeServiceStub(channel)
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

    async def finish(self, *assignments, **outcome):
        results = [
            AttemptResult(task_id=each.task_id, attempt_token=each.attempt_token, **outcome)
            for each in assignments
        ]
        await self.call.write(ConnectRequest(results=results))
        unanswered = len(results)
        while unanswered:
            unanswered -= len((await self.read()).accepted)
