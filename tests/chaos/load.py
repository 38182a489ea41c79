"""Clients that submit, approve, wait, watch and follow logs, and write down what they are told."""

import asyncio
import itertools
import random
import time
from collections import Counter, defaultdict
from contextlib import suppress

from taskyard import TaskSpec
from taskyard.errors import Code, TaskyardError
from taskyard.v1.log_pb2 import LOG_KIND_STDOUT
from taskyard.v1.task_pb2 import TASK_STATUS_COMPLETED, FailureCode
from tests.chaos.history import ON_EMPTY_TASKS, History, Outcome, Seen, check

LOG_LINES = 20
BATCH = 20


class Load:
    """`rate` is in tasks a second."""

    # So many events show that the system is at work.
    stride = 50

    def __init__(self, cluster, clients, seed, rate):
        self.cluster, self.clients, self.rate, self.tally = cluster, clients, rate, Counter()
        self.history = History(watches=[[] for _ in clients])
        self.stopping = False
        self._chance, self._names = random.Random(seed), itertools.count()

    def progress(self):
        return max(map(len, self.history.watches))

    async def watch(self):
        async def record(client, seen):
            async for event in client.watch_events(after_sequence=0):
                seen.append(_seen(event))

        await asyncio.gather(*map(record, self.clients, self.history.watches))

    async def submit(self):
        """Until told to stop."""
        lanes = (self._batches, self._batches, self._singles, self._chains, self._approvals, self._logs)
        await asyncio.gather(*(self._repeat(lane, client) for client in self.clients for lane in lanes))

    async def _repeat(self, lane, client):
        while not self.stopping:
            await lane(client)

    def _spec(self, seconds=None, lines=0, **fields):
        if seconds is None:
            seconds = self._chance.choices([0, 0.05, 3], [90, 9, 1])[0]
        return TaskSpec(executor="job", prompt=f"t{next(self._names)} {seconds} {lines}", **fields)

    def _note(self, *tasks):
        self.history.acknowledged.update((task.id, _name(task)) for task in tasks)
        return tasks[0].id

    async def _batches(self, client):
        began = time.monotonic()
        self._note(*await client.submit_many([self._spec() for _ in range(BATCH)]))
        await asyncio.sleep(began + BATCH * 2 * len(self.clients) / self.rate - time.monotonic())

    async def _singles(self, client):
        await self._await(client, self._note(await client.submit(self._spec(0.1))))

    async def _chains(self, client):
        first = self._note(await client.submit(self._spec(0.3)))
        second = self._note(await client.submit(self._spec(0, after=[first])))
        self.history.after[second] = first
        await self._await(client, second)

    async def _approvals(self, client):
        """An approval that was acknowledged and then forgotten would leave its task stuck."""
        id = self._note(await client.submit(self._spec(0.2, approval=True)))
        in_doubt = False
        while True:
            try:
                await client.approve(id)
                break
            except TaskyardError as error:
                if in_doubt and error.code is Code.FAILED_PRECONDITION:
                    break
                if error.code is not Code.UNAVAILABLE:
                    raise
                in_doubt = True
        await self._await(client, id)

    async def _logs(self, client):
        id, runs = self._note(await client.submit(self._spec(1, LOG_LINES))), defaultdict(list)
        async for entry in client.logs(id, follow=True):
            if entry.kind == LOG_KIND_STDOUT:
                runs[entry.position.run] += map(int, entry.text.split())
        self.history.logs[id] = (runs, LOG_LINES)

    async def _await(self, client, id):
        self.history.awaited[id] = outcome(await client.wait(id))

    async def drain(self, patience):
        """Wait for as long as tasks keep finishing."""
        with suppress(TimeoutError):
            async with asyncio.timeout(patience) as limit:
                least = float("inf")
                while left := _unfinished(await self.clients[0].status()):
                    if left < least:
                        least = left
                        limit.reschedule(asyncio.get_running_loop().time() + patience)
                    await asyncio.sleep(0.1)

    async def read_the_end(self, patience):
        history, client = self.history, self.clients[0]
        history.final = {task.id: outcome(task) async for task in client.export()}
        history.events = [_seen(event) async for event in client.events()]
        with suppress(TimeoutError):
            async with asyncio.timeout(patience):
                while any(
                    not seen or seen[-1].sequence < history.events[-1].sequence for seen in history.watches
                ):
                    await asyncio.sleep(0.05)

    def verdict(self):
        self.history.executions = set(self.cluster.journal.read_text().splitlines())
        self.tally["executions"] = len(self.history.executions)
        return check(self.history, ON_EMPTY_TASKS)


def _unfinished(status):
    return status.tasks.pending + status.tasks.processing


def _seen(event):
    failure = f"{FailureCode.Name(event.failure.code)}: {event.failure.message}" if event.failure.code else ""
    return Seen(event.sequence, event.task_id, event.type, event.run, failure)


def _name(task):
    """Steps and deliveries, which the scheduler makes, go by their ids."""
    if task.spec.executor == "job":
        return task.spec.prompt.split()[0]
    is_made = task.spec.HasField("step") or task.spec.HasField("rebase")
    return task.id if is_made else task.spec.labels["name"]


def outcome(task):
    state = "completed" if task.status == TASK_STATUS_COMPLETED else FailureCode.Name(task.failure.code)
    if not task.HasField("finished_at"):
        state = "unfinished"
    return Outcome(_name(task), state, task.runs, task.result.output)
