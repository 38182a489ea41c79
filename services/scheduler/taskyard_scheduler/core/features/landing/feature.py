"""The calls, deadlines and hooks of merges and rebases."""

from taskyard.v1 import pipeline_service_pb2
from taskyard_scheduler.core.features.landing import hooks, merge, previews, rebase, resolving
from taskyard_scheduler.core.shared.feature import Feature

FEATURE = Feature(
    commands={
        pipeline_service_pb2.MergeTaskRequest: merge.merge,
        pipeline_service_pb2.RebaseTaskRequest: rebase.rebase,
    },
    on_events=[resolving.listen, previews.listen],
    check_follow=[hooks.check_follow],
    check_amend=[hooks.check_amend],
    check_approve=[hooks.check_approve],
    on_amend=[hooks.hold_amended],
    recover=[resolving.start],
    on_unapproved_retry=[hooks.hold_retried],
    adapt_remedy=[hooks.adapt_remedy],
)
