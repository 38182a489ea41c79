"""Retention spares attachments and candidates for as long as their tasks may need them."""

import time

from taskyard_common.candidates import BEST_OF_LABEL
from taskyard_scheduler.core.tasks import lifecycle
from taskyard_scheduler.store import schema
from tests.scheduler.retention.test_retention import past, pytestmark  # noqa: F401


def attached(id):
    return [{"name": "shot.png", "artifact_id": id}]


async def test_an_attachment_lasts_as_long_as_the_last_task_that_has_it(past):  # noqa: F811
    for id in ("old", "waiting", "recent"):
        await past.upload(id)
    await past.add("a", attachments=attached("old"))
    await past.add("b", finished=False, attachments=attached("waiting"))
    past.state.now = time.time()
    await past.add("c", attachments=attached("recent"))
    await past.sweep(artifacts=500)
    assert await past.left(schema.artifacts.c.id) == {"waiting", "recent", "b", "c"}


async def test_candidates_last_as_long_as_their_task(past):  # noqa: F811
    waiting, decided, old = [await past.add(name, finished=False) for name in ("waiting", "decided", "old")]
    for number, owner in enumerate((waiting, decided, old)):
        await past.add(f"candidate{number}", labels={BEST_OF_LABEL: owner.id})
    lifecycle.cancel(past.state, old, "test", "")
    past.state.now = time.time()
    lifecycle.cancel(past.state, decided, "test", "")
    await past.commit()
    await past.sweep(tasks=500)
    assert await past.left(schema.artifacts.c.id) == {"waiting", "decided", "candidate0", "candidate1"}
