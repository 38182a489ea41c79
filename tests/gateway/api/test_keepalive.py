import time

from taskyard._transport.channels import KEEPALIVE_MS


def test_a_stream_that_is_idle_for_six_keepalive_periods_is_not_dropped(new_yard):
    yard = new_yard(lease_seconds=3600).start()
    node = yard.start_node()
    time.sleep(6.5 * KEEPALIVE_MS / 1000)  # There is no condition to wait on: nothing may happen.
    assert node.output().count('"registered"') == yard.gateway.output().count('"linked"') == 1
