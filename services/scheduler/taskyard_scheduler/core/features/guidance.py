"""A project's instructions and skills. They are one document, which nodes fetch by its version."""

import hashlib

from taskyard._support.limits import MIB
from taskyard.errors import invalid, not_found, quoted
from taskyard.v1 import guidance_service_pb2 as api
from taskyard_common.internal.v1.link_pb2 import Caller
from taskyard_scheduler.core.model.state import Kind, State
from taskyard_scheduler.core.shared import audit
from taskyard_scheduler.core.shared.feature import Feature

GUIDANCE = Kind("guidance", api.Guidance)
MAX_SKILLS = 100
MAX_GUIDANCE_BYTES = 3 * MIB


def _current(state: State, project: str) -> api.Guidance:
    return state.documents(GUIDANCE).get(state.project(project).name, api.Guidance())


def _store(state: State, name: str, instructions: str, skills: list[api.Skill]) -> str:
    guidance = api.Guidance(instructions=instructions, skills=sorted(skills, key=lambda each: each.name))
    if len(skills) > MAX_SKILLS:
        raise invalid(f"A project has at most {MAX_SKILLS} skills: delete one")
    if len(encoded := guidance.SerializeToString()) > MAX_GUIDANCE_BYTES:
        raise invalid(
            f"The project's instructions and skills would be {len(encoded):,} bytes and the limit is "
            f"{MAX_GUIDANCE_BYTES:,}: delete a skill, or keep large files in the repository"
        )
    if encoded:
        guidance.version = hashlib.sha256(encoded).hexdigest()[:16]
        state.save(GUIDANCE, name, guidance)
    else:
        state.delete(GUIDANCE, name)
    project = state.project(name)
    had_any, project.guidance = bool(project.guidance), guidance.version
    if had_any != bool(encoded):
        state.queue.reconsider(project)
    return guidance.version


def get(state: State, request: api.GetGuidanceRequest, caller: Caller) -> api.GetGuidanceResponse:
    return api.GetGuidanceResponse(guidance=_current(state, request.project))


def set_instructions(
    state: State, request: api.SetInstructionsRequest, caller: Caller
) -> api.SetInstructionsResponse:
    project = request.project
    version = _store(state, project, request.instructions, list(_current(state, project).skills))
    audit.record(state, caller, "instructions.set", project, request.instructions, [project])
    return api.SetInstructionsResponse(version=version)


def set_skill(state: State, request: api.SetSkillRequest, caller: Caller) -> api.SetSkillResponse:
    skill, current = request.skill, _current(state, request.project)
    others = [each for each in current.skills if each.name != skill.name]
    version = _store(state, request.project, current.instructions, [*others, skill])
    audit.record(state, caller, "skill.set", skill.name, skill.description, [request.project])
    return api.SetSkillResponse(version=version)


def delete_skill(state: State, request: api.DeleteSkillRequest, caller: Caller) -> api.DeleteSkillResponse:
    current = _current(state, request.project)
    others = [each for each in current.skills if each.name != request.name]
    if len(others) == len(current.skills):
        raise not_found(
            f"No skill {quoted(request.name)} in project {request.project}: see `taskyard skill list`"
        )
    version = _store(state, request.project, current.instructions, others)
    audit.record(state, caller, "skill.delete", request.name, projects=[request.project])
    return api.DeleteSkillResponse(version=version)


def restore(state: State) -> None:
    for name, guidance in state.documents(GUIDANCE).items():
        state.projects[name].guidance = guidance.version
        state.queue.reconsider(state.projects[name])


FEATURE = Feature(
    commands={
        api.GetGuidanceRequest: get,
        api.SetInstructionsRequest: set_instructions,
        api.SetSkillRequest: set_skill,
        api.DeleteSkillRequest: delete_skill,
    },
    on_restore=[restore],
)
