"""The files in which a folder asks for versions of tools."""

import re
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from taskyard_node.machine.toolchains.files import json_table, toml

#: The versions that are asked of each tool.
Requests = dict[str, list[str]]

_SYNONYMS = {"nodejs": "node", "golang": "go"}
_MOST_TOOLS, _MOST_VERSIONS, _LONGEST = 100, 10, 100


class Pin(NamedTuple):
    tool: str
    versions: list[str]
    #: The file's name, and its whole path if it is not the repository's own.
    file: str
    outside: str = ""


def tool_name(name: str) -> str:
    """As mise names a tool's folder: npm:@scope/name is npm-scope-name."""
    name = re.sub(r"[^a-z0-9]+", "-", name.lower().removeprefix("core:").partition("[")[0]).strip("-")
    return _SYNONYMS.get(name, name)


def lines(text: str) -> list[str]:
    return [line for each in text.splitlines() if (line := each.partition("#")[0].strip())]


def tool_versions(text: str) -> Requests:
    return {tool_name(name): versions for name, *versions in map(str.split, lines(text))}


def mise(text: str) -> Requests:
    def versions(value: object) -> list[str]:
        if isinstance(value, list):
            return [version for each in value for version in versions(each)]
        return versions(value.get("version", [])) if isinstance(value, dict) else [str(value)]

    return {tool_name(name): versions(value) for name, value in toml(text, "tools").items()}


def _plain(tool: str, text: str) -> Requests:
    found = [line for line in lines(text) if not re.match(r"\w+\s*=", line)]
    return {tool: " ".join(found).split() if tool == "python" else found[:1]}


def _sdkman(text: str) -> Requests:
    return {
        tool_name(name): [version.strip()] for name, _, version in (s.partition("=") for s in lines(text))
    }


def _volta(text: str) -> Requests:
    table = json_table(text, "volta") if '"volta"' in text else {}
    return {name: [str(table[name])] for name in ("npm", "pnpm", "yarn", "node") if name in table}


def _rust(text: str) -> Requests:
    if "[" not in text:
        return _plain("rust", text)
    channel = toml(text, "toolchain").get("channel")
    return {"rust": [str(channel)] if channel else []}


# Within a folder, the earlier count for more.
READERS: dict[str, Callable[[str], Requests]] = {
    **dict.fromkeys(("mise.local.toml", ".mise.local.toml", "mise.toml", ".mise.toml"), mise),
    **dict.fromkeys((".mise/config.toml", ".config/mise.toml"), mise),
    ".tool-versions": tool_versions,
    ".nvmrc": partial(_plain, "node"),
    **{f".{tool}-version": partial(_plain, tool) for tool in ("node", "python", "ruby", "go", "java")},
    "package.json": _volta,
    ".sdkmanrc": _sdkman,
    **dict.fromkeys(("rust-toolchain", "rust-toolchain.toml"), _rust),
}


def pins_in(file: str, text: str, outside: str = "") -> list[Pin]:
    requests = list(READERS[file](text).items())[:_MOST_TOOLS] if text else []
    return [
        Pin(tool, [each[:_LONGEST] for each in versions[:_MOST_VERSIONS]], file, outside)
        for tool, versions in requests
        if versions
    ]
