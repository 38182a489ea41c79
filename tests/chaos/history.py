"""What clients and executors saw, and the checker of it. Nothing here reads the database."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from taskyard.v1.event_pb2 import EVENT_TYPE_COMPLETED, EVENT_TYPE_PICKED_UP


class Seen(NamedTuple):
    sequence: int
    task_id: str
    type: int
    run: int
    # The failure's code and message, if it has one.
    failure: str = ""


class Outcome(NamedTuple):
    name: str
    # "completed", "unfinished", or the failure's code.
    state: str
    runs: int
    output: str


@dataclass
class History:
    # By task id, its name and the task that it was to wait for.
    acknowledged: dict[str, str] = field(default_factory=dict)
    after: dict[str, str] = field(default_factory=dict)
    # The tasks as waits returned them during the run, and as an export gave them at its end.
    awaited: dict[str, Outcome] = field(default_factory=dict)
    final: dict[str, Outcome] = field(default_factory=dict)
    # The events that each watcher got, and those listed at the end.
    watches: list[list[Seen]] = field(default_factory=list)
    events: list[Seen] = field(default_factory=list)
    # By task id, the lines that a follower got for each run, and how many a whole run logs.
    logs: dict[str, tuple[dict[int, list[int]], int]] = field(default_factory=dict)
    executions: set[str] = field(default_factory=set)
    faults: list[str] = field(default_factory=list)


def check(history, more):
    """By the name of each promise, the ways in which it was broken. `more` has the workload's own."""
    checks = {
        "acknowledged tasks lost": _lost,
        "tasks stored twice": _doubled,
        "tasks with two accepted results": _two_results,
        "tasks started before their dependency ended": _early,
        "gaps or repeats in a watch": _gaps,
    }
    return {promise: list(find(history)) for promise, find in (checks | more).items()}


def _lost(history):
    for id, name in history.acknowledged.items():
        if id not in history.final or history.final[id].name != name:
            yield f"{id} ({name})"


def _doubled(history):
    copies = Counter(outcome.name for outcome in history.final.values())
    return (name for name, count in copies.items() if count > 1)


def _two_results(history):
    completions = defaultdict(set)
    for events in (*history.watches, history.events):
        for event in events:
            if event.type == EVENT_TYPE_COMPLETED:
                completions[event.task_id].add((event.sequence, event.run))
    for id, seen in completions.items():
        if len(seen) > 1 or (id in history.final and history.final[id].state != "completed"):
            yield f"{id} completed at {sorted(seen)} and ended as {history.final.get(id)}"
    for id, outcome in history.awaited.items():
        if history.final.get(id, outcome) != outcome:
            yield f"{id} was {outcome} and then {history.final[id]}"


def _stale_results(history):
    for id, (name, state, runs, output) in history.final.items():
        if state == "completed" and not (
            output in history.executions and output.startswith(f"{name} {runs} ")
        ):
            yield f"{id} ({name}) has {output!r} after {runs} runs"


def _stuck(history):
    """A task may also end by losing too many nodes, or through a dependency that did."""
    for id, outcome in history.final.items():
        if outcome.state not in ("completed", "FAILURE_CODE_NODE_LOST", "FAILURE_CODE_DEPENDENCY_FAILED"):
            yield f"{id} is {outcome}"


def _early(history):
    completed = set()
    for event in history.events:
        if event.type == EVENT_TYPE_COMPLETED:
            completed.add(event.task_id)
        needed = history.after.get(event.task_id)
        if event.type == EVENT_TYPE_PICKED_UP and needed and needed not in completed:
            yield event.task_id


def _gaps(history):
    """There is one project, so its events are numbered with no holes."""
    for number, watch in enumerate(history.watches):
        for before, after in pairwise([0, *(event.sequence for event in watch)]):
            if after != before + 1:
                yield f"watcher {number} got {after} after {before}"
        if watch != history.events:
            odd = sorted(set(watch) ^ set(history.events))
            yield f"watcher {number} and the final list differ in {len(odd)} events, first {odd[:2]}"


def _log_gaps(history):
    for id, (runs, whole) in history.logs.items():
        outcome = history.final.get(id)
        last = outcome.runs if outcome and outcome.state == "completed" else None
        for run in {*runs, last} - {None}:
            lines = runs.get(run, [])
            if lines != list(range(whole if run == last else len(lines))):
                yield f"{id} run {run}: {lines}"


def _stale_answers(history):
    for id, (_, state, runs, output) in history.final.items():
        if state == "completed" and (run := re.fullmatch(r"c\w+ (\d+) \w+", output)) and int(run[1]) != runs:
            yield f"{id} has {output!r} after {runs} runs"


def _unfinished(history):
    return (f"{id} is {outcome}" for id, outcome in history.final.items() if outcome.state == "unfinished")


# The agent never fails. A delivery may clash, or find that someone has pushed. A question expires when a
# clock is far ahead for long enough, and an answer revives it.
_BLAMELESS = re.compile(
    r"FAILURE_CODE_(NODE_LOST|NODE_FAULT|HANDED_BACK|NEEDS_INPUT|UNANSWERED|DEPENDENCY_FAILED|MERGE_CONFLICT"
    r"|VERIFY_FAILED: Nothing landed|REPOSITORY_ERROR: .* moved)"
)


def blamed(history):
    return [event for event in history.events if event.failure and not _BLAMELESS.match(event.failure)]


ON_EMPTY_TASKS = {
    "results from a superseded or unknown run": _stale_results,
    "tasks stuck": _stuck,
    "gaps or repeats in a followed log": _log_gaps,
}
ON_REPOSITORIES = {
    "results from a superseded run": _stale_answers,
    "tasks stuck": _unfinished,
    "attempts spent on a fault": blamed,
}
