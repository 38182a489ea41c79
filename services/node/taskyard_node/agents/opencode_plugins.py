"""OpenCode imports a repository's plugins even when told to ignore the repository's config."""

import os
import re
from pathlib import Path, PurePath

from taskyard.errors import quoted
from taskyard.limits import MIB
from taskyard.v1.task_pb2 import FAILURE_CODE_INVALID_TASK
from taskyard_node.agents import files
from taskyard_node.contract import AttemptFailed

_CONFIGS = [
    PurePath(folder, f"opencode.{kind}") for folder in (".", ".opencode") for kind in ("json", "jsonc")
]
# JSON can also spell the key's letters as escapes.
_NAMES_PLUGINS = re.compile(rb'"plugins?"(?!\s*:\s*\[\s*\])|\\u00[67]')


def refuse_plugins(workdir: Path) -> None:
    scripts = (
        path for name in ("plugin", "plugins") for path in (workdir / ".opencode" / name).glob("*.[jt]s")
    )
    found = [path.relative_to(workdir) for path in scripts] + [
        config for config in _CONFIGS if os.path.lexists(workdir / config) and _names_plugins(workdir, config)
    ]
    if found:
        raise AttemptFailed(
            FAILURE_CODE_INVALID_TASK,
            f"OpenCode would run the repository's plugins ({quoted(str(found[0]))}) regardless: "
            "use another executor, or set repository_plugins = true for this one",
        )


def _names_plugins(workdir: Path, config: PurePath) -> bool:
    text = files.read(workdir, config, MIB)
    return text is None or bool(_NAMES_PLUGINS.search(text))
