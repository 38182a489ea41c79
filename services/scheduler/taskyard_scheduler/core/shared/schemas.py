"""JSON Schemas for the answers that the scheduler asks of models."""

from typing import Any


def strict_object(**properties: Any) -> dict[str, Any]:
    """OpenAI's structured output takes only closed objects whose every property is required."""
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }
