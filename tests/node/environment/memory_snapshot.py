"""A commit made of a dictionary."""

import json

from taskyard_node.environment.source.snapshot import SYMLINK, Entry


class ControlStream(str):
    pass


class MemorySnapshot:
    """Contents are bytes, text, a Link, or a dictionary to be written as JSON."""

    def __init__(self, files):
        self.files = files
        self.entries = {
            p: Entry(SYMLINK if isinstance(c, ControlStream) else "100644", "") for p, c in files.items()
        }
        self.was_read = set()

    def read(self, path):
        if (content := self.files.get(path)) is None:
            return None
        self.was_read.add(path)
        content = json.dumps(content) if isinstance(content, dict) else content
        return content.encode() if isinstance(content, str) else content
