"""The results of a task's dependencies, for a process to read. There may be more than fit in memory."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from taskyard.limits import KIB
from taskyard.protojson import to_json
from taskyard.v1.node_service_pb2 import Dependency
from taskyard.v1.task_pb2 import Result
from taskyard_node import inputs

_DIGEST_LENGTH = 48 * KIB
_EXCERPT_LENGTH = 8 * KIB


@dataclass
class Dependencies:
    # Those that ended on a commit, without their output.
    with_commits: list[Dependency] = field(default_factory=list)
    # As much of their answers as belongs in a prompt.
    digest: str = ""

    def _add(self, dependency: Dependency) -> None:
        result = dependency.result
        if result.commit_sha:
            work = Result(
                commit_sha=result.commit_sha,
                base_sha=result.base_sha,
                bundle_artifact_id=result.bundle_artifact_id,
            )
            self.with_commits.append(
                Dependency(
                    task_id=dependency.task_id, name=dependency.name, repo=dependency.repo, result=work
                )
            )
        if len(self.digest) < _DIGEST_LENGTH:
            answer = inputs.to_json(result.data) if result.HasField("data") else result.output
            ending = " […]" if len(answer) > _EXCERPT_LENGTH else ""
            title = dependency.name or dependency.task_id
            self.digest += f"\n\n### {title}\n{answer[:_EXCERPT_LENGTH].strip()}{ending}"


async def write_dependencies(pages: AsyncIterator[Sequence[Dependency]], path: Path) -> Dependencies:
    """Write them as one JSON array."""
    found, separator = Dependencies(), ""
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
