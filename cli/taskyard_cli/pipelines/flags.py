"""The flags that describe a pipeline."""

from typing import Annotated

import typer

from taskyard._support.limits import MAX_ATTEMPTS
from taskyard.v1.pipeline_service_pb2 import PipelineSpec
from taskyard_cli import values
from taskyard_cli.flags import filled_option, flag_group, option, parsed
from taskyard_common.pipelines import MAX_ROUNDS, MAX_SUBTASKS

Text = str | None
Texts = list[str] | None
Number = int | None


def _spec(
    executor: Annotated[
        Text, option("NAME", "The executor of any stage that names none.", "--executor -e")
    ] = None,
    repo: Annotated[
        Text, filled_option("PATH|URL", "The git repository. Without one the outcome is a text.")
    ] = None,
    ref: Annotated[
        Text, filled_option("REF", "The branch, tag or commit to start from; HEAD if absent.")
    ] = None,
    verify: Annotated[Texts, option("CMD", "A check for each subtask and the outcome. Repeatable.")] = None,
    into: Annotated[Text, filled_option("BRANCH", "Land the outcome on this branch.")] = None,
    create: Annotated[bool, typer.Option("--create", help="Make that branch if it does not exist.")] = False,
    planner: Annotated[Text, option("NAME", "The executor that plans.")] = None,
    worker: Annotated[
        Texts, option("NAME", "One that may get subtasks; all agents if absent. Repeatable.")
    ] = None,
    reviewer: Annotated[Text, option("NAME", "The one that reviews; another agent if absent.")] = None,
    merger: Annotated[Text, option("NAME", "The one that resolves conflicts or combines texts.")] = None,
    approve_plan: Annotated[
        bool, typer.Option("--approve-plan", help="Hold each plan for approval.")
    ] = False,
    approve_delivery: Annotated[
        bool, typer.Option("--approve-delivery", help="Hold the final commit for approval before it lands.")
    ] = False,
    approval: Annotated[bool, typer.Option("--approval", help="Wait for approval before planning.")] = False,
    budget: Annotated[Text, option("AMOUNT", "A limit for all stages: 5usd, 200k (tokens) or both.")] = None,
    max_subtasks: Annotated[
        Number, option("N", f"The most subtasks; {MAX_SUBTASKS} if absent.", low=1, high=MAX_SUBTASKS)
    ] = None,
    plan_rounds: Annotated[
        Number, option("N", "Tries at a plan; 3 if absent.", low=1, high=MAX_ROUNDS)
    ] = None,
    review_rounds: Annotated[
        Number, option("N", "Reviews of a subtask; 3 if absent.", low=1, high=MAX_ROUNDS)
    ] = None,
    max_attempts: Annotated[
        Number, option("N", "Attempts at each step; 3 if absent.", low=1, high=MAX_ATTEMPTS)
    ] = None,
    timeout: Annotated[Text, option("DURATION", "For each attempt, such as 10m; 1h if absent.")] = None,
    stall_timeout: Annotated[
        Text, option("DURATION", "Restart a step this long silent; 20m if absent.")
    ] = None,
    needs: Annotated[Texts, option("CAPABILITY", "What each step's node must have. Repeatable.")] = None,
    priority: Annotated[Number, option("N", "Higher runs first; 0 if absent.", low=1 - 2**31)] = None,
    key: Annotated[Text, filled_option("KEY", "An idempotency key: a second submission is refused.")] = None,
    label: Annotated[Texts, option("KEY=VALUE", "A tag to filter lists by. Repeatable.")] = None,
    automatic: Annotated[
        bool,
        typer.Option("--automatic", help="The goal is someone else's: pass it through the prompt guard."),
    ] = False,
) -> PipelineSpec:
    return PipelineSpec(
        executor=executor or "",
        repo=repo or "",
        ref=ref or "",
        verify=verify,
        into=into or "",
        create=create,
        planner=planner or "",
        workers=values.split_commas(worker),
        reviewer=reviewer or "",
        merger=merger or "",
        approve_plan=approve_plan,
        approve_delivery=approve_delivery,
        approval=approval,
        budget=parsed("--budget", values.parse_budget, budget),
        max_subtasks=max_subtasks or 0,
        plan_rounds=plan_rounds or 0,
        review_rounds=review_rounds or 0,
        max_attempts=max_attempts or 0,
        timeout=parsed("--timeout", values.parse_duration, timeout),
        stall_timeout=parsed("--stall-timeout", values.parse_duration, stall_timeout),
        needs=values.split_commas(needs),
        priority=priority or 0,
        idempotency_key=key or "",
        labels=parsed("--label", values.parse_labels, label),
        automatic=automatic,
    )


with_pipeline_flags = flag_group("spec", _spec)
