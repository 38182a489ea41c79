"""Starts, stops and pauses attempts as the scheduler and the lease say."""

import asyncio
from collections.abc import Callable, Mapping
from typing import NoReturn

import structlog

from taskyard.v1.node_service_pb2 import (
    AttemptRef,
    ConnectRequest,
    ConnectResponse,
    WarmRepository,
)
from taskyard.v1.task_pb2 import FAILURE_CODE_HANDED_BACK, Failure
from taskyard_common.service.outbox import Outbox
from taskyard_node.attempts.resources import NodeResources
from taskyard_node.contract import AnyExecutor
from taskyard_node.daemon.slots import Slots
from taskyard_node.webhooks.deliveries import WebhookDeliveries

log = structlog.get_logger()

# One sweep stands in for a timer per attempt, which would cost more than a small task does.
_SWEEP_SECONDS = 0.2


class Node:
    def __init__(self, resources: NodeResources, executors: Mapping[str, AnyExecutor], once: bool) -> None:
        self._resources, self._once = resources, once
        self._attempts, self._reports, self._clock = resources.attempts, resources.reports, resources.clock
        self._slots = Slots(resources, executors)
        self.deliveries = WebhookDeliveries(resources.gateways, executors.values())
        self.listeners: list[Callable[[ConnectResponse], None]] = []
        self._leaving = False
        self._took_its_task = False
        resources.logs.on_too_large = self._log_too_large

    @property
    def completed(self) -> int:
        return self._reports.completed

    @property
    def finished(self) -> bool:
        """Whether a node that runs one task has done so, and its result is acknowledged."""
        return self._took_its_task and not self._attempts and not self._reports.unacknowledged

    def held(self) -> list[AttemptRef]:
        running = [
            (each.assignment.task_id, token) for token, each in self._attempts.items() if not each.dropped
        ]
        running += [(each.task_id, token) for token, each in self._slots.prefetched.items()]
        ended = [(result.task_id, token) for token, result in self._reports.unacknowledged.items()]
        return [AttemptRef(task_id=task_id, attempt_token=token) for task_id, token in running + ended]

    def warm(self) -> list[WarmRepository]:
        return self._resources.environments.warm()

    def open_stream(self) -> Outbox[ConnectRequest]:
        self._slots.give_back_all()  # The claim below must count all that the node holds.
        self._resources.window.reset()
        outbox = self._reports.open_stream()
        for attempt in self._attempts.values():
            attempt.resend_updates()
        if self._leaving:
            outbox.batch().leaving = True
        elif self._reports.claiming:
            outbox.batch().claim += max(0, self._resources.config.slots - len(self._attempts))
        return outbox

    def close_stream(self) -> None:
        self._reports.close_stream()

    def receive(self, response: ConnectResponse) -> None:
        for listener in self.listeners:
            listener(response)
        self._reports.forget(response.accepted)
        self._resources.window.acknowledged()
        if response.cancels:  # First, or they would start in the slots of those that are dropped.
            self._slots.cancel(response.cancels)
        for token in (*response.refused, *response.cancels):
            self._reports.forget([token])
            if attempt := self._attempts.get(token):
                attempt.drop()
        if assignments := response.assignments:
            self._slots.take(assignments)
            if self._once:
                self._reports.claiming = False
                self._took_its_task = True
            if self._leaving:  # They were sent before the scheduler knew.
                self._slots.give_back_all()
                for assignment in assignments:
                    if attempt := self._attempts.get(assignment.attempt_token):
                        attempt.stop(_handed_back("The node is shutting down"))
        for amend in response.amends:
            if attempt := self._attempts.get(amend.attempt_token):
                attempt.amend(amend)
        for answer in response.answers:
            if attempt := self._attempts.get(answer.attempt_token):
                attempt.answer(answer.question)
        for stop in response.stops:
            self._slots.give_back([stop.attempt_token])
            if attempt := self._attempts.get(stop.attempt_token):
                attempt.stop(_handed_back(stop.reason))
        if response.deliveries:
            self.deliveries.take(response.deliveries)
        if response.hand_back:
            self.hand_back("An operator drained the node")

    def _log_too_large(self, token: str) -> None:
        if attempt := self._attempts.get(token):
            attempt.log_too_large()

    def pause(self) -> None:
        if not self._clock.paused:
            self._clock.pause()
            for attempt in self._attempts.values():
                attempt.pause()
            log.warning("paused", cause="the lease is about to end", attempts=len(self._attempts))

    def resume(self) -> None:
        if self._clock.paused:
            self._clock.resume()
            kept = [attempt for attempt in self._attempts.values() if not attempt.stopped]
            for attempt in kept:
                attempt.resume()
            self._slots.fill()
            if kept:
                log.info("resumed", attempts=len(kept))

    def leave(self) -> None:
        self._leaving, self._reports.claiming = True, False
        self._reports.batch().leaving = True
        self._slots.give_back_all()

    def hand_back(self, reason: str) -> None:
        self._slots.give_back_all()
        for attempt in list(self._attempts.values()):
            attempt.stop(_handed_back(reason))

    async def abandon(self) -> None:
        """End whatever still runs, and wait for its folders to be removed."""
        self.close_stream()
        self._slots.give_back_all()
        for attempt in list(self._attempts.values()):
            attempt.drop()
        await asyncio.gather(*self._resources.tasks, return_exceptions=True)

    async def sweep(self) -> NoReturn:
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            for attempt in list(self._attempts.values()):
                attempt.tick()
            self._slots.give_back_overdue()
            self._resources.window.age()


def _handed_back(reason: str) -> Failure:
    return Failure(code=FAILURE_CODE_HANDED_BACK, message=reason)
