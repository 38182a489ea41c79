"""Declaring pools of nodes that start on demand."""

from taskyard.errors import not_found, quoted
from taskyard.v1 import pipeline_service_pb2 as api
from taskyard_common.internal.v1.link_pb2 import Caller
from taskyard_scheduler.core import audit
from taskyard_scheduler.core.paging import page
from taskyard_scheduler.core.pipelines.catalog import POOLS, serves
from taskyard_scheduler.core.registry import command
from taskyard_scheduler.core.state import State


@command(api.DeclarePoolRequest)
def declare_pool(state: State, request: api.DeclarePoolRequest, caller: Caller) -> api.DeclarePoolResponse:
    for name in request.pool.projects:
        state.project(name)
    state.save(POOLS, request.pool.name, request.pool)
    audit.record(state, caller, "pool.declare", request.pool.name, request.pool)
    return api.DeclarePoolResponse(pool=request.pool)


@command(api.ListPoolsRequest)
def list_pools(state: State, request: api.ListPoolsRequest, caller: Caller) -> api.ListPoolsResponse:
    serving = {name: pool for name, pool in state.shelf(POOLS).items() if serves(pool, request.project)}
    pools, token = page(serving, request, api.Pool.ByteSize)
    response = api.ListPoolsResponse(pools=pools, next_page_token=token)
    for pool in response.pools:
        if pool.projects and not caller.system_admin:  # The others may be another tenant's.
            pool.projects[:] = [request.project]
    return response


@command(api.DeletePoolRequest)
def delete_pool(state: State, request: api.DeletePoolRequest, caller: Caller) -> api.DeletePoolResponse:
    if request.name not in state.shelf(POOLS):
        raise not_found(f"No pool {quoted(request.name)}: see `taskyard pool list`")
    state.delete(POOLS, request.name)
    audit.record(state, caller, "pool.delete", request.name)
    return api.DeletePoolResponse()
