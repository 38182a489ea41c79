"""The task that lands a commit. A concurrency key makes a queue of those for one branch."""

import hashlib

from taskyard.errors import quoted
from taskyard.pipelines import KIND_LABEL, LAND_EXECUTOR, OWN_PREFIX, PUSH_EXECUTOR
from taskyard.v1.task_pb2 import STAGE_DELIVER, Step, TaskSpec

# An attempt is spent each time that someone else moves the branch while the checks run.
_ATTEMPTS = 5


def delivery_of(made_by: TaskSpec, commit: str, into: str, approval: bool) -> TaskSpec:
    """The caller makes it depend on the task that holds the commit."""
    repo = made_by.repo
    what = f"commit {commit} on the branch {quoted(into, 255)} of {quoted(repo, 200)}"
    place = f"{repo.removeprefix('file://').rstrip('/').removesuffix('.git')}\n{into}"
    spec = TaskSpec(
        prompt=f"Land {commit[:12]} on {into}",
        executor=LAND_EXECUTOR if repo.startswith(("/", "file://")) else PUSH_EXECUTOR,
        repo=repo,
        ref=made_by.ref,
        verify=made_by.verify,
        needs=made_by.needs if made_by.verify else (),
        priority=made_by.priority,
        timeout=made_by.timeout if made_by.HasField("timeout") else None,
        max_attempts=_ATTEMPTS,
        labels={KIND_LABEL: "delivery"},
        concurrency_key=f"{OWN_PREFIX}merge/{hashlib.sha256(place.encode()).hexdigest()[:16]}",
        approval=approval,
        approval_reason=f"It lands {what}" if approval else "",
        step=Step(stage=STAGE_DELIVER, round=1, commit_sha=commit, into=into),
    )
    # Without the source's origin, or a node that has only that remote would push there instead.
    if bundle := made_by.source.bundle_artifact_id:
        spec.source.bundle_artifact_id = bundle
    return spec
