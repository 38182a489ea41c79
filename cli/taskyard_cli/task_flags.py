"""The flags that describe a task."""

from functools import partial
from typing import Annotated, Any

import typer
from google.protobuf.struct_pb2 import Struct

from taskyard._support.limits import MAX_ATTEMPTS, MAX_SPEC_BYTES, MAX_VERIFY_ROUNDS
from taskyard.errors import TaskyardError
from taskyard.v1.task_pb2 import Backoff, TaskSpec
from taskyard_cli import values
from taskyard_cli.flags import BudgetFlag, WrongUsage, filled_option, flag_group, option, parsed
from taskyard_cli.inputs import read_text

Prompt = Annotated[
    str | None, typer.Argument(metavar="PROMPT", help="The instructions. - reads them from standard input.")
]
Text = str | None
Texts = list[str] | None

_INT32 = 2**31 - 1


def _spec(
    executor: Annotated[
        Text, option("NAME", "What runs the task; see `taskyard nodes`.", "--executor -e")
    ] = None,
    repo: Annotated[Text, filled_option("PATH|URL", "The git repository to work on.")] = None,
    ref: Annotated[
        Text, filled_option("REF", "The branch, tag or commit to start from; HEAD if absent.")
    ] = None,
    verify: Annotated[Texts, option("CMD", "A check that the result must pass. Repeatable.")] = None,
    verify_rounds: Annotated[
        int | None, option("N", "Turns to pass the checks; 3 if absent.", low=1, high=MAX_VERIFY_ROUNDS)
    ] = None,
    needs: Annotated[Texts, option("CAPABILITY", "What the node must have. Repeatable.")] = None,
    after: Annotated[Texts, option("ID", "A task that must complete first. Repeatable.")] = None,
    priority: Annotated[int | None, option("N", "Higher runs first; 0 if absent.", low=-_INT32)] = None,
    approval: Annotated[bool, typer.Option("--approval", help="Wait for `taskyard approve`.")] = False,
    approval_reason: Annotated[Text, option("TEXT", "Why it needs approval. Implies --approval.")] = None,
    max_attempts: Annotated[
        int | None, option("N", "Attempts before it fails; 3 if absent.", low=1, high=MAX_ATTEMPTS)
    ] = None,
    backoff: Annotated[Text, option("KIND", "The wait between attempts: exponential or linear.")] = None,
    timeout: Annotated[Text, option("DURATION", "For each attempt, such as 10m; 1h if absent.")] = None,
    budget: BudgetFlag = None,
    key: Annotated[Text, filled_option("KEY", "An idempotency key: a second submission is refused.")] = None,
    label: Annotated[Texts, option("KEY=VALUE", "A tag to filter lists by. Repeatable.")] = None,
    name: Annotated[Text, option("NAME", "A short name, shown in lists.")] = None,
    payload: Annotated[Text, option("JSON|@FILE", "Structured input: a JSON object.")] = None,
    output_schema: Annotated[Text, filled_option("JSON|@FILE", "A JSON Schema for the answer.")] = None,
    node: Annotated[Text, filled_option("NODE", "The only node that may run it.")] = None,
    fallback: Annotated[Texts, option("NAME", "An executor for when the first is out. Repeatable.")] = None,
    concurrency_key: Annotated[
        Text, filled_option("KEY", "Tasks with the same key run one at a time.")
    ] = None,
    start_at: Annotated[Text, option("TIME", "Not before this: '2030-01-31 09:00', or 2h from now.")] = None,
    follows: Annotated[Text, filled_option("ID", "Continue this task's commit and conversation.")] = None,
    automatic: Annotated[
        bool,
        typer.Option("--automatic", help="The text is someone else's: pass it through the prompt guard."),
    ] = False,
    participant: Annotated[Text, option("ID", "The AI participant that it is assigned to.")] = None,
    task_type: Annotated[Text, option("TYPE", "What is asked of the participant.")] = None,
    reference_type: Annotated[Text, option("TYPE", "It is about a work_item, proposal or comment.")] = None,
    reference_id: Annotated[Text, option("ID", "The id of what it is about.")] = None,
) -> TaskSpec:
    return TaskSpec(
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
        participant_id=participant or "",
        task_type=task_type or "",
        reference_type=reference_type or "",
        reference_id=reference_id or "",
    )


with_task_flags = flag_group("spec", _spec)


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
