"""What both sides work on."""

import subprocess

from tests.support.repos import git, make_repo

STAGES = ("queue", "checkout", "setup", "agent start", "turn", "checks", "result", "merge")
PROMPT = "Add a blank line to the largest source file"
# What it takes to reach the package registries.
PASSED_ON = ("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "PIP_CERT", "TASKYARD_NODE_ALLOW_HOSTS")
# By the file that gives it away: how a person installs a project, and checks it.
_KINDS = {
    "uv.lock": ("uv sync --frozen", "pytest -q"),
    "package.json": ("npm install --no-package-lock --no-audit --no-fund", "npm test"),
}


def made_up(path):
    """It has no dependencies, so it needs no registry."""
    files = {f"lib/file{n}.js": f"exports.n = {n};\n" for n in range(200)}
    manifest = '{"name": "made-up", "version": "1.0.0", "scripts": {"test": "node test.js"}}'
    return make_repo(path, files | {"package.json": manifest, "test.js": 'require("./lib/file0.js");\n'})


class Project:
    """A person's clone of `source`, on whose branch the work lands."""

    def __init__(self, source, path):
        self.path = path
        subprocess.run(["git", "clone", "--quiet", source, path], check=True)
        kinds = [commands for file, commands in _KINDS.items() if (path / file).exists()]
        if not kinds:
            raise ValueError(f"{source} has no {' or '.join(_KINDS)}")
        self.setup, self.check = kinds[0]
        sources = git(path, "ls-files", "src", "lib").splitlines()
        self._file = path / max(sources, key=lambda name: (path / name).stat().st_size)
        self._size = self._file.stat().st_size
        self.edit = f"echo >> {self._file.relative_to(path)}"

    def edits_landed(self):
        return self._file.stat().st_size - self._size
