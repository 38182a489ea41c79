"""The calls, deadlines and hooks of pipelines."""

from taskyard.v1 import pipeline_service_pb2
from taskyard_scheduler.core.features.pipelines import commands, explaining, flow, hooks, pools, retrying
from taskyard_scheduler.core.features.pipelines.running import DEFINITIONS, SUBTASKS
from taskyard_scheduler.core.shared.feature import Feature

FEATURE = Feature(
    commands={
        pipeline_service_pb2.CreatePipelineRequest: commands.create,
        pipeline_service_pb2.EditPlanRequest: commands.edit_plan,
        pipeline_service_pb2.ApprovePlanRequest: commands.approve_plan,
        pipeline_service_pb2.DeclarePoolRequest: pools.declare_pool,
        pipeline_service_pb2.ListPoolsRequest: pools.list_pools,
        pipeline_service_pb2.DeletePoolRequest: pools.delete_pool,
    },
    explain_steps=[explaining.blockers],
    task_kinds=[DEFINITIONS, SUBTASKS],
    on_events=[flow.listen],
    check_follow=[hooks.check_follow],
    check_assign=[hooks.check_assign],
    check_amend=[hooks.check_amend],
    find_held=[hooks.held_delivery],
    on_amend=[hooks.amended],
    plan_retry=[retrying.plan],
    find_work=[hooks.merge_step],
    adapt_remedy=[explaining.adapt_remedy],
)
