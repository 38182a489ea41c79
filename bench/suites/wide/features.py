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
from bench.suites.wide.jobs import CAPABILITIES
from taskyard import Schedule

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
    id = await via.start_pipeline({"executor": "agent", "goal": f"A {shape} of {size}"})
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
}
