import secrets
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tests.node.helpers import completed, script
from tests.support.repos import make_repo

# A setup whose every run leaves another text.
STAMP = "mkdir -p deps && od -An -N8 -tx8 /dev/urandom > deps/stamp"


@dataclass
class Site:
    """A node whose executor runs the prompt as a script, and the folder of its repositories."""

    mode: str
    shared: Path
    node: Any
    client: Any

    def repo(self, rules, files=None, name=""):
        files = {"README.md": "hello\n", "taskyard.toml": rules, **(files or {})}
        return make_repo(self.shared / (name or secrets.token_hex(4)), files)

    async def run(self, repo, text, **fields):
        return await completed(self.client, script(f"set -e\n{text}", repo=str(repo), **fields))

    async def output(self, repo, text, **fields):
        return (await self.run(repo, text, **fields)).result.output


def tails(task):
    return [ran.output_tail for ran in task.result.receipt.checks]
