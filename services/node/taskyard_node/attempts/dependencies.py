"""The results of a task's dependencies, for a process to read. There may be more than fit in memory."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from taskyard._support.limits import KIB
from taskyard._support.protojson import to_json
from taskyard.redaction import start_of
from taskyard.v1.git_pb2 import LineOfWork
from taskyard.v1.node_service_pb2 import Dependency
from taskyard.v1.task_pb2 import Result, TaskSpec
from taskyard_node.task_io import inputs

_DIGEST_LENGTH = 48 * KIB
_EXCERPT_LENGTH = 8 * KIB
_TEXTS_LENGTH = 256 * KIB


@dataclass
class Dependencies:
    # Those that ended on a commit, without their output.
    with_commits: list[Dependency] = field(default_factory=list)
    # As much of their answers as belongs in a prompt.
    digest: str = ""
    digest_length: int = _DIGEST_LENGTH
    excerpt_length: int = _EXCERPT_LENGTH

    @classmethod
    def for_task(cls, spec: TaskSpec) -> Self:
        """In a pipeline of texts the answers are the work, and a model with no tools can read no file."""
        if spec.repo or not spec.HasField("step"):
            return cls()
        return cls(digest_length=2 * _TEXTS_LENGTH, excerpt_length=_TEXTS_LENGTH // max(len(spec.after), 1))

    def _add(self, dependency: Dependency) -> None:
        result = dependency.result
        if result.commit_sha:
            work = Result(
                commit_sha=result.commit_sha,
                base_sha=result.base_sha,
                bundle_artifact_id=result.bundle_artifact_id,
                line=LineOfWork(start_sha=result.line.start_sha),
            )
            self.with_commits.append(
                Dependency(
                    task_id=dependency.task_id, name=dependency.name, repo=dependency.repo, result=work
                )
            )
        if len(self.digest) < self.digest_length:
            answer = inputs.to_json(result.data) if result.HasField("data") else result.output
            ending = " […]" if len(answer) > self.excerpt_length else ""
            title = dependency.name or dependency.task_id
            self.digest += f"\n\n### {title}\n{start_of(answer, self.excerpt_length).strip()}{ending}"


async def write_dependencies(
    pages: AsyncIterator[Sequence[Dependency]], path: Path, found: Dependencies
) -> Dependencies:
    """Write them as one JSON array."""
    separator = ""
    with path.open("w", encoding="utf-8") as file:
        file.write("[")
        async for page in pages:
            for dependency in page:
                file.write(f"{separator}\n{to_json(dependency)}")
                found._add(dependency)
                separator = ","
                await asyncio.sleep(0)
        file.write("\n]\n")
    return found
