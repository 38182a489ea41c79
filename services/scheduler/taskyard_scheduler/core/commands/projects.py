"""Making and changing workspaces and projects."""

from taskyard.errors import Code, TaskyardError
from taskyard.v1 import project_service_pb2 as api
from taskyard_common.internal.v1.link_pb2 import Caller
from taskyard_scheduler.core import audit
from taskyard_scheduler.core.paging import page
from taskyard_scheduler.core.principals import DEFAULT_WORKSPACE, WORKSPACES
from taskyard_scheduler.core.project import Project
from taskyard_scheduler.core.registry import command, on_restore
from taskyard_scheduler.core.state import PROJECTS, State


@on_restore
def add_default_workspace(state: State) -> None:
    if DEFAULT_WORKSPACE not in state.shelf(WORKSPACES):
        state.save(WORKSPACES, DEFAULT_WORKSPACE, api.Workspace(name=DEFAULT_WORKSPACE))


def _add_workspace(state: State, name: str, caller: Caller) -> None:
    state.save(WORKSPACES, name, api.Workspace(name=name))
    audit.record(state, caller, "workspace.create", name)


@command(api.CreateWorkspaceRequest)
def create_workspace(
    state: State, request: api.CreateWorkspaceRequest, caller: Caller
) -> api.CreateWorkspaceResponse:
    if request.name in state.shelf(WORKSPACES):
        raise TaskyardError(Code.ALREADY_EXISTS, f"Workspace {request.name} exists: choose another name")
    _add_workspace(state, request.name, caller)
    return api.CreateWorkspaceResponse(workspace=state.shelf(WORKSPACES)[request.name])


@command(api.ListWorkspacesRequest)
def list_workspaces(
    state: State, request: api.ListWorkspacesRequest, caller: Caller
) -> api.ListWorkspacesResponse:
    every = state.shelf(WORKSPACES)
    names = {state.project(name).stored.workspace for name in caller.projects} or set(every)
    workspaces, token = page({name: every[name] for name in names}, request)
    return api.ListWorkspacesResponse(workspaces=workspaces, next_page_token=token)


def _save(state: State, project: Project) -> None:
    project.read_settings()
    state.save(PROJECTS, project.name, project.stored)
    state.changes.directory_changed = True


@command(api.CreateProjectRequest)
def create(state: State, request: api.CreateProjectRequest, caller: Caller) -> api.CreateProjectResponse:
    if request.name in state.projects:
        raise TaskyardError(Code.ALREADY_EXISTS, f"Project {request.name} exists: choose another name")
    stored = api.Project(
        name=request.name, settings=request.settings, workspace=request.workspace or DEFAULT_WORKSPACE
    )
    if stored.workspace not in state.shelf(WORKSPACES):
        _add_workspace(state, stored.workspace, caller)
    project = state.projects[request.name] = Project(stored)
    _save(state, project)
    audit.record(state, caller, "project.create", stored.name, stored, [stored.name])
    return api.CreateProjectResponse(project=stored)


@command(api.UpdateProjectRequest)
def update(state: State, request: api.UpdateProjectRequest, caller: Caller) -> api.UpdateProjectResponse:
    project = state.project(request.project)
    if request.settings.HasField("daily_budget"):
        project.stored.settings.ClearField("daily_budget")  # A merge could not set a limit back to zero.
    project.stored.settings.MergeFrom(request.settings)
    _save(state, project)
    audit.record(state, caller, "project.update", project.name, request.settings, [project.name])
    return api.UpdateProjectResponse(project=project.stored)


@command(api.ListProjectsRequest)
def list_projects(state: State, request: api.ListProjectsRequest, caller: Caller) -> api.ListProjectsResponse:
    every = state.shelf(PROJECTS)
    visible = {name: every[name] for name in caller.projects or every if name in every}
    projects, token = page(visible, request)
    return api.ListProjectsResponse(projects=projects, next_page_token=token)
