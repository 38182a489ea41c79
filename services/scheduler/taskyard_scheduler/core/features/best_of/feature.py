"""The calls, deadlines and hooks of best of N."""

from taskyard.v1.task_service_pb2 import PickCandidateRequest
from taskyard_scheduler.core.features.best_of import contest, hooks, pacing, pick
from taskyard_scheduler.core.shared.feature import Feature
from taskyard_scheduler.core.tasks import candidates
from taskyard_scheduler.core.tasks.candidates import BEST_OF

FEATURE = Feature(
    commands={PickCandidateRequest: pick.pick},
    task_kinds=[BEST_OF],
    deadlines={candidates.START: contest.start, pacing.RESUME: contest.resume},
    on_events=[contest.listen],
    check_follow=[hooks.check_follow],
    check_assign=[hooks.check_assign],
    check_amend=[hooks.check_amend],
    take_amendment=[hooks.take_amendment],
    plan_retry=[hooks.plan_retry],
    plan_revival=[hooks.plan_revival],
    on_parting=[hooks.take_last_checkpoint],
    explain_candidates=[hooks.blockers],
    adapt_remedy=[hooks.adapt_remedy],
)
