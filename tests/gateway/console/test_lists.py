"""Acting on many tasks, and opening one while offline."""

from playwright.async_api import expect

from taskyard import TaskSpec
from tests.gateway.console.pages import button, confirm, link, panel


def held(prompts):
    return [TaskSpec(executor="nobody", prompt=prompt, approval=True) for prompt in prompts]


async def test_only_the_ticked_tasks_that_a_search_shows_are_acted_on(page, tenant, client):
    await client.submit_many(held(["Needle"] * 3 + ["Hay"] * 32))
    await page.goto(f"/panel/{tenant.project}/approval")
    await page.get_by_label("Select all on this page").check()
    await expect(button(page, "Approve 35")).to_be_visible()
    await page.get_by_label("Search").fill("needle")
    await button(page, "Reject 3").click()
    await expect(page.get_by_role("dialog").get_by_text("Needle")).to_have_count(3)
    await button(page, "Back").click()
    await button(page, "Approve 3").click()
    await confirm(page, "Approve")
    assert (await client.status()).awaiting_approval == 32


async def test_approving_all_of_the_last_page_leads_to_the_one_before(page, tenant, client):
    await client.submit_many(held(["Oldest"] + ["Newer"] * 50))
    await page.goto(f"/panel/{tenant.project}/approval")
    await link(page, "Older").click()
    await expect(link(page, "Oldest")).to_be_visible()
    await page.get_by_label("Select all on this page").check()
    await button(page, "Approve 1").click()
    await confirm(page, "Approve")
    await expect(page.get_by_role("list", name="Tasks").get_by_role("listitem")).to_have_count(50)


async def test_a_task_that_was_opened_offline_loads_once_online(page, tenant, client):
    await client.submit_many(held(["First"]))
    await page.goto(f"/panel/{tenant.project}/tasks")
    await expect(link(page, "First")).to_be_visible()
    await page.context.set_offline(True)
    async with page.expect_event("requestfailed", lambda request: "healthz" in request.url):
        await link(page, "First").click()
    await page.context.set_offline(False)
    await expect(panel(page)).to_contain_text("It needs approval")


async def test_so_does_one_that_was_opened_while_the_gateway_was_away(page, tenant, client):
    await client.submit_many(held(["First"]))
    await page.goto(f"/panel/{tenant.project}/tasks")
    await expect(link(page, "First")).to_be_visible()
    await page.route("**", lambda route: route.abort())
    async with page.expect_event("requestfailed", lambda request: "healthz" in request.url):
        await link(page, "First").click()
    await page.unroute_all()
    await expect(panel(page)).to_contain_text("It needs approval")


async def test_a_run_that_was_handed_back_did_not_fail(page, tenant, client):
    tenant.start_node('[executors.sh]\nkind = "cmd"\nargv = ["sh"]')
    task = await client.submit(TaskSpec(executor="sh", prompt="sleep 600"))
    await page.goto(f"/panel/{tenant.project}/tasks?task={task.id}&tab=timeline")
    await expect(panel(page)).to_contain_text("Run 1 started")
    await client.set_node_mode((await client.get(task.id)).node_id, "NODE_MODE_DRAINED")
    await expect(panel(page)).to_contain_text("Run 1 was handed back")
    await expect(link(panel(page), "Resume a node")).to_be_visible()


async def test_the_button_in_a_blocker_raises_the_cap(page, tenant, client):
    await page.request.patch(
        f"/api/projects/{tenant.project}",
        data={"settings": {"max_running": 1}},
        headers={"authorization": f"Bearer {tenant.yard.token}"},
    )
    tenant.start_node('slots = 2\n[executors.sh]\nkind = "cmd"\nargv = ["sh"]')
    _, second = await client.submit_many(
        [TaskSpec(executor="sh", prompt=each) for each in ("sleep 600", "true")]
    )
    await page.goto(f"/panel/{tenant.project}/tasks?task={second.id}")
    await button(panel(page), "Project limits").click()
    await confirm(page, "Save", Running_tasks="2")
    await expect(panel(page).locator(".bar")).to_contain_text("Completed")
