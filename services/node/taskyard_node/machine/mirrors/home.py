"""Puts the tools' settings into a task's HOME."""

import os
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


def write_settings(home: Path, files: Mapping[str, str]) -> None:
    """It follows no link and replaces nothing: what is there is the task's own, or came from the setup."""
    for path, text in files.items():
        *folders, name = path.split("/")
        with suppress(FileExistsError, NotADirectoryError, PermissionError), ExitStack() as stack:
            stack.callback(os.close, parent := os.open(home, _FOLDER))
            for folder in folders:
                with suppress(FileExistsError):
                    os.mkdir(folder, dir_fd=parent)
                stack.callback(os.close, parent := os.open(folder, _FOLDER, dir_fd=parent))
            descriptor = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644, dir_fd=parent)
            stack.enter_context(os.fdopen(descriptor, "w", encoding="utf-8")).write(text)
