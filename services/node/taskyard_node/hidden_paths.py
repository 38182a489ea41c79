"""The files that no task may see."""

from collections.abc import Iterable
from pathlib import Path

from taskyard.home import Home
from taskyard_common.settings import Settings
from taskyard_node.contract import AnyExecutor
from taskyard_node.workdir import Workdirs


def hidden_paths(
    home: Home, settings: Settings, workdirs: Workdirs, executors: Iterable[AnyExecutor]
) -> list[Path]:
    return [
        home.path,
        *workdirs.hidden_paths,
        *(file for executor in executors for file in executor.private_files()),
        *(file.absolute() for file in (settings.node_config, settings.tls_key) if file),
    ]
