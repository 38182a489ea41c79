import json

import pytest

from taskyard._support.protojson import to_json
from taskyard.errors import TaskyardError
from taskyard.v1.node_service_pb2 import ConnectRequest
from taskyard_gateway.validation.node_messages import check_register, sanitise


def test_lengths_of_time_in_the_wrong_unit_still_show_as_json():
    request = ConnectRequest()
    request.results.add().result.evidence.duration.seconds = 3600 * 10**9
    request.results.add().result.receipt.checks.add().duration.nanos = 2 * 10**9
    request.results.add().result.receipt.original_checks.add().duration.nanos = 2 * 10**9
    request.results.add().failure.retry_after.nanos = 2 * 10**9
    request.results.add().result.evidence.duration.seconds = 5
    request.results.add()
    sanitise(request, request.ByteSize())
    *_, sound, empty = json.loads(to_json(request))["results"]
    assert sound["result"]["evidence"]["duration"] == "5s"
    assert "result" not in empty and "failure" not in empty


@pytest.mark.parametrize(
    "executor", [{"name": "rival/codex"}, {"name": "a", "account": "rival/codex"}, {"name": "taskyard/codex"}]
)
def test_no_node_can_offer_the_account_of_another_workspace(executor):
    register = {"protocol_version": 1, "offer": {"id": "a", "slots": 1, "executors": [executor]}}
    with pytest.raises(TaskyardError, match="has a slash"):
        check_register(ConnectRequest(register=register))
