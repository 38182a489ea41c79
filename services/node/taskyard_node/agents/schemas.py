"""Which output schemas a provider can enforce. The node validates the answer in every case."""

import json
from typing import Any

from taskyard_node.contract import Run

_STRICT_KEYWORDS = {
    *("type", "properties", "required", "additionalProperties", "items", "enum", "const", "anyOf"),
    *("$defs", "$ref", "$schema", "title", "description", "pattern", "minimum", "maximum"),
    *("minItems", "maxItems"),
}


def object_schema(run: Run) -> dict[str, Any] | None:
    """The task's schema, if it describes an object, as providers require."""
    schema = json.loads(run.assignment.spec.output_schema or "null")
    return schema if isinstance(schema, dict) and schema.get("type") == "object" else None


def is_strict(schema: object) -> bool:
    """OpenAI's strict mode refuses open objects, optional properties and most keywords."""
    if not isinstance(schema, dict) or not schema.keys() <= _STRICT_KEYWORDS:
        return False
    properties = schema.get("properties", {})
    if "object" in schema.get("type", ()):
        if schema.get("additionalProperties") is not False or set(schema.get("required", ())) != set(
            properties
        ):
            return False
    elif not schema.keys() & {"type", "anyOf", "$ref"}:
        return False
    inner = [*properties.values(), *schema.get("$defs", {}).values(), *schema.get("anyOf", ())]
    if "array" in schema.get("type", ()):
        inner.append(schema.get("items"))
    return all(map(is_strict, inner))
