"""The models and efforts that a node's executors allow."""

from collections.abc import Iterable
from typing import NamedTuple

from taskyard.v1.node_service_pb2 import ExecutorOffer
from taskyard_common.models import Choice, allows


class ModelOffer(NamedTuple):
    executor: str
    models: tuple[str, ...]
    efforts: tuple[str, ...]

    def allows(self, choice: Choice) -> bool:
        return allows(self.models, choice.model) and allows(self.efforts, choice.effort)


def model_offers(executors: Iterable[ExecutorOffer]) -> frozenset[ModelOffer]:
    return frozenset(ModelOffer(each.name, tuple(each.models), tuple(each.efforts)) for each in executors)
