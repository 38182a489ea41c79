"""The calls, deadlines and hooks of pipelines."""

from taskyard.v1 import pipeline_service_pb2
from taskyard_scheduler.core.features.pipelines import commands, explaining, flow, pools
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
    on_events=[flow.listen],
)
