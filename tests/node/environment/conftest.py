import pytest

from tests.node.environment.support import Site
from tests.node.helpers import leftovers, running_node, shell_config
from tests.support.programs import need
from tests.support.waiting import eventually


@pytest.fixture(scope="module", params=["sandbox", "host"])
async def site(request, shared_yard, tmp_path_factory):
    if request.param == "sandbox":
        need("bwrap")
    shared = tmp_path_factory.mktemp("shared")
    top = f'isolation = "{request.param}"\nfree_form_checks = true'
    tables = f"""
[repositories."{shared}/cached*"]
caches = ["CACHE"]
[repositories."{shared}/copied*"]
copy = [".env"]
[repositories."{shared}/overridden"]
setup = "echo node > made"
env = {{ WHO = "node" }}
"""
    async with running_node(shared_yard, shell_config(shared, top, tables)) as (node, client):
        yield Site(request.param, shared, node, client)
        await eventually(lambda: not leftovers(node), "every attempt's folder to be removed")
        assert "attempt crashed" not in node.output()
