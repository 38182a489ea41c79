"""Declaring pools of nodes that start on demand."""

from taskyard.errors import not_found, quoted
from taskyard.v1 import pipeline_service_pb2 as api
from taskyard_common.internal.v1.link_pb2 import Caller
from taskyard_scheduler.core.features.pipelines.catalog import POOLS, serves
from taskyard_scheduler.core.model.state import State
from taskyard_scheduler.core.shared import audit
from taskyard_scheduler.core.shared.paging import page


def declare_pool(state: State, request: api.DeclarePoolRequest, caller: Caller) -> api.DeclarePoolResponse:
    for name in request.pool.projects:
        state.project(name)
    state.save(POOLS, request.pool.name, request.pool)
    audit.record(state, caller, "pool.declare", request.pool.name, request.pool)
    return api.DeclarePoolResponse(pool=request.pool)


def list_pools(state: State, request: api.ListPoolsRequest, caller: Caller) -> api.ListPoolsResponse:
    serving = {name: pool for name, pool in state.documents(POOLS).items() if serves(pool, request.project)}
    pools, token = page(serving, request, api.Pool.ByteSize)
    response = api.ListPoolsResponse(pools=pools, next_page_token=token)
    for pool in response.pools:
        if pool.projects and not caller.system_admin:  # The others may be another tenant's.
            pool.projects[:] = [request.project]
    return response


def delete_pool(state: State, request: api.DeletePoolRequest, caller: Caller) -> api.DeletePoolResponse:
    if request.name not in state.documents(POOLS):
        raise not_found(f"No pool {quoted(request.name)}: see `taskyard pool list`")
    state.delete(POOLS, request.name)
    audit.record(state, caller, "pool.delete", request.name)
    return api.DeletePoolResponse()
