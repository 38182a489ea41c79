"""Users who have an agent change a repository, answer it, and land its work. They note what they are told."""

import asyncio
import re
import secrets
import subprocess
import tempfile
from collections import Counter

from google.protobuf import text_format

from taskyard import TaskSpec
from taskyard.errors import Code, TaskyardError
from taskyard.v1 import task_pb2 as tasks
from taskyard.v1.pipeline_service_pb2 import CreatePipelineRequest, PipelineSpec
from tests.chaos import branch, history
from tests.chaos.load import Load, outcome
from tests.chaos.repository_cluster import GRACE_SECONDS
from tests.support.repos import ENVIRONMENT, commit, git

# A user retries a task that has met too many faults.
_UNLUCKY = (tasks.FAILURE_CODE_NODE_LOST, tasks.FAILURE_CODE_NODE_FAULT, tasks.FAILURE_CODE_DEPENDENCY_FAILED)
_CLASHES = (tasks.FAILURE_CODE_VERIFY_FAILED, tasks.FAILURE_CODE_MERGE_CONFLICT)


class Failed(Exception):
    pass


class RepositoryLoad(Load):
    """`rate` is the number of users, each of whom does one thing at a time."""

    stride = 1

    def __init__(self, cluster, clients, seed, rate):
        super().__init__(cluster, clients, seed, rate)
        self.branches, self._failures = cluster.branches, []
        # By the name of each change, lines that its file must have: answers, and work that was saved.
        self._lines = {}
        self._stories = self._shuffled(self._single, self._rivals, self._chain, self._pipeline, self._by_hand)

    def _shuffled(self, *stories):
        while True:
            yield from self._chance.sample(stories, len(stories))

    async def submit(self):
        await asyncio.gather(*(self._user(self.clients[n % len(self.clients)]) for n in range(self.rate)))

    async def _user(self, client):
        while not self.stopping:
            story, repo = next(self._stories), self._chance.choice(list(self.branches))
            try:
                await story(client, repo, f"c{next(self._names)}")
            except (Failed, TaskyardError) as error:
                self._failures.append(f"{story.__name__}: {error!r}")

    async def _single(self, client, repo, name):
        task = await self._change(client, repo, name, self._chance.choice(["asks", "errs", "asks errs"]))
        await self._land(client, repo, await self._finish(client, task), name)

    async def _chain(self, client, repo, name):
        """The second brings the first along, so the first's own delivery has nothing to do."""
        first = await self._change(client, repo, f"{name}a", "asks")
        second = await self._change(client, repo, f"{name}b", after=[first.id])
        self.history.after[second.id] = first.id
        first, second = await self._finish(client, first), await self._finish(client, second)
        await self._land(client, repo, second, f"{name}a", f"{name}b")
        await self._land(client, repo, first)

    async def _rivals(self, client, repo, name):
        """Two changes that conflict, or that pass alone and fail together."""
        habit, resolve = self._chance.choice(["claims", "lists"]), self._chance.random() < 0.6
        names = [f"{name}a", f"{name}b"]
        begun = [await self._change(client, repo, each, habit) for each in names]
        done = [await self._finish(client, each) for each in begun]
        # Another user's line in the list may be in the way of both.
        options = {"resolve": resolve, "may_clash": not resolve or habit == "lists"}
        landings = (self._land(client, repo, *each, **options) for each in zip(done, names, strict=True))
        if not any(await asyncio.gather(*landings)) and habit == "claims":
            raise Failed(f"neither of {names} landed")

    async def _pipeline(self, client, repo, name):
        goal = f"Goal {name} {self._seconds()}"
        spec = PipelineSpec(goal=goal, executor="agent", repo=repo, into="main", idempotency_key=name)
        spec.labels["name"] = name
        try:
            task = (await _insist(client.call, CreatePipelineRequest(spec=spec))).task
        except TaskyardError as error:
            if error.code is not Code.ALREADY_EXISTS:
                raise
            task = await client.get(error.metadata["task_id"])
        self._note(task)
        self._landed(repo, await self._finish(client, task), *(name + part for part in "abc"))
        self.tally["pipelines"] += 1

    async def _by_hand(self, client, repo, name):
        """Someone pushes past the queue, and changes what the environment is made from."""

        def push():
            with tempfile.TemporaryDirectory() as folder:
                git(folder, "clone", "--quiet", "--shared", "--template=", self.branches[repo].path, ".")
                commit(folder, {"version": f"{name}\n", f"changes/{name}": "by hand\n"})
                return subprocess.run(["git", "push"], cwd=folder, env=ENVIRONMENT, capture_output=True)

        if not (await asyncio.to_thread(push)).returncode:
            self.branches[repo].landed[name] = ["by hand"]
            self.tally["pushes by hand"] += 1

    def _seconds(self):
        return self._chance.choice([0, 0, 1, 3])

    async def _change(self, client, repo, name, habits="", **fields):
        prompt = f"Change {name} {self._seconds()} {habits}"
        spec = TaskSpec(executor="agent", repo=repo, prompt=prompt, labels={"name": name}, **fields)
        self._note(task := await client.submit(spec))
        return task

    async def _land(self, client, repo, task, *names, resolve=False, may_clash=False):
        """A merge whose answer was lost is asked for again, so one change may have two deliveries."""
        self._note(delivery := await _insist(client.merge, task.id, "main", resolve=resolve))
        delivery = await self._finish(client, delivery, *_CLASHES * may_clash)
        if landed := delivery.status == tasks.TASK_STATUS_COMPLETED:
            self._landed(repo, delivery, *names)
        self.tally["deliveries landed" if landed else "deliveries refused"] += 1
        return landed

    def _landed(self, repo, task, *names):
        self.branches[repo].reported.add(task.result.commit_sha)
        self.branches[repo].landed.update({name: [] for name in names})

    async def _finish(self, client, task, *expected):
        while True:
            task = await client.wait(task.id, until_question=True)
            if task.status == tasks.TASK_STATUS_COMPLETED or (
                task.HasField("finished_at") and task.failure.code in expected
            ):
                self.history.awaited[task.id] = outcome(task)
                return task
            if task.HasField("question"):
                await self._answer(client, task)
            elif task.failure.code in _UNLUCKY:
                self.tally["retries by hand"] += 1
                try:
                    await client.retry(task.id)
                except TaskyardError as error:
                    if error.code is not Code.UNAVAILABLE:  # Otherwise the next look shows whether it took.
                        raise
            else:
                raise Failed(f"{task.id} is {outcome(task)}: {task.failure.message}")

    async def _answer(self, client, task):
        """At once, or after the agent has been stopped. A second answer replaces no first."""
        name = task.question.text.split()[-1]
        lines = self._lines.setdefault(name, [])
        if saved := re.search(r"run (\d+) by .*an answer", task.checkpoint.note):
            lines.append(f"begun in run {saved[1]}")
        await asyncio.sleep(self._chance.choice([0, 2 * GRACE_SECONDS]))
        lines.append(answer := f"answer-{name}-{secrets.token_hex(4)}")
        await _insist(client.answer, task.id, answer, task.question.id)
        self.tally["questions answered"] += 1

    async def read_the_end(self, patience):
        """The database goes with its disk, so what explains a breach is kept beside the logs."""
        await super().read_the_end(patience)
        client = self.clients[0]
        with (self.cluster.folder / "events.log").open("w") as file:
            async for event in client.events():
                print(text_format.MessageToString(event, as_one_line=True), file=file)
        for id in {event.task_id for event in history.blamed(self.history)}:
            with (self.cluster.folder / f"task-{id}.log").open("w") as file:
                async for entry in client.logs(id):
                    print(text_format.MessageToString(entry, as_one_line=True), file=file)

    def verdict(self):
        # Oldest first, so work that a reviewer sent back gives way to its next round.
        done = (each.output for each in self.history.final.values() if each.state == "completed")
        results = {output.partition(" ")[0]: output for output in done}
        for each in self.branches.values():
            for name, lines in each.landed.items():
                each.landed[name] = lines or [*self._lines.get(name, []), results.get(name, "a result")]
            self.tally["changes on the branches"] += len(each.landed)
            self.tally["tips checked"] += len(each.tips())
            # The list only keeps git from failing for want of a match.
            begun = git(each.path, "grep", "-E", "^(begun|first)", "main", "--", "changes", "list")
            runs = Counter(line.split(":")[1] for line in set(begun.splitlines()))
            self.tally["changes continued from a checkpoint"] += sum(count > 1 for count in runs.values())
        return (
            history.check(self.history, history.ON_REPOSITORIES)
            | branch.check(self.branches.values())
            | {"sound work that failed": self._failures}
        )


async def _insist(call, *arguments, **options):
    while True:
        try:
            return await call(*arguments, **options)
        except TaskyardError as error:
            if error.code is not Code.UNAVAILABLE:
                raise
            await asyncio.sleep(0.2)
