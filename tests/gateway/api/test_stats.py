import pytest

from taskyard.errors import TaskyardError
from taskyard.v1 import stats_service_pb2 as stats
from tests.support.calls import echo


async def test_the_gateway_fills_in_defaults_and_refuses_too_many_periods(client):
    await client.submit(echo())
    answer = await client.call(stats.GetStatsRequest())
    assert (len(answer.periods), answer.period_length.seconds, answer.total.submitted) == (24, 3600, 1)
    with pytest.raises(TaskyardError, match="from 1 to 366"):
        await client.call(stats.GetStatsRequest(periods=367))
