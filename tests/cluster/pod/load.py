"""Keeps tasks flowing until its input ends, then prints figures for each phase. Each line starts a phase.

Every task is read back from the store at the end, and compared with what was submitted.
"""

import asyncio
import itertools
import json
import sys
import time
from collections import Counter, defaultdict

from taskyard import AsyncClient, TaskSpec
from taskyard.errors import TaskyardError
from taskyard.v1.task_pb2 import TASK_STATUS_COMPLETED

_COMMANDS, _COMMAND_SECONDS, _PATIENCE = 6, 4, 300


class Load:
    def __init__(self, client):
        self.client, self.phase, self.numbers = client, None, itertools.count()
        self.figures = defaultdict(Counter)
        self.acknowledged = {}

    async def keep_submitting(self, executor):
        """One task at a time, so the longest wait for an echo is the longest outage."""
        while phase := self.phase:
            expected, began = f"{next(self.numbers)}\n", time.monotonic()
            prompt = expected if executor == "echo" else f"sleep {_COMMAND_SECONDS}; echo {expected}"
            try:
                task = await self.client.submit(TaskSpec(executor=executor, prompt=prompt))
                self.acknowledged[task.id] = phase, expected
                await self.client.wait(task.id, _PATIENCE)
            except (TaskyardError, TimeoutError) as error:
                print(f"{phase}: {error}", file=sys.stderr)
                self.figures[phase]["errors"] += 1
            if executor == "echo":
                figures = self.figures[self.phase or phase]
                figures["wait"] = max(figures["wait"], round(time.monotonic() - began, 2))
            await asyncio.sleep(0.05)

    async def follow_input(self):
        while self.phase:
            self.phase = await next_line()

    async def audit(self, before):
        stored = {task.id: task async for task in self.client.export() if task.id not in before}
        for id, (phase, expected) in self.acknowledged.items():
            task, figures = stored.pop(id, None), self.figures[phase]
            figures["tasks"] += 1
            if task is None or task.status != TASK_STATUS_COMPLETED or task.result.output != expected:
                figures["lost"] += 1
            else:
                figures["reruns"] += task.runs - 1
        return {"phases": self.figures, "duplicates": len(stored)}


async def next_line():
    return (await asyncio.to_thread(sys.stdin.readline)).strip()


async def main():
    async with AsyncClient() as client:
        before = {task.id async for task in client.export()}
        load = Load(client)
        load.phase = await next_line()
        print("started", flush=True)
        executors = ["echo", "echo", *["sh"] * _COMMANDS]
        await asyncio.gather(load.follow_input(), *map(load.keep_submitting, executors))
        print(json.dumps(await load.audit(before)))


if __name__ == "__main__":
    asyncio.run(main())
