"""Every RPC's rule, by the type of its request. An RPC with no rule is not served."""

from taskyard_gateway.rules import (
    administration,
    demand,
    fleet,
    guidance,
    joining,
    participants,
    pipelines,
    pull_requests,
    review,
    schedules,
    secrets,
    sessions,
    stats,
    tasks,
    webhooks,
)

RULES = {
    rule.request_type: rule
    for rule in (
        *administration.RULES,
        *demand.RULES,
        *fleet.RULES,
        *joining.RULES,
        *guidance.RULES,
        *participants.RULES,
        *pipelines.RULES,
        *pull_requests.RULES,
        *schedules.RULES,
        *review.RULES,
        *secrets.RULES,
        *sessions.RULES,
        *stats.RULES,
        *tasks.RULES,
        *webhooks.RULES,
    )
}
