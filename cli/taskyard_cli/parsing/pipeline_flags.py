"""The flags that describe a pipeline."""

from collections.abc import Sequence
from functools import partial

from taskyard._support.limits import MAX_ATTEMPTS
from taskyard.v1.pipeline_service_pb2 import PipelineSpec
from taskyard.v1.task_pb2 import Network
from taskyard_cli.parsing import values
from taskyard_cli.parsing.control_flags import control_flags, set_controls
from taskyard_cli.parsing.flags import NON_EMPTY, Bounded, flag_group, option, parsed, switch
from taskyard_common.pipelines import MAX_ROUNDS, MAX_SUBTASKS


def _spec(
    executor: str | None,
    repo: str | None,
    ref: str | None,
    verify: Sequence[str],
    into: str | None,
    create: bool,
    pr: bool,
    planner: str | None,
    worker: Sequence[str],
    reviewer: str | None,
    merger: str | None,
    approve_plan: bool,
    approve_delivery: bool,
    approval: bool,
    budget: str | None,
    max_subtasks: int | None,
    plan_rounds: int | None,
    review_rounds: int | None,
    max_attempts: int | None,
    timeout: str | None,
    no_questions: bool,
    answer_timeout: str | None,
    stall_timeout: str | None,
    needs: Sequence[str],
    priority: int | None,
    key: str | None,
    label: Sequence[str],
    automatic: bool,
    network: str | None,
    model: Sequence[str],
    effort: Sequence[str],
    attach: Sequence[str],
    uncommitted: bool,
) -> PipelineSpec:
    spec = PipelineSpec(
        executor=executor or "",
        repo=repo or "",
        ref=ref or "",
        verify=verify,
        into=into or "",
        create=create,
        pull_request=pr,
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
        no_questions=no_questions,
        answer_timeout=parsed("--answer-timeout", values.parse_duration, answer_timeout),
        stall_timeout=parsed("--stall-timeout", values.parse_duration, stall_timeout),
        needs=values.split_commas(needs),
        priority=priority or 0,
        idempotency_key=key or "",
        labels=parsed("--label", values.parse_labels, label),
        automatic=automatic,
        network=parsed("--network", partial(values.parse_enum, Network.DESCRIPTOR), network),
    )
    set_controls(spec, model, effort, attach, uncommitted)
    return spec


with_pipeline_flags = flag_group(
    "spec",
    _spec,
    option("--executor -e", "NAME", "The executor of any stage that names none."),
    option("--repo", "PATH|URL", "The git repository. Without one the outcome is a text.", type=NON_EMPTY),
    option("--ref", "REF", "The branch, tag or commit to start from; HEAD if absent.", type=NON_EMPTY),
    option("--verify", "CMD", "A check for each subtask and the outcome. Repeatable.", multiple=True),
    option("--into", "BRANCH", "Land the outcome on this branch.", type=NON_EMPTY),
    switch("--create", "Make that branch if it does not exist."),
    switch("--pr", "Open a pull request with the outcome, in place of landing it."),
    option("--planner", "NAME", "The executor that plans."),
    option("--worker", "NAME", "One that may get subtasks; all agents if absent. Repeatable.", multiple=True),
    option("--reviewer", "NAME", "The one that reviews; another agent if absent."),
    option("--merger", "NAME", "The one that resolves conflicts or combines texts."),
    *control_flags("planner, worker, reviewer, merger or an executor"),
    switch("--approve-plan", "Hold each plan for approval."),
    switch("--approve-delivery", "Hold the final commit for approval before it lands."),
    switch("--approval", "Wait for approval before planning."),
    option("--budget", "AMOUNT", "A limit for all stages: 5usd, 200k (tokens) or both."),
    option(
        "--max-subtasks", "N", f"The most subtasks; {MAX_SUBTASKS} if absent.", type=Bounded(1, MAX_SUBTASKS)
    ),
    option("--plan-rounds", "N", "Tries at a plan; 3 if absent.", type=Bounded(1, MAX_ROUNDS)),
    option("--review-rounds", "N", "Reviews of a subtask; 3 if absent.", type=Bounded(1, MAX_ROUNDS)),
    option("--max-attempts", "N", "Attempts at each step; 3 if absent.", type=Bounded(1, MAX_ATTEMPTS)),
    option("--timeout", "DURATION", "For each attempt, such as 10m; 1h if absent."),
    switch("--no-questions", "Nobody is there to answer: an agent must decide or give up."),
    option("--answer-timeout", "DURATION", "How long a question may stay open; 1d if absent."),
    option("--stall-timeout", "DURATION", "Restart a step this long silent; 20m if absent."),
    option("--needs", "CAPABILITY", "What each step's node must have. Repeatable.", multiple=True),
    option("--priority", "N", "Higher runs first; 0 if absent.", type=Bounded(1 - 2**31)),
    option("--key", "KEY", "An idempotency key: a second submission is refused.", type=NON_EMPTY),
    option("--label", "KEY=VALUE", "A tag to filter lists by. Repeatable.", multiple=True),
    option("--network", "KIND", "open for the whole internet, or narrow: the default on a repository."),
    switch("--automatic", "The goal is someone else's: pass it through the prompt guard."),
)
