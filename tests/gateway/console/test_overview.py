"""What pays off, from a real node's run to the page."""

import json
from datetime import datetime
from urllib.parse import parse_qs, urlsplit
from zoneinfo import ZoneInfo

from playwright.async_api import expect

from taskyard import TaskSpec
from tests.gateway.console.browser import PHONE
from tests.gateway.console.pages import audit, link
from tests.support.played_node import played_node
from tests.support.repos import make_repo


async def test_a_merged_task_shows_with_its_times_and_links_keep_the_viewers_day(
    new_page, tenant, client, tmp_path
):
    repo, argv = make_repo(tmp_path / "repo"), ["sh", "-c", "echo new > a.txt"]
    tenant.start_node(f'repos = ["{repo}"]\n[executors.job]\nkind = "cmd"\nargv = {json.dumps(argv)}\n')
    task = await client.submit(
        TaskSpec(executor="job", prompt="Add it", repo=str(repo), verify=["grep new a.txt"])
    )
    result = (await client.wait(task.id)).result
    timing = result.evidence.timing
    parts = (timing.setup_ms, timing.agent_ms, timing.checks_ms)
    assert all(parts) and sum(parts) <= result.evidence.duration.ToMilliseconds() + 3
    await client.wait((await client.merge(task.id, into="main")).id)

    page = await new_page(tenant.yard, tenant.yard.token, viewport=PHONE, timezone_id="Asia/Kolkata")
    await page.goto(f"/panel/{tenant.project}/overview?range=week")
    table = page.locator(".payoffs")
    for column in ("Verified", "Merged"):
        await expect(table.locator(f"[data-name={column}]")).to_contain_text("100%")
    await expect(table.locator("[data-name=Agent]")).to_contain_text("s")
    await audit(page)
    await link(table, "job").click()
    await expect(page.get_by_role("list", name="Tasks")).to_contain_text("Add it")
    (since,) = parse_qs(urlsplit(page.url).query)["created_after"]
    assert f"{datetime.fromisoformat(since).astimezone(ZoneInfo('Asia/Kolkata')):%a %H:%M}" == "Mon 00:00"


async def test_tokens_without_prices_do_not_look_free(page, tenant, client):
    async with played_node(tenant, repos=["/repo"]) as node:
        await client.submit(TaskSpec(executor="played", prompt="Work", repo="/repo"))
        await node.finish(await node.take(), result={}, usage={"input_tokens": 1000})
    await page.goto(f"/panel/{tenant.project}/overview")
    await expect(page.locator(".payoffs [data-name=Cost]")).to_have_text("No prices")
