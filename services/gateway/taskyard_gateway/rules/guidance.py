"""GuidanceService. Guidance steers every task of a project, approved ones too, so only admins change it."""

from pathlib import PurePosixPath

from taskyard._support.limits import KIB
from taskyard.errors import invalid, quoted
from taskyard.v1 import guidance_service_pb2 as api
from taskyard_gateway.access.grants import ADMIN, NODE, READ
from taskyard_gateway.rules.rule import Admission, Via, rule
from taskyard_gateway.validation import fields


def _instructions(request: api.SetInstructionsRequest, _: Admission) -> None:
    fields.text("The instructions' text", request.instructions, 32 * KIB)
    if not request.instructions.strip():
        request.instructions = ""


def _skill(request: api.SetSkillRequest, _: Admission) -> None:
    skill = request.skill
    fields.slug("The skill's name", skill.name)
    skill.description = " ".join(skill.description.split())
    if not skill.description:
        raise invalid("The skill has no description: say what it does and when to use it")
    fields.line("The skill's description", skill.description, 1024)
    fields.text("The skill's text", skill.instructions, 256 * KIB)
    fields.at_most("The skill's folder", skill.files, 200)
    taken = {"skill.md"}
    for file in skill.files:
        fields.line("A file's path", file.path)
        fields.text("A file's path", file.path, 255)
        # A hidden folder can make a skill a plugin, whose programs would start by themselves.
        if "\\" in file.path or any(part[:1] in ("", ".") for part in file.path.split("/")):
            raise invalid(
                f"The path {quoted(file.path)} will not do: give a relative one, and no hidden file"
            )
        if file.path.lower() in taken:
            raise invalid(f"The skill has {quoted(file.path)} twice: rename one")
        taken.add(file.path.lower())
    for file in skill.files:
        if any(str(folder) in taken for folder in PurePosixPath(file.path.lower()).parents):
            raise invalid(f"The path {quoted(file.path)} leads through a file: rename one")


RULES = [
    rule(api.GetGuidanceRequest, READ, via=Via.LEADER),
    rule(api.SetInstructionsRequest, ADMIN, via=Via.LEADER, check=_instructions),
    rule(api.SetSkillRequest, ADMIN, via=Via.LEADER, check=_skill),
    rule(api.DeleteSkillRequest, ADMIN, via=Via.LEADER),
    rule(api.FetchGuidanceRequest, NODE, via=Via.STORE),
]
