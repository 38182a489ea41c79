"""A repository's files that an agent would run programs from, with no switch to turn them off."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath

from taskyard._support.limits import MIB
from taskyard.errors import quoted
from taskyard.v1.task_pb2 import FAILURE_CODE_INVALID_TASK
from taskyard_node.agents import files
from taskyard_node.contract import AttemptFailed

_CLAUDES = (".claude/settings.json", ".claude/settings.local.json", ".mcp.json")
_RUN_BY = {
    "claude": _CLAUDES,
    "codex": (".codex/config.toml", ".codex/hooks.json"),
    "copilot": (
        *(".github/hooks/*", ".github/extensions/*", ".github/copilot/settings*.json"),
        *(".github/mcp.json", ".github/lsp.json", *_CLAUDES),
    ),
    "cursor": (".cursor/hooks.json", ".cursor/mcp.json", *_CLAUDES),
    "gemini": (".gemini/settings.json", ".gemini/.env"),
    "opencode": (".opencode/plugin/*.[jt]s", ".opencode/plugins/*.[jt]s"),
    "qwen": (".qwen/settings.json", ".qwen/.env", ".mcp.json"),
}
# OpenCode can be told to ignore these, but still imports the plugins that they name.
_OPENCODE_CONFIGS = [
    PurePath(folder, f"opencode.{kind}") for folder in (".", ".opencode") for kind in ("json", "jsonc")
]
# JSON can also spell the key's letters as escapes.
_NAMES_PLUGINS = re.compile(rb'"plugins?"(?!\s*:\s*\[\s*\])|\\u00[67]')


def agents_behind(command: Sequence[str]) -> list[str]:
    """A command that names none of the known agents, such as a wrapper, may start any."""
    programs = [PurePath(word).name for word in command if not word.startswith("-")]
    return [agent for agent in _RUN_BY if any(agent in name for name in programs)] or list(_RUN_BY)


def refuse_plugins(workdir: Path, agents: Sequence[str]) -> None:
    for path in _runnable(workdir, agents):
        raise AttemptFailed(
            FAILURE_CODE_INVALID_TASK,
            f"The agent could run programs from the repository's {quoted(str(path))} unasked: "
            "use another executor, or set repository_plugins = true for this one",
        )


def _runnable(workdir: Path, agents: Sequence[str]) -> Iterator[PurePath]:
    for pattern in (pattern for agent in agents for pattern in _RUN_BY[agent]):
        yield from (path.relative_to(workdir) for path in workdir.glob(pattern))
    for config in _OPENCODE_CONFIGS if "opencode" in agents else ():
        if os.path.lexists(workdir / config):
            text = files.read(workdir, config, MIB)
            if text is None or _NAMES_PLUGINS.search(text):
                yield config
