"""The task that lands a commit. A concurrency key makes a queue of those for one branch."""

import hashlib

from taskyard._git.repos import repo_allowed
from taskyard._support.limits import DEFAULT_MAX_ATTEMPTS
from taskyard.errors import failed_precondition, quoted
from taskyard.v1.git_pb2 import GitContext
from taskyard.v1.task_pb2 import STAGE_DELIVER, Checkpoint, Step, TaskSpec
from taskyard_common.internal.v1.pipelines_pb2 import StepOutput
from taskyard_common.landing import PREVIEW_EXECUTOR, default_branch
from taskyard_common.pipelines import KIND_LABEL, LAND_EXECUTOR, OWN_PREFIX, PUSH_EXECUTOR
from taskyard_scheduler.core.model.state import State

# An attempt is spent each time that someone else moves the branch while the checks run.
_ATTEMPTS = 5


def as_of_now(git: GitContext) -> GitContext:
    """The submitter and their settings, for a task that must see the repository's refs as they are now."""
    return GitContext(
        author=git.author,
        branch=git.branch,
        default_branch=git.default_branch,
        ignore=git.ignore,
        filters=git.filters,
        home_node=git.home_node,
    )


def plain_address(repo: str) -> str:
    return repo.removeprefix("file://").rstrip("/").removesuffix(".git")


def require_place(state: State, project: str, spec: TaskSpec, remedy: str) -> None:
    """Refuse a clone that nodes know only by its remote, since a delivery to it would wait for ever."""
    nodes = [node.abilities for node in state.nodes.values() if node.abilities.serves(project)]
    has_clone, has_remote = (
        any(repo_allowed(node.repos, repo) for node in nodes if repo)
        for repo in (spec.repo, spec.source.origin)
    )
    if has_remote and not has_clone:
        raise failed_precondition(
            f"No node has {quoted(spec.repo, 200)}, so nothing can land there: {remedy}"
        )


def delivery_of(made_by: TaskSpec, commit: str, into: str, approval: bool, create: bool = False) -> TaskSpec:
    """The caller makes it depend on the task that holds the commit."""
    repo = made_by.repo
    what = f"commit {commit} on the branch {quoted(into, 255)} of {quoted(repo, 200)}"
    place = f"{plain_address(repo)}\n{into}"
    spec = TaskSpec(
        prompt=f"Land {commit[:12]} on {into}",
        executor=LAND_EXECUTOR if repo.startswith(("/", "file://")) else PUSH_EXECUTOR,
        repo=repo,
        ref=made_by.ref,
        node=made_by.git.home_node,
        verify=made_by.verify,
        needs=made_by.needs if made_by.verify else (),
        automatic=made_by.automatic,  # Its checks run what that text led to.
        network=made_by.network,
        priority=made_by.priority,
        timeout=made_by.timeout if made_by.HasField("timeout") else None,
        max_attempts=_ATTEMPTS,
        labels={KIND_LABEL: "delivery"},
        concurrency_key=f"{OWN_PREFIX}merge/{hashlib.sha256(place.encode()).hexdigest()[:16]}",
        approval=approval,
        approval_reason=f"It lands {what}" if approval else "",
        step=Step(stage=STAGE_DELIVER, round=1, commit_sha=commit, into=into, create=create),
        git=as_of_now(made_by.git),
        uncommitted=made_by.uncommitted,
    )
    tips = (each.commit_sha or each.sha for each in made_by.git.refs if each.name == f"refs/heads/{into}")
    spec.step.earlier_tip_sha = next(tips, "")
    # Without the source's origin, or a node that has only that remote would push there instead.
    if bundle := made_by.source.bundle_artifact_id:
        spec.source.bundle_artifact_id = bundle
    return spec


def keep_to_machine(state: State, project: str, delivery: TaskSpec, work: StepOutput) -> None:
    """Each machine has its own repository at a path. With no submitter's, it is the one that the work saw."""
    if delivery.node or not work.machine:
        return
    listing = {
        node: node.stored.node.offer.machine or node.name
        for node in state.nodes.values()
        if node.abilities.serves(project) and repo_allowed(node.abilities.repos, delivery.repo)
    }
    machine = listing.get(state.nodes[work.node_id]) if work.node_id in state.nodes else work.machine
    if any(each != machine for each in listing.values()):
        there = (node.id for node in listing if listing[node] == machine and node.takes_work)
        delivery.node = min(there, default=work.node_id)


def note_start(delivery: TaskSpec, submitted: TaskSpec, saved: Checkpoint, start_sha: str) -> None:
    """With no clone to tell the branch's earlier tip, the commit that the work took from it stands in."""
    step = delivery.step
    if not (step.earlier_tip_sha or submitted.git.branch) and step.into == default_branch(submitted, saved):
        step.earlier_tip_sha = start_sha


def preview_of(delivery: TaskSpec) -> TaskSpec:
    """The task that works out what a delivery would land. It runs none of the work, so it needs no approval.

    Its executor is one of its own, because a node from before previews would push.
    """
    spec = TaskSpec(
        prompt=f"Preview {delivery.step.commit_sha[:12]} on {delivery.step.into}",
        executor=PREVIEW_EXECUTOR,
        repo=delivery.repo,
        ref=delivery.ref,
        node=delivery.node,
        source=delivery.source if delivery.HasField("source") else None,
        git=delivery.git,
        uncommitted=delivery.uncommitted,
        priority=delivery.priority,
        max_attempts=DEFAULT_MAX_ATTEMPTS,
        labels={KIND_LABEL: "preview"},
        step=delivery.step,
    )
    spec.step.preview = True
    return spec
