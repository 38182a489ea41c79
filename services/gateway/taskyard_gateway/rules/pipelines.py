"""PipelineService."""

import re

from taskyard._git.command import is_revision, is_sha
from taskyard._support.limits import KIB
from taskyard.errors import invalid, quoted
from taskyard.v1 import pipeline_service_pb2 as api
from taskyard.v1.task_pb2 import TaskSpec
from taskyard_common import pipelines
from taskyard_gateway.access.grants import ADMIN, APPROVE, READ, WRITE
from taskyard_gateway.rules.rule import Admission, Via, rule
from taskyard_gateway.validation import controls, fields
from taskyard_gateway.validation.specs import check_commands, check_executor, check_executors, check_spec

# What git-check-ref-format refuses, and names that would be read as an option or as another ref.
_NOT_A_BRANCH = re.compile(r"[ ~^:?*\[\\]|\.\.|@\{|//|(^|/)\.|\.lock(/|$)|[./]$|^([-/+]|refs/|HEAD$|@$)")


def _branch(name: str) -> None:
    fields.name("The branch", name)
    if _NOT_A_BRANCH.search(name):
        raise invalid(f"{quoted(name)} cannot name a branch: give a plain name, such as main")


def _create(request: api.CreatePipelineRequest, admission: Admission) -> None:
    spec = request.spec
    if not spec.goal.strip():
        raise invalid("The goal is empty: say what the pipeline should achieve")
    fields.text("The goal", spec.goal, pipelines.MAX_GOAL_BYTES)
    check_spec(task := pipelines.as_task(spec), admission.project)
    if task.HasField("git"):
        spec.git.CopyFrom(task.git)
    spec.approval, spec.approval_reason = task.approval, task.approval_reason
    for field in ("planner", "reviewer", "merger"):
        if name := getattr(spec, field):
            check_executor(field, name)
    check_executors("workers", spec.workers, 64)
    controls.check_choices("role_models", spec.role_models)
    named = (spec.executor, spec.planner, spec.reviewer, spec.merger, *spec.workers)
    controls.require_known(spec.role_models, [*pipelines.ROLES.values(), *named])
    if not spec.repo and (spec.into or spec.verify):
        raise invalid(f"The pipeline has {'a branch' if spec.into else 'checks'} but no repo: give both")
    if spec.into and spec.pull_request:
        raise invalid("The pipeline would both land its work and open a pull request: choose one")
    if spec.into:
        _branch(spec.into)
    elif spec.create:
        raise invalid("The pipeline has no branch to create: name one to land on")
    elif spec.approve_delivery:
        raise invalid("The pipeline has no delivery to approve: name a branch to land on")
    if spec.HasField("stall_timeout"):
        fields.duration("stall_timeout", spec.stall_timeout)
    spec.max_attempts = task.max_attempts
    spec.max_subtasks = spec.max_subtasks or pipelines.MAX_SUBTASKS
    fields.between("max_subtasks", spec.max_subtasks, 1, pipelines.MAX_SUBTASKS)
    for field in ("plan_rounds", "review_rounds"):
        setattr(spec, field, getattr(spec, field) or pipelines.DEFAULT_ROUNDS)
        fields.between(field, getattr(spec, field), 1, pipelines.MAX_ROUNDS)


def _list(request: api.ListPipelinesRequest, admission: Admission) -> None:
    fields.phases("phases", request.phases)


def _edit(request: api.EditPlanRequest, admission: Admission) -> None:
    fields.at_most("The plan", request.manifest.subtasks, pipelines.MAX_SUBTASKS)
    if request.manifest.ByteSize() > pipelines.MAX_MANIFEST_BYTES:
        raise invalid(f"The plan is over {pipelines.MAX_MANIFEST_BYTES:,} bytes: shorten its prompts")


def _approve(request: api.ApprovePlanRequest, admission: Admission) -> None:
    fields.text("reason", request.reason)


def _merge(request: api.MergeTaskRequest, admission: Admission) -> None:
    if request.into:
        _branch(request.into)
    elif request.create:
        raise invalid("There is no branch to create: name one to land on")
    check_commands("verify", request.verify)
    if not is_sha(request.commit_sha):
        raise invalid("commit_sha is not a full commit id: give the one in the task's result")


def _rebase(request: api.RebaseTaskRequest, admission: Admission) -> None:
    if request.onto and not is_revision(request.onto):
        raise invalid(f"{quoted(request.onto)} cannot name a branch, tag or commit: give one such as main")
    if request.commit_sha and not is_sha(request.commit_sha):
        raise invalid("commit_sha is not a full commit id: give that, or leave it out")
    if request.HasField("source") and not request.commit_sha:
        raise invalid("The request has a source but no commit_sha: give both")
    parts = TaskSpec(
        prompt="Rebase", executor=request.executor or "any", source=request.source, git=request.git
    )
    check_spec(parts, admission.project)


def _declare(request: api.DeclarePoolRequest, admission: Admission) -> None:
    pool = request.pool
    fields.slug("The pool's name", pool.name)
    if not pool.executors:
        raise invalid("The pool has no executors: name those that its nodes offer")
    check_executors("executors", pool.executors, 64)
    fields.names("capabilities", pool.capabilities, 64)
    fields.names("repos", pool.repos, 64, 2 * KIB)
    fields.names("projects", pool.projects, 256)


RULES = [
    rule(api.CreatePipelineRequest, WRITE, via=Via.LEADER, check=_create),
    rule(api.GetPipelineRequest, READ, via=Via.STORE),
    rule(api.ListPipelinesRequest, READ, via=Via.STORE, check=_list),
    rule(api.ListExchangesRequest, READ, via=Via.STORE),
    rule(api.ListPipelineArtifactsRequest, READ, via=Via.STORE),
    rule(api.EditPlanRequest, WRITE, via=Via.LEADER, check=_edit),
    rule(api.ApprovePlanRequest, APPROVE, via=Via.LEADER, check=_approve),
    rule(api.MergeTaskRequest, WRITE, via=Via.LEADER, check=_merge),
    rule(api.RebaseTaskRequest, WRITE, via=Via.LEADER, check=_rebase),
    rule(api.DeclarePoolRequest, ADMIN, via=Via.LEADER, check=_declare, fleet_wide=True),
    rule(api.ListPoolsRequest, READ, via=Via.LEADER),
    rule(api.DeletePoolRequest, ADMIN, via=Via.LEADER, fleet_wide=True),
]
