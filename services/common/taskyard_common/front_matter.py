"""Markdown with YAML front matter, the form of skills, subagents and commands."""

import json
import re
from typing import Any

import yaml

_FRONT_MATTER = re.compile(r"\A\ufeff?---[ \t]*\r?\n(.*?)^---[ \t]*(?:\r?\n|\Z)", re.DOTALL | re.MULTILINE)
_PLAIN_FIELD = re.compile(r"^([\w-]+):[ \t]*(\S.*?)\s*$", re.MULTILINE)
_LONGEST = 32_768


def split(text: str) -> tuple[dict[str, Any], str]:
    """The fields and the body. Agents forgive faulty YAML, such as a colon in a description, so this does."""
    if not (found := _FRONT_MATTER.match(text)):
        return {}, text
    head, fields = found[1][:_LONGEST], None
    try:
        # Aliases can make a short text a huge value.
        if not any(isinstance(token, yaml.AliasToken) for token in yaml.scan(head)):
            fields = json.loads(json.dumps(yaml.safe_load(head), default=str))
    except (yaml.YAMLError, ValueError, TypeError, RecursionError):
        pass
    return fields if isinstance(fields, dict) else dict(_PLAIN_FIELD.findall(head)), text[found.end() :]


def join(fields: dict[str, Any], body: str) -> str:
    return f"---\n{yaml.safe_dump(fields, sort_keys=False, allow_unicode=True, width=_LONGEST)}---\n{body}"
