"""Events read back as they were made, however they share rows."""

import random

import pytest
from sqlalchemy import func, select

from taskyard.v1.task_pb2 import FAILURE_CODE_HANDED_BACK, Progress
from taskyard_scheduler.store import events as log
from taskyard_scheduler.store.schema import events, tasks
from tests.support.simulation import spec

pytestmark = pytest.mark.both_stores


async def make_history(sim, chance):
    await sim.add_project("other")
    nodes = [await sim.add_node("a", slots=150), await sim.add_node("b", slots=3)]
    for _ in range(8):
        sim.autocommit = False
        await sim.submit_many([spec()] * chance.choice((1, 2, 200)), chance.choice(("default", "other")))
        for node in nodes:
            for id in node.tasks if chance.random() < 0.5 else node.tasks[::-2]:
                if (luck := chance.random()) < 0.02:
                    await node.fail(FAILURE_CODE_HANDED_BACK, id)
                elif luck < 0.04:
                    await node.update(id, progress=Progress(step="working"))
                else:
                    await node.finish(id)
        await sim.pass_time(1)
    ids = dict(await sim.store.rows(select(tasks.c.seq, tasks.c.id)))
    return [(row[0], ids[row[1]], *row[2:5], *row[6:8]) for row in sim.events], ids


def facts(found):
    return [(e.sequence, e.task_id, e.project, e.type, e.status, e.run, e.node_id) for e in found]


@pytest.mark.parametrize("seed", range(3))
async def test_any_pages_of_a_project_or_a_task_join_up_without_gaps(sim, seed, monkeypatch):
    chance = random.Random(seed)
    made, ids = await make_history(sim, chance)
    assert await sim.store.value(select(func.count()).select_from(events)) < len(made) / 2

    monkeypatch.setattr(log, "_WINDOW", chance.choice((30, 100)))
    for project in ("default", "other"):
        read, cursor, more = [], 0, True
        while more:
            size = chance.choice((1, 7, 128, 1000))
            page, cursor, more = await log.project_events(sim.store, project, cursor, size)
            assert len(page) <= size
            read += facts(page)
        assert read == [each for each in made if each[2] == project]

    for seq in chance.sample(sorted(ids), 30):
        read = []
        while page := await log.task_events(
            sim.store, seq, read[-1][0] if read else 0, chance.choice((1, 9))
        ):
            read += facts(page)
        assert read == [each for each in made if each[1] == ids[seq]]
