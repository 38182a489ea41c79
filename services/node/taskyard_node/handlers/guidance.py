"""The project's instructions and skills, on their way to an agent."""

import asyncio
from pathlib import PurePath
from typing import TYPE_CHECKING

from taskyard.v1.guidance_service_pb2 import FetchGuidanceRequest, Guidance
from taskyard.v1.guidance_service_pb2_grpc import GuidanceServiceStub
from taskyard.v1.log_pb2 import LOG_KIND_NOTICE, LogEntry
from taskyard.v1.task_pb2 import FAILURE_CODE_SETUP_FAILED
from taskyard_node.attempts.process import ProcessAttempt
from taskyard_node.connection.gateways import CALL_SECONDS
from taskyard_node.contract import AttemptFailed
from taskyard_node.task_io.prompts import joined

if TYPE_CHECKING:
    from taskyard_node.agents.loadout.loadout import Loadout

_SKILLS = PurePath(".taskyard/skills")
_INLINE_LENGTH = 64_000
# The latest of each project. A version is a hash of the content, so a match is never stale.
_fetched: dict[str, Guidance] = {}


async def give_guidance(attempt: ProcessAttempt) -> str:
    """Fill in the assignment's guidance. Returns what to tell an agent that does not load it by itself."""
    guidance, traits = attempt.assignment.guidance, attempt.executor.traits
    if not guidance.version:
        return ""
    guidance.CopyFrom(await _fetch(attempt))
    if traits.loads_guidance:
        return ""
    from taskyard_node.agents.loadout.loadout import Loadout  # A node with no agents starts without them.

    loadout = Loadout()
    loadout.add_project_instructions(guidance)
    if traits.starts_processes:
        loadout.add_project_skills(guidance, _SKILLS)
        try:
            await asyncio.to_thread(loadout.write, attempt.access.home)
        except OSError as error:
            raise AttemptFailed(
                FAILURE_CODE_SETUP_FAILED, f"Cannot write the project's skills: {error}"
            ) from error
        folder = attempt.access.inside(attempt.access.home / _SKILLS)
        listed = [f"- {folder / each.name}/SKILL.md: {each.description}" for each in guidance.skills]
        skills = ["Read a skill's file when the task calls for it.", "\n".join(listed)] if listed else []
    else:
        skills = _in_full(guidance, loadout)
    for line in loadout.report():
        await attempt.log(LogEntry(kind=LOG_KIND_NOTICE, text=line))
    return joined(
        guidance.instructions and f"## The project's instructions\n{guidance.instructions}",
        joined("## The project's skills", *skills) if skills else "",
    )


def _in_full(guidance: Guidance, loadout: "Loadout") -> list[str]:
    """For a model that can read no file."""
    texts, room = [], _INLINE_LENGTH
    for skill in guidance.skills:
        if len(text := f"### {skill.name}\n{skill.description}\n\n{skill.instructions}") > room:
            loadout.leave_out("project", "skill", skill.name, "the prompt has no room for it")
            continue
        room -= len(text)
        texts.append(text)
        loadout.note("project", "skill", skill.name)
        for file in skill.files:
            loadout.leave_out("project", "file", f"{skill.name}/{file.path}", "this agent reads no files")
    return texts


async def _fetch(attempt: ProcessAttempt) -> Guidance:
    assignment = attempt.assignment
    if _fetched.get(assignment.project, Guidance()).version != assignment.guidance.version:
        request = FetchGuidanceRequest(task_id=assignment.task_id, attempt_token=attempt.token)
        response = await attempt.resources.gateways.call(
            lambda gateway: GuidanceServiceStub(gateway.channel).FetchGuidance(
                request, metadata=gateway.metadata, timeout=CALL_SECONDS
            )
        )
        _fetched[assignment.project] = response.guidance
    return _fetched[assignment.project]
