"""The answers of calls on many tasks."""

from collections.abc import Sequence
from typing import Any

from taskyard.v1.task_service_pb2 import RetryTasksResponse


def joined(answers: Sequence[Any]) -> Any:
    """One answer for all that these calls did."""
    whole = type(answers[0])()
    for each in answers:
        whole.MergeFrom(each)
    whole.ClearField("next_page_token")
    if isinstance(whole, RetryTasksResponse):
        whole.revived = sum(each.revived for each in answers)
    return whole
