"""What a task asks of its agent besides the prompt: a model, an effort, and images to look at."""

import base64
from pathlib import Path

from taskyard_common.models import Choice, choice_for
from taskyard_node.contract import AttachedFile, Run


def asked(run: Run) -> Choice:
    """What is empty is the executor's own."""
    assignment = run.assignment
    return choice_for(assignment.spec, assignment.executor or assignment.spec.executor)


def new_images(run: Run) -> list[AttachedFile]:
    """The attached images that the conversation lacks."""
    seen = run.conversation.images_seen
    return [each for each in run.attachments if each.image_type and each.artifact_id not in seen]


def encoded(file: AttachedFile) -> str:
    return base64.b64encode(file.path.read_bytes()).decode()


def attachment_folders(run: Run) -> list[Path]:
    """For an agent whose own sandbox keeps it to the folders that it is told of."""
    return [each.path.parent for each in run.attachments[:1]]
