"""The flags that describe a task."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from google.protobuf.struct_pb2 import Struct

from taskyard._support.limits import MAX_ATTEMPTS, MAX_CANDIDATES, MAX_SPEC_BYTES, MAX_VERIFY_ROUNDS
from taskyard.errors import TaskyardError
from taskyard.v1.task_pb2 import Backoff, Network, TaskSpec
from taskyard_cli.parsing import values
from taskyard_cli.parsing.control_flags import control_flags, set_controls
from taskyard_cli.parsing.flags import (
    NON_EMPTY,
    Bounded,
    WrongUsage,
    argument,
    budget_option,
    flag_group,
    option,
    parsed,
    switch,
)
from taskyard_cli.parsing.inputs import read_text

prompt_argument = argument(
    "prompt", "[PROMPT]", "The instructions. - reads them from standard input.", required=False
)

_INT32 = 2**31 - 1


def _spec(
    executor: str | None,
    repo: str | None,
    ref: str | None,
    verify: Sequence[str],
    verify_rounds: int | None,
    needs: Sequence[str],
    after: Sequence[str],
    priority: int | None,
    approval: bool,
    approval_reason: str | None,
    max_attempts: int | None,
    backoff: str | None,
    timeout: str | None,
    no_questions: bool,
    answer_timeout: str | None,
    budget: str | None,
    key: str | None,
    label: Sequence[str],
    name: str | None,
    payload: str | None,
    output_schema: str | None,
    node: str | None,
    fallback: Sequence[str],
    concurrency_key: str | None,
    start_at: str | None,
    follows: str | None,
    automatic: bool,
    pr: bool,
    network: str | None,
    participant: str | None,
    task_type: str | None,
    reference_type: str | None,
    reference_id: str | None,
    model: Sequence[str],
    effort: Sequence[str],
    attach: Sequence[str],
    uncommitted: bool,
    best_of: int | None,
) -> TaskSpec:
    spec = TaskSpec(
        best_of=best_of or 0,
        executor=executor or "",
        repo=repo or "",
        ref=ref or "",
        verify=verify,
        verify_rounds=verify_rounds or 0,
        needs=values.split_commas(needs),
        after=values.split_commas(after),
        priority=priority or 0,
        approval=approval or approval_reason is not None,
        approval_reason=approval_reason or "",
        max_attempts=max_attempts or 0,
        backoff=parsed("--backoff", partial(values.parse_enum, Backoff.DESCRIPTOR), backoff),
        timeout=parsed("--timeout", values.parse_duration, timeout),
        no_questions=no_questions,
        answer_timeout=parsed("--answer-timeout", values.parse_duration, answer_timeout),
        budget=parsed("--budget", values.parse_budget, budget),
        idempotency_key=key or "",
        labels=parsed("--label", values.parse_labels, label),
        name=name or "",
        payload=parsed("--payload", parse_object, payload),
        output_schema=parsed("--output-schema", _inline_or_file, output_schema) or "",
        node=node or "",
        fallback_executors=values.split_commas(fallback),
        concurrency_key=concurrency_key or "",
        start_at=parsed("--start-at", values.parse_future, start_at),
        follows=follows or "",
        automatic=automatic,
        pull_request=pr,
        network=parsed("--network", partial(values.parse_enum, Network.DESCRIPTOR), network),
        participant_id=participant or "",
        task_type=task_type or "",
        reference_type=reference_type or "",
        reference_id=reference_id or "",
    )
    set_controls(spec, model, effort, attach, uncommitted)
    return spec


with_task_flags = flag_group(
    "spec",
    _spec,
    option("--executor -e", "NAME", "What runs the task; see `taskyard nodes`. Required."),
    option(
        "--repo",
        "PATH|URL",
        "The git repository to work on. A local one is pinned to its commit at once.",
        type=NON_EMPTY,
    ),
    option("--ref", "REF", "The branch, tag or commit to start from; HEAD if absent.", type=NON_EMPTY),
    *control_flags("a fallback or a candidate's executor"),
    option(
        "--best-of",
        "N",
        "Run N candidates and keep one. --executor may then list several, with commas.",
        type=Bounded(2, MAX_CANDIDATES),
    ),
    option(
        "--verify",
        "CMD",
        "A check that the result must pass; those in taskyard.toml if absent. Repeatable.",
        multiple=True,
    ),
    option(
        "--verify-rounds", "N", "Turns to pass the checks; 3 if absent.", type=Bounded(1, MAX_VERIFY_ROUNDS)
    ),
    switch("--pr", "Open a pull request with the work, and follow that until it merges."),
    option("--needs", "CAPABILITY", "What the node must have. Repeatable.", multiple=True),
    option("--after", "ID", "A task that must complete first. Repeatable.", multiple=True),
    option("--priority", "N", "Higher runs first; 0 if absent.", type=Bounded(-_INT32)),
    switch("--approval", "Wait for `taskyard approve`."),
    option("--approval-reason", "TEXT", "Why it needs approval. Implies --approval."),
    option("--max-attempts", "N", "Attempts before it fails; 3 if absent.", type=Bounded(1, MAX_ATTEMPTS)),
    option("--backoff", "KIND", "The wait between attempts: exponential (default) or linear."),
    option("--timeout", "DURATION", "For each attempt, such as 10m; 1h if absent."),
    switch("--no-questions", "Nobody is there to answer: an agent must decide or give up."),
    option("--answer-timeout", "DURATION", "How long a question may stay open; 1d if absent."),
    budget_option,
    option("--key", "KEY", "An idempotency key: a second submission is refused.", type=NON_EMPTY),
    option("--label", "KEY=VALUE", "A tag to filter lists by. Repeatable.", multiple=True),
    option("--name", "NAME", "A short name, shown in lists."),
    option("--payload", "JSON|@FILE", "Structured input: a JSON object."),
    option("--output-schema", "JSON|@FILE", "A JSON Schema for the answer.", type=NON_EMPTY),
    option("--node", "NODE", "The only node that may run it.", type=NON_EMPTY),
    option(
        "--fallback",
        "NAME",
        "An executor for when those before it are parked or offline. Repeatable.",
        multiple=True,
    ),
    option("--concurrency-key", "KEY", "Tasks with the same key run one at a time.", type=NON_EMPTY),
    option("--start-at", "TIME", "Not before this: '2030-01-31 09:00', or 2h from now."),
    option("--follows", "ID", "Continue this task's commit and conversation.", type=NON_EMPTY),
    option("--network", "KIND", "open for the whole internet, or narrow: the default on a repository."),
    switch("--automatic", "The text is someone else's: pass it through the prompt guard."),
    option("--participant", "ID", "The AI participant that it is assigned to, in place of --executor."),
    option("--task-type", "TYPE", "What is asked of the participant."),
    option("--reference-type", "TYPE", "It is about a work_item, proposal or comment."),
    option("--reference-id", "ID", "The id of what it is about."),
)


def set_prompt(spec: TaskSpec, prompt: str | None) -> None:
    if prompt is None and not spec.HasField("payload"):
        raise WrongUsage(
            "The task is empty: give it a prompt, - to read one from standard input, or --payload"
        )
    spec.prompt = read_text("-", MAX_SPEC_BYTES) if prompt == "-" else prompt or ""


def _inline_or_file(text: str) -> str:
    return read_text(text[1:], MAX_SPEC_BYTES) if text.startswith("@") else text


def parse_object(text: str) -> Any:
    from taskyard._support.protojson import from_json

    try:
        return from_json(_inline_or_file(text), Struct())
    except TaskyardError as error:
        raise ValueError(error.message) from None
