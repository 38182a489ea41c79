"""One executor in a real sandbox, without the services around it."""

import asyncio
import tempfile
import time
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from taskyard.v1.log_pb2 import LogKind
from taskyard.v1.node_service_pb2 import Assignment
from taskyard.v1.task_pb2 import FailureCode, TaskSpec
from taskyard_node.contract import Access, Conversation
from taskyard_node.executors.registry import load_kind
from taskyard_node.sandbox import Isolation
from taskyard_node.sandbox.network.local_port import with_local_port


def create(settings, node="executor"):
    kind = load_kind(settings["kind"])
    return kind.create(settings["kind"], kind.config(**settings), Path.home().with_name(node))


class Attempt:
    tool_server = None

    def __init__(self, access, confinement, spec):
        self.network = access.gate
        self.access, self.confinement = access, confinement
        self.assignment = Assignment(spec=spec)
        self.conversation = Conversation()
        self.attachments = []
        self.amendments = asyncio.Queue()
        self.entries, self.charges = [], []
        self.add_usage = self.charges.append
        self.elapsed = time.monotonic

    async def log(self, entry):
        self.entries.append(entry)

    def progress(self, progress):
        pass

    def logged(self, kind):
        return [entry.text for entry in self.entries if entry.kind == LogKind.Value(f"LOG_KIND_{kind}")]

    @property
    def cost_usd(self):
        return self.charged("cost_usd")

    def charged(self, field):
        return sum(getattr(usage, field) for usage in self.charges)


@asynccontextmanager
async def attempt(tmp_path, isolation="sandbox", gate=None, **spec):
    folder = Path(tempfile.mkdtemp(dir=tmp_path))
    folders = [folder / name for name in ("work", "home", "tmp")]
    for each in folders:
        each.mkdir()
    access = Access(*folders, allow_hosts=["127.0.0.1"], gate=gate)
    async with AsyncExitStack() as stack:
        access = stack.enter_context(with_local_port(access))
        confinement = await stack.enter_async_context(Isolation(isolation, folder / "state").confine(access))
        run = Attempt(access, confinement, TaskSpec(**spec))
        try:
            yield run
        finally:
            print(*(str(entry)[:1000] for entry in run.entries[-30:]))


def code_of(error):
    return FailureCode.Name(error.failure.code).removeprefix("FAILURE_CODE_")
