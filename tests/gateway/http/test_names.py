"""Names in a path, which may hold any sign."""

from urllib.parse import quote

import pytest

from taskyard_gateway.http.routes.table import ROUTES
from tests.gateway.http.support import ok

NAMES = ["acme/llm", "a/mode", "50%/%2F?#é +"]


@pytest.mark.parametrize("name", NAMES)
async def test_an_account_is_reached_whatever_its_name_holds(api, shared_yard, name):
    admin = {"authorization": f"Bearer {shared_yard.token}"}
    url = f"/api/accounts/{quote(name, safe='')}"
    assert ok(await api.patch(url, json={"max_running": 0}, headers=admin))["name"] == name
    assert (
        ok(await api.patch(f"/api/accounts/{quote(name)}", json={"resume": True}, headers=admin))["name"]
        == name
    )


async def test_every_route_takes_an_encoded_slash_as_part_of_a_name(api):
    for route in (each for each in ROUTES if each.path_parameters):
        path = route.path.replace(":path", "").format(**dict.fromkeys(route.path_parameters, "x%2Fy"))
        answer = await api.request(route.method, path, json={} if route.has_body else None)
        assert "There is no route" not in answer.text and "x%2Fy" not in answer.text, route.line
        assert answer.status_code != 405 and answer.status_code < 500, route.line
