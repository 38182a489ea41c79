"""The files that no task may see."""

from collections.abc import Iterable
from pathlib import Path

from taskyard.home import Home
from taskyard_node.agents.agent import Agent
from taskyard_node.contract import Executor, InProcessExecutor
from taskyard_node.workdir import Workdirs


def private_paths(
    home: Home,
    config_file: Path | None,
    workdirs: Workdirs,
    executors: Iterable[Executor | InProcessExecutor],
) -> list[Path]:
    named = [config_file or home.get("node_config"), home.get("tls_key")]
    return [
        home.path,
        *workdirs.hidden_paths,
        *(file for each in executors if isinstance(each, Agent) for file in each.login.files.values()),
        *(Path(each).expanduser().absolute() for each in named if each),
    ]
