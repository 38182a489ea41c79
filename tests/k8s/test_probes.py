"""The plain-text health port of each service."""

import grpc
import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from tests.support.waiting import PATIENCE, until
from tests.support.yard import free_address


def serving(address, service):
    with grpc.insecure_channel(address, [("grpc.max_reconnect_backoff_ms", 100)]) as channel:
        request = HealthCheckRequest(service=service)
        answer = HealthStub(channel).Check(request, timeout=PATIENCE, wait_for_ready=True)
    return answer.status == HealthCheckResponse.SERVING


def test_a_service_is_alive_at_once_and_ready_when_it_can_work(new_yard):
    yard = new_yard()
    scheduler, gateway, node = (free_address() for _ in range(3))
    yard.start_node('[executors.echo]\nkind = "echo"', wait=False, health_listen=node)
    yard.start_gateway(wait=False, health_listen=gateway)
    for address in (gateway, node):
        assert serving(address, "")
        assert not serving(address, "readiness")

    yard.start_scheduler(wait=False, health_listen=scheduler)
    until(lambda: all(serving(each, "readiness") for each in (scheduler, gateway, node)), "all to be ready")

    with pytest.raises(grpc.RpcError) as misspelt:
        serving(node, "ready")
    assert misspelt.value.code() == grpc.StatusCode.NOT_FOUND
    with grpc.insecure_channel(gateway) as channel, pytest.raises(grpc.RpcError) as other:
        channel.unary_unary("/taskyard.v1.FleetService/GetStatus")(b"")
    assert other.value.code() == grpc.StatusCode.UNIMPLEMENTED
