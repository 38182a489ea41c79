"""The real leader, core and store, on a clock that the test moves, with nodes that it plays."""

import itertools
import random

from taskyard._support.times import duration
from taskyard.errors import TaskyardError
from taskyard.v1 import task_service_pb2 as api
from taskyard.v1.node_service_pb2 import (
    AttemptRef,
    AttemptResult,
    AttemptUpdate,
    ConnectRequest,
    ConnectResponse,
    ExecutorOffer,
    Heartbeat,
    NodeOffer,
    Register,
)
from taskyard.v1.project_service_pb2 import CreateProjectRequest, ProjectSettings
from taskyard.v1.task_pb2 import Failure, TaskSpec
from taskyard_common.internal.v1.link_pb2 import Call, Caller, LinkRequest, NodeFrame
from taskyard_scheduler.core.features.clock import set_time
from taskyard_scheduler.core.model.changes import Outbound
from taskyard_scheduler.core.model.state import Policy, State
from taskyard_scheduler.core.shared.feature import WithTask
from taskyard_scheduler.leader.links import Link
from taskyard_scheduler.leader.loop import Leader, load
from taskyard_scheduler.leader.quarantine import Quarantine
from taskyard_scheduler.replica import Observer, Replica
from taskyard_scheduler.store import tasks as stored
from taskyard_scheduler.store.artifacts.blobs import DatabaseBlobs
from taskyard_scheduler.store.artifacts.index import Artifacts
from taskyard_scheduler.store.events import task_events
from taskyard_scheduler.store.loading import load_state

START = 1_800_000_000.0  # 2027-01-15 08:00 UTC
LINK = 1


class PlayedLink(Link):
    """Hands each node its messages as the leader sends them."""

    def __init__(self, nodes):
        super().__init__()
        self.number, self.nodes = LINK, nodes

    def to_node(self, connection, message):
        self._deliver(connection, Outbound(ConnectResponse.FromString(message.SerializeToString())))

    def close_node(self, connection, error):
        self._deliver(connection, Outbound(closing=error))

    def _deliver(self, connection, outbound):
        for node in self.nodes:
            if node.connection == connection:
                node.read(outbound)


class EventRecorder(Observer):
    def __init__(self, events):
        self.events = events

    def committed(self, changes, seconds):
        self.events += changes.events


class Simulation:
    """Takes the place of Leader.run: it calls the two stages in turn, when the test says so."""

    def __init__(self, store, seed=0, **policy):
        self.store, self.policy = store, Policy(**policy)
        self.entropy = random.Random(seed).randbytes
        self.now = START
        self.nodes = []
        self.connections = itertools.count(1)
        self.events = []
        self.replica = Replica(store, Artifacts(store, DatabaseBlobs(store)))
        self.replica.observers.append(EventRecorder(self.events))
        self.quarantine = Quarantine()
        # While false, commands pile up in one batch until commit is called.
        self.autocommit = True

    async def load(self):
        """What the store holds, as a state of its own."""
        state = State(self.policy, self.now, self.entropy)
        await load_state(self.store, state)
        return state

    async def restart(self):
        """Lose all memory, with whatever was not committed, and every stream."""
        self.state = self.replica.state = State(self.policy, self.now, self.entropy)
        await load(self.replica, self.state)
        self.leader = Leader(self.replica, self.state, 0, self.quarantine, lambda: self.now)
        self.link = PlayedLink(self.nodes)
        for node in self.nodes:
            node.connection = None
        await self.apply()
        await self.commit()

    async def apply(self, **request):
        """Add a gateway's request to the open batch, and return the batch's replies so far."""
        self.leader.receive(self.link, LinkRequest(**request))
        await self.leader.apply_stage.apply_inbox()
        return self.leader.apply_stage.replies

    async def commit(self):
        await self.leader.apply_stage.settle()
        await self.leader.commit_stage.commit(self.leader.apply_stage.close_batch())
        await self.leader.commit_stage.finish_background_work()

    async def send(self, **request):
        replies = await self.apply(**request)
        if self.autocommit:
            await self.commit()
        return replies

    async def call(self, request, may_approve=True, actor="tester", token_id=""):
        if getattr(request, "project", None) == "":
            request.project = "default"
        caller = Caller(actor=actor, may_approve=may_approve, token_id=token_id)
        call = Call(type=request.DESCRIPTOR.full_name, request=request.SerializeToString(), caller=caller)
        outcome = (await self.send(calls=[call]))[-1].outcome
        if isinstance(outcome, TaskyardError):
            raise outcome
        return outcome.response if isinstance(outcome, WithTask) else outcome

    async def refusal(self, request, **options):
        try:
            await self.call(request, **options)
        except TaskyardError as error:
            return error
        raise AssertionError(f"it was accepted: {request}")

    async def pass_time(self, seconds, beating=True):
        """Connected nodes keep their leases, unless they are not beating."""
        self.now += seconds
        set_time(self.state, self.now)
        autocommit, self.autocommit = self.autocommit, False
        for node in self.nodes if beating else ():
            await node.beat()
        self.autocommit = autocommit
        await self.commit()

    async def add_project(self, name, **settings):
        await self.call(CreateProjectRequest(name=name, settings=ProjectSettings(**settings)))

    async def submit(self, project="", **fields):
        return (await self.call(api.SubmitTaskRequest(spec=spec(**fields), project=project))).task.id

    async def submit_many(self, specs, project=""):
        return list((await self.call(api.SubmitTasksRequest(specs=specs, project=project))).task_ids)

    async def get(self, id, project="default"):
        return stored.task_from(await stored.find_whole(self.store, project, id))

    async def history(self, id):
        return await task_events(
            self.store, (await stored.find_summary(self.store, "default", id)).seq, 0, 1000
        )

    async def blocker(self, id, project=""):
        return (await self.call(api.ExplainTaskRequest(id=id, project=project))).blockers[0]

    async def add_node(self, id, slots=1, executors=("echo",), projects=(), **offer):
        offers = [ExecutorOffer(name=each) if isinstance(each, str) else each for each in executors]
        node = PlayedNode(
            self, NodeOffer(id=id, name=f"{id}-name", slots=slots, executors=offers, **offer), projects
        )
        self.nodes.append(node)
        await node.connect()
        return node


def spec(**fields):
    return TaskSpec(**{"executor": "echo", "prompt": "work", **fields})


class PlayedNode:
    def __init__(self, simulation, offer, projects):
        self.simulation, self.offer, self.projects = simulation, offer, projects
        self.workspace = ""
        self.connection = None
        self.held = {}  # Task ids by attempt token.
        self.accepted, self.refused, self.amends = [], [], []
        self.received = 0
        self.told_to_hand_back = False
        self.stops = []
        self.closed_with = None

    @property
    def tasks(self):
        return list(self.held.values())

    def token(self, task_id):
        return next(token for token, id in self.held.items() if id == task_id)

    def refs(self):
        return [AttemptRef(task_id=id, attempt_token=token) for token, id in self.held.items()]

    async def send(self, closed=False, **parts):
        if self.connection is not None:
            message = ConnectRequest(**parts).SerializeToString()
            caller = Caller(projects=self.projects, workspace=self.workspace)
            frame = NodeFrame(connection=self.connection, message=message, closed=closed, caller=caller)
            await self.simulation.send(frames=[frame])

    async def connect(self, reconnected=False):
        self.connection, self.received = next(self.simulation.connections), 0
        register = Register(protocol_version=1, offer=self.offer, held=self.refs(), reconnected=reconnected)
        await self.send(register=register, claim=max(self.offer.slots - len(self.held), 0))

    async def disconnect(self):
        await self.send(closed=True)
        self.connection = None

    async def beat(self):
        await self.send(heartbeat=Heartbeat(number=1, held=self.refs(), assignments_received=self.received))

    async def update(self, task_id, **parts):
        await self.send(updates=[AttemptUpdate(task_id=task_id, attempt_token=self.token(task_id), **parts)])

    async def report(self, task_id, token, **parts):
        claim = int(self.held.pop(token, None) is not None)
        await self.send(results=[AttemptResult(task_id=task_id, attempt_token=token, **parts)], claim=claim)

    async def finish(self, task_id=None, **parts):
        task_id = task_id or self.tasks[0]
        await self.report(task_id, self.token(task_id), **parts)
        return task_id

    async def fail(self, code, task_id=None, retry_after=None, **parts):
        failure = Failure(code=code, message="it broke", retry_after=retry_after and duration(retry_after))
        return await self.finish(task_id, failure=failure, **parts)

    def read(self, outbound):
        message = outbound.message
        self.accepted += message.accepted
        self.refused += message.refused
        self.amends += message.amends
        self.stops += [self.held[each.attempt_token] for each in message.stops]
        self.told_to_hand_back |= message.hand_back
        freed = sum(self.held.pop(token, None) is not None for token in message.cancels)
        if node := self.simulation.state.connections.get((LINK, self.connection)):
            node.credit += freed  # As the claim that follows a cancel would.
            self.simulation.state.unranked[node] = None
        for assignment in message.assignments:
            self.held[assignment.attempt_token] = assignment.task_id
            self.received += 1
        if outbound.closing is not None:
            self.connection, self.closed_with = None, outbound.closing
