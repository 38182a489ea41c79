"""Random commands and faults for a simulation, and the promises that must hold under them."""

import random
from collections import Counter
from contextlib import suppress

from taskyard._support.times import duration, timestamp
from taskyard.errors import TaskyardError
from taskyard.v1 import event_pb2 as events
from taskyard.v1 import fleet_service_pb2 as fleet
from taskyard.v1 import task_pb2 as tasks
from taskyard.v1 import task_service_pb2 as api
from taskyard.v1.node_service_pb2 import ExecutorOffer, Prefetch
from taskyard_scheduler.core.dispatch.blockers import Explainer
from taskyard_scheduler.core.model.phases import phase_of
from taskyard_scheduler.core.model.record import PENDING, PROCESSING
from taskyard_scheduler.core.tasks.retries import FAILURES
from taskyard_scheduler.core.tasks.versions import current
from taskyard_scheduler.store.tasks import read_rows, task_from
from tests.support.simulation import spec

PROJECTS = ("default", "capped")


class Storm:
    def __init__(self, simulation, seed):
        self.sim, self.random = simulation, random.Random(seed)
        self.submitted = {}  # Project by task id, once committed.
        self.dependencies = {}
        self.gated = set()
        self.sent = []
        self.ids = {}  # By sequence number.
        self.checked_events = 0
        self.completed, self.approved = set(), set()

    async def begin(self):
        await self.sim.restart()
        await self.sim.add_project("capped", weight=2, max_running=3)
        agent = ExecutorOffer(name="agent", account="shared", amend=api.AMEND_DELIVERY_LIVE)
        await self.sim.add_node("a", 2, ["echo", agent], capabilities=["gpu"])
        await self.sim.add_node("b", 3, ["echo", agent], capabilities=["gpu"])
        await self.sim.add_node("c", 1, ["echo"], projects=["capped"])
        await self.sim.call(fleet.UpdateAccountRequest(name="shared", max_running=3))

    def chance(self, share):
        return self.random.random() < share

    def random_spec(self, known, name):
        pick = self.random.choice
        options = {
            "executor": lambda: "agent",
            "fallback_executors": lambda: ["echo"],
            "needs": lambda: ["gpu"],
            "priority": lambda: pick([-1, 5]),
            "approval": lambda: True,
            "concurrency_key": lambda: pick("xy"),
            "node": lambda: pick(["a", "b-name"]),
            "max_attempts": lambda: pick([1, 2]),
            "budget": lambda: tasks.Budget(tokens=150),
            "idempotency_key": lambda: str(self.random.randrange(60)),
            "start_at": lambda: timestamp(self.sim.now + 20),
        }
        fields = {field: value() for field, value in options.items() if self.chance(0.2)}
        after = self.random.sample(known, min(len(known), pick([0, 0, 1, 2])))
        return spec(name=name, after=after, **fields)

    async def submit(self):
        project = self.random.choice(PROJECTS)
        known = [id for id, owner in self.submitted.items() if owner == project][-8:]
        specs = []
        for number in range(self.random.randint(1, 4)):
            specs.append(self.random_spec(known + [each.name for each in specs], f"n{number}"))
        self.random.shuffle(specs)
        ids = await self.sim.submit_many(specs, project)
        named = {each.name: id for each, id in zip(specs, ids, strict=True)}
        for each, id in zip(specs, ids, strict=True):
            self.submitted[id] = project
            self.dependencies[id] = [named.get(name, name) for name in each.after]
            if each.approval:
                self.gated.add(id)

    async def act(self):
        if not self.submitted:
            return
        id = self.random.choice(list(self.submitted)[-25:])
        where = {"id": id, "project": self.submitted[id]}
        recent = [each for each in list(self.submitted)[-25:] if self.chance(0.15)]
        many = {"ids": [id, *recent], "project": where["project"]}
        requests = [
            api.CancelTasksRequest(**many),
            api.ApproveTasksRequest(**many),
            api.RejectTasksRequest(**many),
            api.RetryTasksRequest(independent=True, **many),
            api.CancelTaskRequest(**where),
            api.ApproveTaskRequest(**where),
            api.ApproveTaskRequest(**where),
            api.RejectTaskRequest(**where),
            api.AmendTaskRequest(text="more", **where),
            api.AssignTaskRequest(node=self.random.choice(["", "a"]), **where),
            api.RetryTasksRequest(ids=[id], project=where["project"]),
            api.RetryTasksRequest(ids=[id], project=where["project"], budget=tasks.Budget()),
        ]
        await self.sim.call(self.random.choice(requests), may_approve=self.chance(0.7))

    async def work(self):
        node = self.random.choice(self.sim.nodes)
        if node.connection is None:
            return await node.connect(reconnected=True)
        if self.chance(0.1):
            return await node.send(prefetch=Prefetch(count=self.random.randrange(3), executors=["echo"]))
        if not node.held:
            return None
        token, id = self.random.choice(list(node.held.items()))
        usage = tasks.Usage(input_tokens=self.random.randrange(120))
        if self.chance(0.2):
            return await node.update(id, usage=usage, progress=tasks.Progress(step="busy"))
        outcome = {"amendments_seen": 99 * self.chance(0.8)}
        if self.chance(0.35):
            code = self.random.choice(list(FAILURES))
            outcome = {"failure": tasks.Failure(code=code, retry_after=duration(5)), "usage": usage}
        elif self.chance(0.05):
            outcome = {"callback_lease": duration(10)}
        elif self.chance(0.05):
            outcome = {"failure": tasks.Failure(code=tasks.FAILURE_CODE_HANDED_BACK), "unstarted": True}
        self.sent.append((node, id, token, outcome))
        return await node.report(id, token, **outcome)

    async def repeat_a_result(self):
        if self.sent:
            node, id, token, outcome = self.random.choice(self.sent[-10:])
            await node.report(id, token, **outcome)

    async def fault(self):
        node = self.random.choice(self.sim.nodes)
        match self.random.randrange(6):
            case 0:
                await node.disconnect()
            case 1:
                node.held.clear()
                await node.connect()
            case 2:
                await self.sim.pass_time(self.random.choice([13, 40, 100_000]), beating=False)
            case 3:
                await self.sim.commit()
                await self.sim.restart()
            case 4:
                mode = self.random.choice([fleet.NODE_MODE_ACTIVE, fleet.NODE_MODE_CORDONED])
                await self.sim.call(fleet.SetNodeModeRequest(node=node.offer.id, mode=mode))
            case 5:
                self.sim.now -= 5
                await self.sim.pass_time(0)

    async def step(self):
        moves = [
            self.submit,
            self.act,
            self.work,
            self.repeat_a_result,
            self.fault,
            lambda: self.sim.pass_time(3),
        ]
        with suppress(TaskyardError):
            await self.random.choices(moves, [3, 4, 12, 1, 1, 2])[0]()

    def check_memory(self):
        state = self.sim.state
        running = [task for task in state.tasks.values() if task.status == PROCESSING]
        for node in state.nodes.values():
            assert len(node.running) <= node.slots + 2
            assert all(task.executor == "echo" for task in list(node.running.values())[node.slots :])
            for task in node.running.values():
                wanted = task.scheduling.requirement
                assert wanted.needs <= node.abilities.capabilities
                assert node.abilities.serves(task.project.name)
                assert wanted.node in ("", node.id, node.name)
        assert sum(task.project.name == "capped" for task in running) <= 3
        assert sum(task.executor == "agent" and task.account is not None for task in running) <= 3
        keys = Counter((task.project.name, task.scheduling.concurrency_key) for task in running)
        assert all(count == 1 for (_, key), count in keys.items() if key)
        explainer = Explainer(state)
        for task in state.tasks.values():
            assert task.attempts <= task.scheduling.max_attempts
            if task.status == PENDING:
                self.check_waits_for_a_reason(task, next(explainer.blockers(task)))

    def check_waits_for_a_reason(self, task, blocker):
        """No task waits for a slot while a node that could run it has one."""
        if blocker.kind == tasks.BLOCKER_KIND_SLOTS:
            pools = next(
                pools for _, pools in task.lane.route.tiers if any(not each.closed for each in pools.values())
            )
            named = task.scheduling.requirement.node
            free = [
                node.id
                for pool, account in pools.items()
                for node in pool.nodes.values()
                if node.rank and not account.at_cap and named in ("", node.id, node.name)
            ]
            assert not free or named, (task.id, free)

    async def check_phases(self):
        """Memory and the store agree on each phase, and the queue holds the queued tasks and no others."""
        state = self.sim.state
        for row in await read_rows(self.sim.store, list(state.tasks)):
            task = state.tasks[row.seq]
            phase = phase_of(state, task)
            assert task_from(row, state.now).phase == phase
            # A task stays in the queue if the clock goes back past its start time.
            if task.wake_at <= state.now or task.lane is None:
                assert (task.lane is not None) == (phase == tasks.TASK_PHASE_QUEUED)

    async def check_history(self):
        for sequence, seq, _, type, *_ in self.sim.events[self.checked_events :]:
            self.checked_events += 1
            assert sequence == self.checked_events
            id = self.ids.get(seq) or await self.id_of(seq)
            assert id not in self.completed, "nothing follows a completion"
            if type == events.EVENT_TYPE_PICKED_UP:
                assert self.completed.issuperset(self.dependencies.get(id, ()))
                assert id in self.approved or id not in self.gated
            elif type == events.EVENT_TYPE_APPROVED:
                self.approved.add(id)
            elif type == events.EVENT_TYPE_COMPLETED:
                self.completed.add(id)
        for node in self.sim.nodes:
            assert not set(node.accepted) & set(node.refused), "a repeated result got another answer"

    async def id_of(self, seq):
        self.ids[seq] = (await read_rows(self.sim.store, [seq]))[0].id
        return self.ids[seq]

    async def calm_down(self):
        """Stop all faults, approve everything, and let the nodes work."""
        sim = self.sim
        sim.autocommit = True
        for _ in range(300):
            for node in sim.nodes:
                if node.connection is None:
                    await node.connect(reconnected=True)
                    await sim.call(fleet.SetNodeModeRequest(node=node.offer.id, mode=fleet.NODE_MODE_ACTIVE))
                while node.held:
                    await node.finish(amendments_seen=999)
            for task in [task for task in sim.state.tasks.values() if task.held]:
                await sim.call(
                    api.ApproveTaskRequest(id=task.id, project=task.project.name, version=current(task))
                )
            if not sim.state.tasks:
                return
            await sim.pass_time(1000)
