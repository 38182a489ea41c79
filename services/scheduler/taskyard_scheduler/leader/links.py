"""A gateway's control stream, as the leader writes to it."""

import asyncio
import itertools

from taskyard._support.limits import PROTOCOL_VERSION
from taskyard.errors import TaskyardError
from taskyard.v1.node_service_pb2 import ConnectResponse
from taskyard_common.internal.v1.directory_pb2 import Directory
from taskyard_common.internal.v1.link_pb2 import LinkResponse
from taskyard_common.service.outbox import Outbox

_numbers = itertools.count(1)


class Link:
    def __init__(self) -> None:
        self.number = next(_numbers)
        self.outbox = Outbox(LinkResponse)
        self.ended = asyncio.Event()

    def end(self, why: TaskyardError) -> None:
        """The reason goes in a frame for connection 0, as a gRPC error can overtake the last replies."""
        if not self.ended.is_set():
            self.close_node(0, why)
            self.ended.set()

    def send_directory(self, directory: Directory) -> None:
        batch = self.outbox.batch()
        batch.protocol_version = PROTOCOL_VERSION
        batch.directory.CopyFrom(directory)

    def reply(self, call_id: int, response: bytes) -> None:
        self.outbox.batch(len(response)).replies.add(id=call_id, response=response)

    def refuse(self, call_id: int, error: TaskyardError) -> None:
        self.outbox.batch(len(error.message)).replies.add(id=call_id, refusal=error.to_refusal())

    def to_node(self, connection: int, message: ConnectResponse) -> None:
        if encoded := message.SerializeToString():
            self.outbox.batch(len(encoded)).frames.add(connection=connection, message=encoded)

    def close_node(self, connection: int, error: TaskyardError) -> None:
        self.outbox.batch().frames.add(connection=connection, closed=True, refusal=error.to_refusal())
