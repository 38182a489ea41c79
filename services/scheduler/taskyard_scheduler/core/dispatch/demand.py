"""How much work there is for a pool of nodes, which may have no node yet."""

from taskyard.v1.demand_service_pb2 import GetDemandRequest, GetDemandResponse
from taskyard_common.internal.v1.link_pb2 import Caller
from taskyard_scheduler.core.dispatch.runnable import Runnable
from taskyard_scheduler.core.model.nodes import Abilities
from taskyard_scheduler.core.model.project import Project
from taskyard_scheduler.core.model.scheduling_spec import Requirement
from taskyard_scheduler.core.model.state import State


def get_demand(state: State, request: GetDemandRequest, caller: Caller) -> GetDemandResponse:
    executors = frozenset(request.executors)
    pool = Abilities(
        accounts=frozenset(),
        capabilities=frozenset(request.capabilities),
        repos=tuple(request.repos) or ("*",),
        checks=None,
        projects=frozenset(caller.projects),
    )

    def suits(project: Project, executor: str, requirement: Requirement) -> bool:
        return (not executors or executor in executors) and pool.meet(project.name, requirement)

    waiting = 0
    for project, routes in state.queue.routes.items():
        runnable = Runnable(state, project)
        for route in routes.values() if pool.serves(project.name) else ():
            if route.size and not route.node and (executor := runnable.executor(route)) is not None:
                suited = (lane for lane in route.lanes.values() if suits(project, executor, lane.requirement))
                waiting += sum(max(lane.size - lane.set_aside, 0) for lane in suited)
    running = sum(
        suits(task.project, task.executor, task.scheduling.requirement)
        for node in state.nodes.values()
        for task in node.running.values()
    )
    return GetDemandResponse(runnable=waiting, running=running, slots=waiting + running)
