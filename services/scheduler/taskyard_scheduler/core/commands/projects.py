"""Making and changing projects."""

from taskyard.errors import Code, TaskyardError
from taskyard.internal.v1.link_pb2 import Caller
from taskyard.v1 import project_service_pb2 as api
from taskyard_scheduler.core.paging import page
from taskyard_scheduler.core.project import Project
from taskyard_scheduler.core.registry import command
from taskyard_scheduler.core.state import PROJECTS, State


def _save(state: State, project: Project) -> None:
    project.read_settings()
    state.save(PROJECTS, project.name, project.stored)
    state.changes.directory_changed = True


@command(api.CreateProjectRequest)
def create(state: State, request: api.CreateProjectRequest, caller: Caller) -> api.CreateProjectResponse:
    if request.name in state.projects:
        raise TaskyardError(Code.ALREADY_EXISTS, f"Project {request.name} exists: choose another name")
    stored = api.Project(
        name=request.name, settings=request.settings, workspace=request.workspace or "default"
    )
    project = state.projects[request.name] = Project(stored)
    _save(state, project)
    return api.CreateProjectResponse(project=stored)


@command(api.UpdateProjectRequest)
def update(state: State, request: api.UpdateProjectRequest, caller: Caller) -> api.UpdateProjectResponse:
    project = state.project(request.project)
    if request.settings.HasField("daily_budget"):
        project.stored.settings.ClearField("daily_budget")  # A merge could not set a limit back to zero.
    project.stored.settings.MergeFrom(request.settings)
    _save(state, project)
    return api.UpdateProjectResponse(project=project.stored)


@command(api.ListProjectsRequest)
def list_projects(state: State, request: api.ListProjectsRequest, caller: Caller) -> api.ListProjectsResponse:
    every = state.shelf(PROJECTS)
    visible = {name: every[name] for name in caller.projects or every if name in every}
    projects, token = page(visible, request)
    return api.ListProjectsResponse(projects=projects, next_page_token=token)
