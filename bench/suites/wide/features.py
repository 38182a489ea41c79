"""What is timed, and how each outcome is checked."""

import asyncio
import hashlib
import random
from collections.abc import Callable, Collection
from functools import partial
from typing import NamedTuple

import yaml

from bench.inputs import LINE, graph, source_code
from bench.suites.wide.interfaces import INTERFACES
from bench.suites.wide.interfaces.base import each
from bench.suites.wide.jobs import ANSWER, CAPABILITIES
from taskyard import Schedule
from taskyard.v1.access_service_pb2 import ListMembersRequest
from tests.support.repos import git, make_repo
from tests.support.waiting import eventually

PROMPT = f"Fix the failing test. The log says: {LINE}. Keep the change small, and explain it in the commit."
EVENTS_OF_A_TASK = 3
CALLERS = ("gRPC", "SDK", "REST")


class Feature(NamedTuple):
    run: Callable
    usual: int
    unit: str
    # Without it `run` is given the size, and with it what this returns.
    prepare: Callable | None = None
    interfaces: Collection[str] = INTERFACES
    # What it leaves behind would slow later trials, so each has fresh processes.
    alone: bool = False


def echoes(count, **fields):
    return [{"executor": "echo", "prompt": f"Task {n}. {PROMPT}", **fields} for n in range(count)]


def prompts(specs):
    return [spec["prompt"] for spec in specs]


async def settled(sdk, **expected):
    while (counts := (await sdk.client.status()).tasks).pending or counts.processing:
        await asyncio.sleep(0.01)
    assert {name: getattr(counts, name) for name in expected} == expected, counts


async def complete(trial, specs):
    """Gives the last task's output."""
    with trial.timed() as via:
        (output,) = await via.wait((await via.submit(specs))[-1:])
        await settled(trial.sdk, completed=len(specs))
    return output


async def batch(trial, size):
    specs = echoes(size)
    assert await complete(trial, specs) == specs[-1]["prompt"]


async def batch_file(write, trial, size):
    specs = echoes(size, approval=True, priority=3, timeout="20m", labels="team=web")
    text = write(specs)
    with trial.timed() as via:
        await via.submit_file(text)
    assert await trial.sdk.export() == prompts(specs)


def as_csv(specs):
    rows = [specs[0], *(spec.values() for spec in specs)]
    return "".join(";".join(map(str, row)) + "\n" for row in rows)


def linked(shape, size):
    return [{"executor": "depth", "prompt": PROMPT, **links} for links in graph(shape, size)]


async def dependencies(shape, trial, size):
    specs, depths = linked(shape, size), {}
    for spec in specs:
        depths[spec["name"]] = 1 + max(map(depths.get, spec["after"]), default=0)
    assert await complete(trial, specs) == f"{len(spec['after'])} {depths[spec['name']]}"


async def capability_sets(trial, size):
    specs = echoes(size)
    for n, spec in enumerate(specs):
        spec["needs"] = [name for bit, name in enumerate(CAPABILITIES) if n >> bit & 1]
    assert await complete(trial, specs) == specs[-1]["prompt"]


async def projects(trial, size):
    specs = echoes(10)

    async def work_in(project):
        async with type(trial.via)(trial.stage.yard, project) as via:
            await via.create_project()
            return await via.wait((await via.submit(specs))[-1:])

    names = [f"{trial.sdk.project}-{n}" for n in range(size)]
    with trial.timed():
        assert await each(work_in, names) == size * [prompts(specs[-1:])]


async def large_prompts(trial, size):
    # A prompt that names a secret would come back redacted over HTTP.
    text = source_code(1000 * size).translate(str.maketrans(":=", ";~"))
    specs = [{"executor": "depth", "prompt": text}] * 10
    with trial.timed() as via:
        await via.wait(await via.submit(specs))
        assert await via.export() == prompts(specs)


async def large_payloads(trial, size):
    payload = {"rows": [{"path": f"src/{n}.py", "line": n, "fixed": False} for n in range(size)]}
    with trial.timed() as via:
        await via.wait(await via.submit([{"executor": "depth", "payload": payload}] * 5))
    async for task in trial.sdk.client.export():
        assert task.spec.payload["rows"][size - 1]["line"] == size - 1


async def history(sdk, size):
    specs = echoes(size, labels={"team": "web"})
    ids = await sdk.submit(specs)
    await settled(sdk, completed=size)
    return dict(zip(ids, prompts(specs), strict=True))


async def listing(search, trial, tasks):
    with trial.timed() as via:
        found = await via.list({"search": search} if search else {})
    assert [id[:8] for id in found] == [id[:8] for id in reversed(tasks) if search in tasks[id]]


async def export(method, trial, tasks):
    with trial.timed() as via:
        assert await getattr(via, method)() == list(tasks.values())


async def events(trial, tasks):
    with trial.timed() as via:
        assert await via.events() == EVENTS_OF_A_TASK * len(tasks)


async def feed(trial, size):
    with trial.timed() as via:
        found, _ = await asyncio.gather(via.feed(EVENTS_OF_A_TASK * size), trial.sdk.submit(echoes(size)))
    assert found == sorted(set(found))


async def feeds(trial, size):
    """A chain, so that the events come in many commits."""
    specs = linked("chain", 50)
    with trial.timed() as via:
        following = [via.feed(EVENTS_OF_A_TASK * len(specs)) for _ in range(size)]
        *found, _ = await asyncio.gather(*following, trial.sdk.submit(specs))
    assert found == size * [sorted(set(found[0]))]


async def waits(trial, tasks):
    with trial.timed() as via:
        assert await via.wait(list(tasks)) == list(tasks.values())


async def watches(trial, tasks):
    with trial.timed() as via:
        assert set(await each(via.watch, tasks)) == {EVENTS_OF_A_TASK}


async def act_on_held(verb, outcome, trial, size):
    ids = await trial.sdk.submit(echoes(size, approval=True))
    with trial.timed() as via:
        await via.act_on(verb, ids)
    await settled(trial.sdk, **{outcome: size})


async def cancel_labelled(trial, size):
    await trial.sdk.submit(echoes(size, approval=True, labels={"team": "web"}))
    with trial.timed() as via:
        await via.cancel_labelled("team", "web")
    await settled(trial.sdk, cancelled=size)


async def retry(trial, size):
    ids = await trial.sdk.submit(echoes(size, executor="fail_once", max_attempts=1))
    await settled(trial.sdk, failed=size)
    with trial.timed() as via:
        await via.act_on("retry", ids)
    await settled(trial.sdk, completed=size)


async def dead_letters(trial, size):
    await trial.sdk.submit(echoes(size, executor="fail_once", max_attempts=1))
    await settled(trial.sdk, failed=size)
    with trial.timed() as via:
        await via.requeue_dead_letters()
        await settled(trial.sdk, completed=size)


async def revive(trial, size):
    """A failure runs down a chain, and a retry of its start brings all back."""
    first, *rest = linked("chain", size)
    first |= {"executor": "fail_once", "max_attempts": 1}
    rest[0] |= {"approval": True}
    await trial.sdk.submit([first, *rest])
    await settled(trial.sdk, failed=size)
    with trial.timed() as via:
        await via.requeue_dead_letters()
    assert (await trial.sdk.client.status()).tasks.failed == 0


async def logs(trial, size):
    with trial.timed() as via:
        (id,) = await trial.sdk.submit([{"executor": "talk", "prompt": str(size)}])
        assert (await via.logs(id)).count(f"{LINE}\n") == size


async def upload(count, size, trial):
    paths = [trial.folder / str(n) for n in range(count)]
    for path in paths:
        path.write_bytes(random.randbytes(size))
    with trial.timed() as via:
        digests = await each(via.upload, paths)
    assert digests == [hashlib.sha256(path.read_bytes()).hexdigest() for path in paths]


async def leave_files(count, size, sdk):
    script = f'cd "$TASKYARD_ARTIFACTS"; head -c {count * size} /dev/urandom | split -a 3 -b {size}'
    (id,) = await sdk.submit([{"executor": "shell", "prompt": script}])
    await sdk.wait([id])
    digests = {artifact.name: artifact.sha256 async for artifact in sdk.client.artifacts(id)}
    assert len(digests) == count + 1  # With the index.
    return id, digests


async def node_uploads(trial, size):
    with trial.timed() as via:
        await leave_files(size, 2000, via)


async def download(trial, left):
    id, digests = left
    with trial.timed() as via:
        await via.download(id, trial.folder)
    assert {
        path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in trial.folder.iterdir()
    } == digests


async def run_pipeline(shape, via, size):
    id = await via.start_pipeline({"executor": "agent", "reviewer": "agent", "goal": f"A {shape} of {size}"})
    assert await via.wait([id]) == [str(size)]
    return id, size


async def pipeline(shape, trial, size):
    with trial.timed() as via:
        await run_pipeline(shape, via, size)


async def conversation(trial, finished):
    id, size = finished
    with trial.timed() as via:
        assert await via.conversation(id) == 2 * size + 2  # Work and reviews, the plan and the merge.


async def timetable(sdk, size):
    (spec,) = echoes(1)
    made = (Schedule(name=f"n{n}", cron="0 3 29 2 *", spec=spec) for n in range(size))
    return len(await each(sdk.client.create_schedule, made))


async def schedules(trial, size):
    with trial.timed() as via:
        assert await via.schedules() == size


async def needing_a_person(sdk, specs):
    async def all_wait():
        return await sdk.inbox() == len(specs)

    ids = await sdk.submit(specs)
    await eventually(all_wait)
    return ids


async def answers(trial, size):
    ids = await needing_a_person(trial.sdk, echoes(size, executor="asker"))
    with trial.timed() as via:
        await each(lambda id: via.answer(id, ANSWER), ids)
        await settled(trial.sdk, completed=size)


async def picks(trial, size):
    with trial.timed() as via:
        await each(via.pick, await needing_a_person(trial.sdk, echoes(size, best_of=4)))
    await settled(trial.sdk, completed=5 * size)


async def comments(trial, size):
    """A review's comments are an amendment, which makes a follow-up."""
    ids = await history(trial.sdk, size)
    with trial.timed() as via:
        await each(lambda id: via.amend(id, 20 * f"{LINE}\n"), ids)
        await settled(trial.sdk, completed=2 * size)


async def attachments(trial, size):
    paths = [trial.folder / f"{n}.bin" for n in range(10)]
    for path in paths:
        path.write_bytes(random.randbytes(size * MB))
    spec = {"executor": "shell", "prompt": 'cat "$TASKYARD_ATTACHMENTS"/* | wc -c'}
    with trial.timed() as via:
        (output,) = await via.wait([await via.submit_with(spec, paths)])
    assert int(output) == 10 * size * MB


async def held(sdk, size):
    return len(await sdk.submit(echoes(size, approval=True)))


async def inbox(trial, size):
    with trial.timed() as via:
        assert await via.inbox() == size


async def overview(trial, tasks):
    with trial.timed() as via:
        assert await via.overview() == len(tasks)


async def secrets(trial, size):
    with trial.timed() as via:
        await each(lambda n: via.set_secret(f"TOKEN_{n}", 10 * LINE, "https://example.com/*"), range(size))
    assert len([one async for one in trial.sdk.client.secrets()]) == size


async def members(trial, size):
    with trial.timed() as via:
        await each(via.set_member, [f"person-{n}" for n in range(size)])
    assert len([one async for one in trial.sdk.client.pages(ListMembersRequest(), "members")]) == size


async def change(sdk, size):
    """Of so many files, with 100 lines in each."""
    repo = make_repo(sdk.yard.folder / sdk.project)
    script = f"seq -f '%g {LINE}' {100 * size} | split -a 4 -l 100"
    (id,) = await sdk.submit([{"executor": "shell", "prompt": script, "repo": str(repo)}])
    return await sdk.client.wait(id), size


async def diff(trial, changed):
    task, size = changed
    with trial.timed() as via:
        await via.diff(task.id, patch := trial.folder / "patch")
    assert patch.read_text().count(LINE) == 100 * size


async def merge(trial, changed):
    task, _ = changed
    with trial.timed() as via:
        await via.merge(task.id, task.result.commit_sha, branch := f"landed-{random.getrandbits(32)}")
    assert git(task.spec.repo, "rev-parse", branch) == task.result.commit_sha


MB = 1_000_000
# The CLI is left out where it would take a process for each item, or has no such command.
FEATURES = {
    "batch": Feature(batch, 1000, "tasks"),
    "yaml-file": Feature(partial(batch_file, yaml.safe_dump), 1000, "tasks", interfaces=["CLI"]),
    "csv-file": Feature(partial(batch_file, as_csv), 1000, "tasks", interfaces=["CLI"]),
    "chain": Feature(partial(dependencies, "chain"), 100, "tasks"),
    "fan-in": Feature(partial(dependencies, "fan-in"), 500, "tasks"),
    "fan-out": Feature(partial(dependencies, "fan-out"), 500, "tasks"),
    "layers": Feature(partial(dependencies, "layers"), 100, "tasks, ten to a layer"),
    "capabilities": Feature(capability_sets, 500, "sets"),
    "projects": Feature(projects, 30, "projects", interfaces=CALLERS, alone=True),
    "prompts": Feature(large_prompts, 100, "kB in each of ten"),
    "payloads": Feature(large_payloads, 1000, "rows in each of five"),
    "list": Feature(partial(listing, ""), 1000, "tasks", history),
    "search": Feature(partial(listing, "77. Fix"), 1000, "tasks", history),
    "export": Feature(partial(export, "export"), 1000, "tasks", history),
    "export-csv": Feature(partial(export, "export_csv"), 1000, "tasks", history, ["REST", "CLI"]),
    "events": Feature(events, 1000, "tasks", history),
    "event-feed": Feature(feed, 1000, "tasks", interfaces=CALLERS),
    "event-feeds": Feature(feeds, 10, "watchers", interfaces=CALLERS),
    "waits": Feature(waits, 50, "tasks", history),
    "watches": Feature(watches, 30, "tasks", history, CALLERS),
    "cancel": Feature(partial(act_on_held, "cancel", "cancelled"), 1000, "tasks"),
    "cancel-label": Feature(cancel_labelled, 1000, "tasks"),
    "approve": Feature(partial(act_on_held, "approve", "completed"), 1000, "tasks"),
    "reject": Feature(partial(act_on_held, "reject", "cancelled"), 1000, "tasks"),
    "retry": Feature(retry, 1000, "tasks"),
    "dead-letters": Feature(dead_letters, 200, "tasks"),
    "revive": Feature(revive, 1000, "tasks"),
    "logs": Feature(logs, 10_000, "lines"),
    "upload-large": Feature(lambda trial, size: upload(1, size * MB, trial), 10, "MB", interfaces=CALLERS),
    "upload-many": Feature(lambda trial, size: upload(size, 2000, trial), 50, "files", interfaces=CALLERS),
    "node-uploads": Feature(node_uploads, 100, "files", interfaces=["SDK"]),
    "download-large": Feature(download, 10, "MB", lambda sdk, size: leave_files(1, size * MB, sdk)),
    "download-many": Feature(download, 100, "files", lambda sdk, size: leave_files(size, 2000, sdk)),
    "pipeline-chain": Feature(partial(pipeline, "chain"), 20, "subtasks"),
    "pipeline-fan-in": Feature(partial(pipeline, "fan-in"), 20, "subtasks"),
    "conversation": Feature(conversation, 20, "subtasks", partial(run_pipeline, "fan-out")),
    "schedules": Feature(schedules, 100, "schedules", timetable),
    "answers": Feature(answers, 20, "tasks", interfaces=CALLERS),
    "picks": Feature(picks, 50, "tasks, best of four", interfaces=CALLERS),
    "comments": Feature(comments, 50, "tasks", interfaces=CALLERS),
    "attachments": Feature(attachments, 2, "MB in each of ten"),
    "inbox": Feature(inbox, 1000, "tasks", held),
    "overview": Feature(overview, 1000, "tasks", history, CALLERS),
    "secrets": Feature(secrets, 10, "secrets", interfaces=CALLERS),
    "members": Feature(members, 100, "members", interfaces=CALLERS, alone=True),
    "diff": Feature(diff, 200, "files", change),
    "merge": Feature(merge, 200, "files", change),
}
