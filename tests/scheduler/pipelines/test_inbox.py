"""A pipeline stands for its steps in the inbox, and is marked as merged by its own delivery."""

import pytest
from sqlalchemy import select

from taskyard.v1.review_service_pb2 import INBOX_REASON_UNMERGED
from taskyard.v1.task_pb2 import CHECK_VERDICT_VERIFIED
from taskyard_scheduler.core.features.review.merged import MERGED
from taskyard_scheduler.store.schema import documents
from tests.scheduler.core.test_review import inbox
from tests.scheduler.pipelines.test_merge_review import reach_the_merge
from tests.support.results import checked


@pytest.mark.parametrize("into", ["", "main"])
async def test_a_pipeline_waits_for_review_unless_it_has_landed(played, sim, into):
    await reach_the_merge(played, into=into)
    assert await inbox(sim, everyone=True) == []
    await played.finish("merge", result=checked(CHECK_VERDICT_VERIFIED))
    if into:
        await played.node.finish(result=checked(CHECK_VERDICT_VERIFIED))
    assert await inbox(sim, everyone=True) == ([] if into else [(INBOX_REASON_UNMERGED, played.id)])
    marked = await sim.store.rows(select(documents.c.key).where(documents.c.kind == MERGED.name))
    assert [row.key for row in marked] == ([played.id] if into else [])
