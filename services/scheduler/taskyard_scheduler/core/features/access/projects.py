"""Making and changing workspaces and projects."""

from taskyard.errors import Code, TaskyardError
from taskyard.v1 import project_service_pb2 as api
from taskyard_common.internal.v1.link_pb2 import Caller
from taskyard_scheduler.core.features.access.principals import DEFAULT_WORKSPACE, WORKSPACES
from taskyard_scheduler.core.model.project import Project
from taskyard_scheduler.core.model.state import PROJECTS, State
from taskyard_scheduler.core.shared import audit
from taskyard_scheduler.core.shared.paging import page


def add_default_workspace(state: State) -> None:
    if DEFAULT_WORKSPACE not in state.documents(WORKSPACES):
        state.save(WORKSPACES, DEFAULT_WORKSPACE, api.Workspace(name=DEFAULT_WORKSPACE))


def _add_workspace(state: State, name: str, caller: Caller) -> None:
    state.save(WORKSPACES, name, api.Workspace(name=name))
    audit.record(state, caller, "workspace.create", name)


def create_workspace(
    state: State, request: api.CreateWorkspaceRequest, caller: Caller
) -> api.CreateWorkspaceResponse:
    if request.name in state.documents(WORKSPACES):
        raise TaskyardError(Code.ALREADY_EXISTS, f"Workspace {request.name} exists: choose another name")
    _add_workspace(state, request.name, caller)
    return api.CreateWorkspaceResponse(workspace=state.documents(WORKSPACES)[request.name])


def list_workspaces(
    state: State, request: api.ListWorkspacesRequest, caller: Caller
) -> api.ListWorkspacesResponse:
    every = state.documents(WORKSPACES)
    names = {state.project(name).stored.workspace for name in caller.projects} or set(every)
    workspaces, token = page({name: every[name] for name in names}, request)
    return api.ListWorkspacesResponse(workspaces=workspaces, next_page_token=token)


def _save(state: State, project: Project) -> None:
    project.read_settings()
    state.save(PROJECTS, project.name, project.stored)
    state.changes.directory_changed = True


def create(state: State, request: api.CreateProjectRequest, caller: Caller) -> api.CreateProjectResponse:
    if request.name in state.projects:
        raise TaskyardError(Code.ALREADY_EXISTS, f"Project {request.name} exists: choose another name")
    stored = api.Project(
        name=request.name, settings=request.settings, workspace=request.workspace or DEFAULT_WORKSPACE
    )
    if stored.workspace not in state.documents(WORKSPACES):
        _add_workspace(state, stored.workspace, caller)
    project = state.projects[request.name] = Project(stored)
    _save(state, project)
    audit.record(state, caller, "project.create", stored.name, stored, [stored.name])
    return api.CreateProjectResponse(project=stored)


def update(state: State, request: api.UpdateProjectRequest, caller: Caller) -> api.UpdateProjectResponse:
    project = state.project(request.project)
    if request.settings.HasField("daily_budget"):
        project.stored.settings.ClearField("daily_budget")  # A merge could not set a limit back to zero.
    project.stored.settings.MergeFrom(request.settings)
    _save(state, project)
    audit.record(state, caller, "project.update", project.name, request.settings, [project.name])
    return api.UpdateProjectResponse(project=project.stored)


def list_projects(state: State, request: api.ListProjectsRequest, caller: Caller) -> api.ListProjectsResponse:
    every = state.documents(PROJECTS)
    visible = {name: every[name] for name in caller.projects or every if name in every}
    projects, token = page(visible, request)
    return api.ListProjectsResponse(projects=projects, next_page_token=token)
