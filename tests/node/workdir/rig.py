"""Workdirs on scratch nodes, with artifacts kept in memory."""

import subprocess
import uuid
from contextlib import contextmanager

import pytest

from taskyard.v1.node_service_pb2 import Assignment, Dependency
from taskyard.v1.task_pb2 import TaskSpec
from taskyard_node.config.repositories import RepositoryConfig
from taskyard_node.contract import AttemptFailed
from taskyard_node.storage.disk import Disk
from taskyard_node.workdir import Workdirs
from tests.support.repos import ENVIRONMENT, git, write_files


class Rig:
    def __init__(self, folder):
        self.folder = folder
        self.stored = {}
        self.node = self.new_node()

    def new_node(self, repos=None, **config):
        self.root = self.folder / f"node-{uuid.uuid4().hex[:6]}"
        return Workdirs(
            Disk(self.root), repos or [f"{self.folder}/repos/*"], {"*": RepositoryConfig(**config)}
        )

    async def upload(self, path, name, kind):
        artifact_id = str(uuid.uuid4())
        self.stored[artifact_id] = path.read_bytes()
        return artifact_id

    async def download(self, artifact_id, path):
        path.write_bytes(self.stored[artifact_id])

    def open(
        self, repo="", *, node=None, secrets=(), onto="", after=(), checkpoint=None, task_id=None, **spec
    ):
        assignment = Assignment(
            task_id=task_id or str(uuid.uuid4()),
            spec=TaskSpec(repo=str(repo), **spec),
            checkpoint=checkpoint,
            dependencies=[
                Dependency(task_id=str(uuid.uuid4()), repo=str(repo), result=each) for each in after
            ],
        )
        return (node or self.node).open(assignment, self, lambda: secrets, onto=onto)

    async def run(self, repo, files, **options):
        """The result of a task that writes these files."""
        async with self.open(repo, **options) as workdir:
            write_files(workdir.path, files)
            await workdir.commit("Edit")
            return await workdir.publish()

    async def work(self, repo, script, **options):
        """The result of a task that runs this script, with its commits fetched into the repository."""
        async with self.open(repo, **options) as workdir:
            shell(workdir.path, script)
            await workdir.commit("Edit")
            result = await workdir.publish()
            result.evidence.notes.extend(workdir.notes)
        return self.fetched(repo, result)

    def fetched(self, repo, result):
        if result.bundle_artifact_id:
            git(repo, "bundle", "unbundle", self.file(result.bundle_artifact_id))
        return result

    def file(self, artifact_id):
        path = self.folder / artifact_id
        path.write_bytes(self.stored[artifact_id])
        return path


def shell(folder, script):
    """As a task runs it, with no identity but that of its repository."""
    env = {name: value for name, value in ENVIRONMENT.items() if not name.endswith(("_NAME", "_EMAIL"))}
    env["GIT_EDITOR"] = "true"
    done = subprocess.run(["sh", "-ec", script], cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


@contextmanager
def fails(code, match=None):
    with pytest.raises(AttemptFailed, match=match) as caught:
        yield caught
    assert caught.value.failure.code == code, caught.value
    assert "\n" not in caught.value.failure.message
