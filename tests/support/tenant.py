"""A project of its own in a shared yard, so that most tests need not start a scheduler and a gateway."""

import secrets

from taskyard._transport.channels import bearer, open_channel
from taskyard.home import Home
from taskyard.v1.access_service_pb2 import PERMISSION_NODE, CreateTokenRequest
from taskyard.v1.access_service_pb2_grpc import AccessServiceStub
from taskyard.v1.project_service_pb2 import CreateProjectRequest
from taskyard.v1.project_service_pb2_grpc import ProjectServiceStub


class Tenant:
    """Its nodes serve only its project. Accounts are fleet-wide: a test that parks one names its own."""

    def __init__(self, yard):
        self.yard = yard
        self.project = f"test-{secrets.token_hex(4)}"
        self.nodes = []

    async def __aenter__(self):
        admin = bearer(self.yard.token)
        async with open_channel(self.yard.address, Home(self.yard.home)) as channel:
            project = CreateProjectRequest(name=self.project)
            await ProjectServiceStub(channel).CreateProject(project, metadata=admin)
            token = CreateTokenRequest(name="nodes", permissions=[PERMISSION_NODE], projects=[self.project])
            self.node_token = (await AccessServiceStub(channel).CreateToken(token, metadata=admin)).secret
        return self

    async def __aexit__(self, *error):
        for node in self.nodes:
            if node.process.poll() is None:
                node.kill()

    def client(self, **options):
        return self.yard.client(project=self.project, **options)

    def start_node(self, config="", **options):
        self.nodes.append(self.yard.start_node(config, node_token=self.node_token, **options))
        return self.nodes[-1]

    def cli(self, *arguments, env=None, **options):
        return self.yard.cli(*arguments, env={"TASKYARD_PROJECT": self.project, **(env or {})}, **options)
