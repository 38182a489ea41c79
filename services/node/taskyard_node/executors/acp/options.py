"""A task's effort and images, in the protocol's terms."""

from collections.abc import Sequence

import acp
from acp import schema

from taskyard.v1.task_pb2 import FAILURE_CODE_INVALID_TASK
from taskyard_node.agents.task_options import asked, encoded, new_images
from taskyard_node.agents.turn import Turn
from taskyard_node.contract import AttemptFailed, Run

Options = Sequence[schema.SessionConfigOptionSelect | schema.SessionConfigOptionBoolean]


async def set_effort(agent: acp.Agent, run: Run, options: Options) -> None:
    """`options` are the session's, as of its model."""
    if not (effort := asked(run).effort):
        return
    option = next((each for each in options if each.category == "thought_level"), None)
    if option is None:
        raise AttemptFailed(
            FAILURE_CODE_INVALID_TASK, "This agent offers no choice of effort for its model: leave it out"
        )
    try:
        await agent.set_config_option(config_id=option.id, session_id=run.conversation.id, value=effort)
    except acp.RequestError as error:
        message = f"The agent refused the effort {effort} ({error}): choose another"
        raise AttemptFailed(FAILURE_CODE_INVALID_TASK, message) from None


async def image_blocks(
    turn: Turn, offered: schema.AgentCapabilities | None
) -> list[schema.ImageContentBlock]:
    images = new_images(turn.run)
    if images and not (offered and offered.prompt_capabilities and offered.prompt_capabilities.image):
        turn.notes.append(note := "This agent takes no images, so it was given only the attachments' paths")
        await turn.notice(note)
        return []
    return [
        schema.ImageContentBlock(type="image", data=encoded(each), mime_type=each.image_type)
        for each in images
    ]
