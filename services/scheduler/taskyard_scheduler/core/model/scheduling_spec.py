"""What scheduling needs to know of a spec, parsed once and shared by all tasks that agree on it."""

from functools import lru_cache
from typing import NamedTuple

from taskyard._support.limits import DEFAULT_MAX_ATTEMPTS
from taskyard.v1.task_pb2 import NETWORK_NARROW, NETWORK_OPEN
from taskyard_common.features import (
    ATTACHMENTS,
    LANDING,
    MODELS,
    NARROW_NETWORK,
    OPEN_NETWORK,
    REBASE,
    UNCOMMITTED,
)
from taskyard_common.internal.v1 import stored_pb2
from taskyard_common.models import Choice, choice_for
from taskyard_common.pipelines import LAND_EXECUTOR, PUSH_EXECUTOR

# Few larger ones are cached, and their lanes are not kept once empty.
SMALL_BYTES = 2048


class Requirement(NamedTuple):
    """What decides which nodes can run a task."""

    executors: tuple[str, ...]
    needs: frozenset[str]
    repos: tuple[str, ...]
    checks: frozenset[str]
    node: str
    features: frozenset[str] = frozenset()
    # The executors that are asked for a model or an effort.
    choices: tuple[tuple[str, Choice], ...] = ()


class SchedulingSpec:
    """A stored SchedulingFields, with what the hot path reads as plain attributes."""

    __slots__ = (
        "approval",
        "automatic",
        "best_of",
        "concurrency_key",
        "encoded",
        "fields",
        "for_participant",
        "priority_key",
        "pull_request",
        "requirement",
    )

    def __init__(self, encoded: bytes) -> None:
        self.encoded = encoded
        self.fields = fields = stored_pb2.SchedulingFields.FromString(encoded)
        self.approval = fields.approval
        self.for_participant = bool(fields.participant_id or fields.task_type)
        self.automatic = fields.automatic
        self.best_of = fields.best_of
        self.pull_request = fields.pull_request
        self.concurrency_key = fields.concurrency_key
        # Added to a sequence number, this orders tasks by priority and then by age.
        self.priority_key = -fields.priority << 48
        self.requirement = Requirement(
            executors=(fields.executor, *fields.fallback_executors),
            needs=frozenset(fields.needs),
            repos=tuple(filter(None, (fields.repo, fields.source.origin))),
            checks=frozenset(fields.verify),
            node=fields.node,
            features=_features(fields),
            choices=_choices(fields),
        )

    @property
    def max_attempts(self) -> int:
        return self.fields.max_attempts or DEFAULT_MAX_ATTEMPTS


def _choices(fields: stored_pb2.SchedulingFields) -> tuple[tuple[str, Choice], ...]:
    pairs = ((name, choice_for(fields, name)) for name in (fields.executor, *fields.fallback_executors))
    return tuple(pair for pair in pairs if any(pair[1]))


def _features(fields: stored_pb2.SchedulingFields) -> frozenset[str]:
    needed = {LANDING: fields.executor in (LAND_EXECUTOR, PUSH_EXECUTOR), REBASE: fields.HasField("rebase")}
    needed |= {
        MODELS: bool(_choices(fields)),
        ATTACHMENTS: bool(fields.attachments),
        UNCOMMITTED: fields.uncommitted,
        NARROW_NETWORK: fields.network == NETWORK_NARROW,
        OPEN_NETWORK: fields.network == NETWORK_OPEN and not fields.automatic,
    }
    return frozenset(name for name, is_needed in needed.items() if is_needed)


_small_spec = lru_cache(maxsize=4096)(SchedulingSpec)
_large_spec = lru_cache(maxsize=64)(SchedulingSpec)


def shared_scheduling_spec(encoded: bytes) -> SchedulingSpec:
    return _small_spec(encoded) if len(encoded) <= SMALL_BYTES else _large_spec(encoded)


def scheduling_spec_of(encoded_spec: bytes) -> SchedulingSpec:
    fields = stored_pb2.SchedulingFields.FromString(encoded_spec)
    fields.DiscardUnknownFields()
    return shared_scheduling_spec(fields.SerializeToString())
