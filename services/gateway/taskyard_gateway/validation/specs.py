"""Checking a TaskSpec, and holding it for approval if the prompt guard objects."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

from taskyard import guard
from taskyard._git.command import is_ref_name, is_sha
from taskyard._git.context import MAX_FILTERS, MAX_IGNORE_BYTES, MAX_REFS
from taskyard._support.limits import (
    DEFAULT_MAX_ATTEMPTS,
    KIB,
    MAX_ATTEMPTS,
    MAX_BATCH_TASKS,
    MAX_CANDIDATES,
    MAX_SPEC_BYTES,
    MAX_VERIFY_ROUNDS,
)
from taskyard.errors import TaskyardError, invalid, quoted
from taskyard.v1.git_pb2 import GitContext
from taskyard.v1.project_service_pb2 import Project
from taskyard.v1.task_pb2 import NETWORK_OPEN, Backoff, Network, Source, TaskSpec
from taskyard_common.pipelines import ENV_EXECUTOR, OWN_PREFIX
from taskyard_gateway.validation import controls, fields
from taskyard_gateway.validation.batches import check_batch_size

_LOCATION = re.compile(r"/|[a-z][a-z0-9+.-]*://|\w[\w.-]*(@[\w.-]+)?:(?!:)")
_URL_SECRET = re.compile(r"[a-z+]+://[^/@]*:[^/@]*@|https?://[^/@]{20,}@")


def check_spec(spec: TaskSpec, project: Project) -> None:
    if (size := spec.ByteSize()) > MAX_SPEC_BYTES:
        raise invalid(
            f"The task is {size:,} bytes and the limit is {MAX_SPEC_BYTES:,}: "
            "put large inputs in the repository"
        )
    prompt, has_controls = "", False
    for field, value in spec.ListFields():
        if (field_name := field.name) == "prompt":
            prompt = value
        elif check := _CHECKS[field_name]:
            check(field_name, value)
            has_controls |= field_name in _CONTROLS
    if (not prompt or prompt.isspace()) and not (spec.payload.fields or spec.task_type):
        raise invalid("The task is empty: give it a prompt or a payload")
    if not spec.executor and not spec.participant_id:
        raise invalid("The task names no executor: choose one from `taskyard nodes`")
    if has_controls:
        controls.check_together(spec)
        check_executors("executor", [spec.executor, *spec.candidate_executors] if spec.best_of else [], 8)
    if spec.ref and not spec.repo:
        raise invalid("The task has a ref but no repo: give both")
    if spec.automatic and spec.network == NETWORK_OPEN:
        raise invalid(
            "A task whose text is someone else's cannot have an open network: "
            "list what it needs under `hosts` in taskyard.toml"
        )
    if spec.repo:
        _pin_start(spec)
    elif spec.pull_request:
        raise invalid("The task asks for a pull request but has no repo: give both")
    if spec.pull_request and spec.uncommitted:
        raise invalid("A pull request would publish the uncommitted edits: commit and push them first")
    if not spec.max_attempts:
        spec.max_attempts = DEFAULT_MAX_ATTEMPTS
    if (spec.automatic or project.settings.guard_all) and (reason := guard.inspect_spec(spec)):
        spec.approval, spec.approval_reason = True, reason


def _pin_start(spec: TaskSpec) -> None:
    """Record what the node needs to choose the starting commit. The gateway cannot read the repository."""
    is_local = spec.repo.startswith("/")
    if is_local and not is_sha(spec.ref):
        spec.git.as_of.GetCurrentTime()
    # An amendment copies the spec with another `follows`, so a node sees that this ref is not its own.
    if spec.follows and (spec.ref or is_local):
        spec.git.joins = spec.follows


def check_batch(specs: Sequence[TaskSpec], project: Project) -> None:
    check_batch_size(specs)
    if not specs:
        raise invalid("The batch is empty: give it at least one task")
    names = set()
    for index, spec in enumerate(specs):
        try:
            check_spec(spec, project)
            if name := spec.name:
                if name in names:
                    raise invalid(f"Two tasks are named {quoted(name)}: give each its own name")
                names.add(name)
        except TaskyardError as error:
            error.metadata["index"] = str(index)
            raise


def check_executor(field: str, name: str) -> None:
    fields.name(field, name)
    if name.startswith(OWN_PREFIX) and name != ENV_EXECUTOR:
        _scheduler_only(f"The executor {quoted(name)}", name)


def check_executors(field: str, names: Sequence[str], most: int) -> None:
    fields.names(field, names, most)
    for name in names:
        check_executor(field, name)


def _scheduler_only(field: str, value: object) -> None:
    raise invalid(f"{field} is Taskyard's own: use `taskyard pipeline run`, `merge` or `rebase`")


def _location(field: str, value: str) -> None:
    if _URL_SECRET.match(value):
        raise invalid(f"{field} holds a credential: put that in the node's config, and give the plain URL")
    fields.line(field, value, 2 * KIB)
    if not _LOCATION.match(value):
        raise invalid(f"{field} {quoted(value)} is neither a git URL nor an absolute path: give one of those")


def _ref(field: str, value: str) -> None:
    fields.line(field, value)
    if value.startswith("-"):
        raise invalid(f"ref {quoted(value)} starts with a dash: give a branch, tag or commit")


def _source(field: str, value: Source) -> None:
    fields.line("source.bundle_artifact_id", value.bundle_artifact_id)
    fields.line("source.remote", value.remote, 2 * KIB)
    if value.origin:
        _location("source.origin", value.origin)


def _git(field: str, value: GitContext) -> None:
    for part in ("name", "email"):
        fields.line(f"git.author.{part}", text := getattr(value.author, part))
        # Git drops such marks from both ends, and refuses a name of nothing else.
        if "<" in text or ">" in text or (text and not text.strip(" .,:;\"'\\")):
            raise invalid(f"git.author.{part} {quoted(text)} cannot stand in a commit: correct it")
    for part in ("branch", "default_branch"):
        if (name := getattr(value, part)) and not is_ref_name(f"refs/heads/{name}"):
            raise invalid(f"git.{part} {quoted(name)} cannot name a branch: give a plain name, such as main")
    fields.at_most("git.refs", value.refs, MAX_REFS)
    for ref in value.refs:
        if not (is_ref_name(ref.name) and is_sha(ref.sha) and is_sha(ref.commit_sha or ref.sha)):
            raise invalid(f"git.refs has {quoted(ref.name)}: give each a full name and full object ids")
    fields.text("git.ignore", value.ignore, MAX_IGNORE_BYTES)
    fields.names("git.filters", list(value.filters), MAX_FILTERS)
    fields.timestamp("git.as_of", value.as_of)
    fields.line("git.joins", value.joins)
    fields.line("git.home_node", value.home_node)
    if value.uncommitted_sha and not is_sha(value.uncommitted_sha):
        raise invalid("git.uncommitted_sha is not a full commit id: leave it to the SDK's `pin`")


def check_labels(field: str, labels: Mapping[str, str]) -> None:
    fields.at_most(field, labels, 64)
    for key, value in labels.items():
        fields.name("A label's key", key)
        fields.line(f"The label {key}", value)


def _own_labels(field: str, labels: Mapping[str, str]) -> None:
    check_labels(field, labels)
    if any(key.startswith(OWN_PREFIX) for key in labels):
        raise invalid(f"Labels that start with {OWN_PREFIX} are Taskyard's own: choose another key")


def check_commands(field: str, commands: Sequence[str]) -> None:
    fields.at_most(field, commands, 32)
    for command in commands:
        fields.text("A check", command)
        if not command.strip() or "\0" in command:
            raise invalid(f"The check {quoted(command)} is not a command: correct or remove it")


def _schema(field: str, value: str) -> None:
    fields.text(field, value, 64 * KIB)
    try:
        schema = json.loads(value)
    except (ValueError, RecursionError) as error:
        raise invalid(f"output_schema is not JSON ({error}): correct it") from None
    if not isinstance(schema, dict):
        raise invalid("output_schema is not a JSON object: give a JSON Schema")


_CONTROLS: dict[str, Callable[[str, Any], None]] = {
    "model": controls.check_model,
    "effort": controls.check_effort,
    "executor_models": controls.check_choices,
    "attachments": controls.check_attachments,
    "uncommitted": partial(fields.between, least=0, most=1),
    "best_of": partial(fields.between, least=2, most=MAX_CANDIDATES),
    "candidate_executors": partial(check_executors, most=MAX_CANDIDATES),
}

# Every field of TaskSpec, so that a new one cannot pass unchecked. None means that any value will do.
_CHECKS: dict[str, Callable[[str, Any], None] | None] = {
    **dict.fromkeys(("prompt", "priority", "approval", "automatic")),
    **_CONTROLS,
    "pull_request": None,
    "executor": lru_cache(256)(check_executor),
    "payload": partial(fields.json_value, exact=True),
    "needs": partial(fields.names, most=64),
    "repo": _location,
    "ref": _ref,
    "max_attempts": partial(fields.between, least=1, most=MAX_ATTEMPTS),
    "timeout": fields.duration,
    "no_questions": None,
    "answer_timeout": fields.duration,
    "labels": _own_labels,
    "after": partial(fields.names, most=MAX_BATCH_TASKS),
    "approval_reason": fields.text,
    "backoff": partial(fields.between, least=0, most=max(Backoff.values())),
    "network": partial(fields.between, least=0, most=max(Network.values())),
    "fallback_executors": partial(check_executors, most=8),
    "budget": fields.budget,
    "start_at": fields.timestamp,
    "verify": check_commands,
    "verify_rounds": partial(fields.between, least=1, most=MAX_VERIFY_ROUNDS),
    "output_schema": _schema,
    "source": _source,
    "git": _git,
    "step": _scheduler_only,
    "rebase": _scheduler_only,
    **dict.fromkeys(
        ("name", "idempotency_key", "node", "concurrency_key", "follows", "trace_parent"), fields.line
    ),
    **dict.fromkeys(("participant_id", "task_type", "reference_type", "reference_id"), fields.line),
}

if _unchecked := TaskSpec.DESCRIPTOR.fields_by_name.keys() - _CHECKS.keys():
    raise NotImplementedError(f"_CHECKS has no entry for these fields of TaskSpec: {sorted(_unchecked)}")
