"""Which model and effort a task asks of each of its executors."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from taskyard.v1.task_pb2 import TaskSpec
from taskyard_common.internal.v1.stored_pb2 import SchedulingFields


class Choice(NamedTuple):
    """What is empty is the executor's own."""

    model: str = ""
    effort: str = ""


def choice_for(spec: TaskSpec | SchedulingFields, executor: str) -> Choice:
    """A model's name means something to one provider only, so it does not pass to a fallback."""
    general = Choice(spec.model, spec.effort) if executor == spec.executor else Choice()
    if executor not in spec.executor_models:
        return general
    named = spec.executor_models[executor]
    return Choice(named.model or general.model, named.effort or general.effort)


def hand_to(spec: TaskSpec, executor: str, asked: TaskSpec | SchedulingFields) -> None:
    """Make it a single task for this executor. Each executor keeps the model that `asked` gave it."""
    first = [] if asked.best_of else [asked.executor]
    others = [name for name in (*first, *asked.fallback_executors) if name != executor]
    choices = {name: choice_for(asked, name) for name in (executor, *others)}
    for field in ("best_of", "candidate_executors", "executor_models"):
        spec.ClearField(field)
    spec.executor, spec.fallback_executors[:] = executor, others
    spec.model, spec.effort = choices.pop(executor)
    for name, choice in choices.items():
        if any(choice):
            spec.executor_models[name].model, spec.executor_models[name].effort = choice


def matches(pattern: str, name: str) -> bool:
    """Only a star is special: a model's name may have brackets."""
    first, *rest = pattern.split("*")
    if not rest:
        return name == pattern
    *middle, last = rest
    # Atomic groups, so that no pattern can make this slow.
    inner = "".join(f"(?>.*?{re.escape(part)})" for part in middle)
    return bool(re.fullmatch(f"{re.escape(first)}{inner}.*{re.escape(last)}", name))


def allows(patterns: Iterable[str], name: str) -> bool:
    return not name or any(matches(pattern, name) for pattern in patterns)
