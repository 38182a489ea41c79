"""Amending real work in a repository."""

from tests.node.helpers import completed, failed, running_node, script, shell_config
from tests.support.programs import need
from tests.support.repos import make_repo


async def test_amendments_go_on_from_work_that_failed_its_checks_and_then_from_each_other(
    shared_yard, tmp_path
):
    need("bwrap")
    repo = make_repo(tmp_path / "repo")
    async with running_node(shared_yard, shell_config(tmp_path)) as (_, client):
        spec = script("echo first >> log", repo=str(repo), verify=["grep -q second log"])
        first = await failed(client, spec, "VERIFY_FAILED")
        await completed(client, (await client.amend(first.id, "echo second >> log")).task)
        last = await completed(client, (await client.amend(first.id, "echo third >> log; cat log")).task)
    assert last.result.output == "first\nsecond\nthird\n"
