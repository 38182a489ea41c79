"""Schedules, participants, nodes and webhooks' deliveries."""

import re
from uuid import uuid4

from playwright.async_api import expect

from taskyard import TaskSpec
from taskyard.v1 import participant_service_pb2 as participants
from taskyard.v1 import task_pb2 as tasks
from taskyard.v1 import webhook_service_pb2 as webhooks
from taskyard.v1.schedule_service_pb2 import Schedule
from tests.gateway.console.browser import PHONE
from tests.gateway.console.pages import audit, button, confirm, link, panel, show
from tests.gateway.http.support import GITHUB_TOKEN
from tests.support.played_node import played_node
from tests.webhooks.helpers import NODE
from tests.webhooks.receiver import Receiver


async def refused(page, verb, why, **fields):
    dialog = page.get_by_role("dialog")
    for label, value in fields.items():
        await dialog.get_by_label(label).first.fill(value)
    await button(dialog, verb).click()
    await expect(dialog.get_by_role("alert")).to_contain_text(why)


async def test_an_edit_of_a_schedule_clears_what_was_emptied_and_keeps_the_rest(page, tenant, client):
    spec = TaskSpec(
        executor="nowhere",
        prompt=f"Use\n{GITHUB_TOKEN}",
        priority=4,
        max_attempts=2,
        approval=True,
        backoff="BACKOFF_LINEAR",
    )
    spec.MergeFrom(TaskSpec(budget={"tokens": 900, "cost_usd": 2}, needs=["gpu"], labels={"a": "1, 2"}))
    await client.create_schedule(Schedule(name="leap", cron="0 6 29 2 *", spec=spec))
    await page.goto(f"/panel/{tenant.project}/schedules")
    await expect(page.get_by_role("table")).to_contain_text(re.compile(r"No (online )?node.*29 Feb 20\d\d"))
    await link(page.get_by_role("table"), "leap").click()
    await expect(page.locator(".settings")).to_contain_text("BackoffLinear")
    await button(page, "Edit").click()
    await page.get_by_label("Wait for approval").uncheck()
    await confirm(page, "Save", Time_zone="Asia/Kolkata ", Priority="", Budget="", Capabilities="linux")

    spec.priority, spec.approval, spec.budget.cost_usd, spec.needs[:] = 0, False, 0, ["linux"]
    saved = await client.schedule("leap")
    assert (saved.spec, saved.time_zone) == (spec, "Asia/Kolkata")
    await button(page, "Run now").click()
    await button(panel(page), "Close the task").click()
    await button(page, "Run now").click()
    await confirm(page, "Run anyway")
    await button(panel(page), "Close the task").click()
    await expect(page.get_by_role("row", name="run by")).to_have_count(2)
    await audit(page)


async def test_a_participant_with_an_executor_and_a_url_gets_work_until_it_is_deactivated(
    page, tenant, client
):
    tenant.start_node(NODE)
    await client.submit(TaskSpec(executor="nowhere", prompt="Not the participant's"))
    with Receiver() as receiver:
        await page.goto(f"/panel/{tenant.project}/participants")
        await button(page, "New participant").click()
        await confirm(page, "Create", Id="coder", Model="large", Executor="echo", Webhook_URL=receiver.url)
        await button(page, "Done").click()
        await button(page, "Edit").click()
        await confirm(page, "Save", Model="", Executor="other")
        await button(page, "Give work").click()
        await confirm(page, "Give", Id_in="ISSUE-7", Prompt="Fix the login")
        id = (await receiver.next()).body["task_id"]
    await expect(page.get_by_role("list", name="Tasks").get_by_role("listitem")).to_have_count(1)

    await page.go_back()
    await button(page, "Edit").click()
    await page.get_by_label("Remove its webhook").check()
    await refused(page, "Save", "Nothing serves", Executor="")
    await button(page, "Back").click()
    await button(page, "Deactivate").click()
    await confirm(page, "Deactivate")
    assert (await client.get(id)).status == tasks.TASK_STATUS_CANCELLED
    (coder,) = (await client.call(participants.ListParticipantsRequest())).participants
    assert (coder.has_webhook, coder.settings.model) == (True, "")


async def test_deliveries_show_their_next_try_and_that_they_are_paused(new_page, tenant, client):
    tenant.start_node(NODE)
    page = await new_page(tenant.yard, tenant.yard.token, viewport=PHONE)
    with Receiver() as receiver:
        receiver.status = 500
        await client.call(webhooks.CreateWebhookRequest(name="alerts", url=receiver.url))
        await client.call(webhooks.PingWebhookRequest(name="alerts"))
        await page.goto(f"/panel/{tenant.project}/webhooks/alerts")
        await expect(page.locator("[data-name='Next try'] time")).to_be_visible()
        await show(page, f"/panel/{tenant.project}/webhooks")
        await button(page, "Edit").click()
        await refused(page, "Save", "at least one event", Events=" , ")
        await button(page, "Back").click()
        await button(page, "Pause").click()
        await link(page.get_by_role("table"), "alerts").click()
        await expect(page.get_by_role("table")).to_contain_text("When it is resumed")
        await button(page.locator(".notice", has_text="is paused"), "Resume").click()
        await expect(page.get_by_role("main")).not_to_contain_text("is paused")


async def test_namesakes_are_told_apart_a_gone_one_is_removed_and_an_account_resumes(page, tenant, client):
    executors = [{"name": "agent", "account": f"{tenant.project} 50%?"}]
    async with played_node(tenant, id=(gone := str(uuid4())), name="laptop") as node:
        await node.read()
    async with played_node(tenant, name="laptop", executors=executors) as node:
        await client.submit(TaskSpec(executor="agent", prompt="Go"))
        limit = tasks.Failure(code=tasks.FAILURE_CODE_QUOTA_EXCEEDED, retry_after={"seconds": 999})
        await node.finish(await node.take(), failure=limit)
        await page.goto(f"/panel/{tenant.project}/nodes")
        await expect(page.get_by_role("navigation", name="Main")).to_contain_text(f"laptop ({gone[:8]}")
        await button(page.get_by_role("row", name=gone[:8]), "Remove").click()
        await confirm(page, "Remove")
        await expect(page.get_by_role("row", name="laptop")).to_have_count(1)
        await button(page, "Cordon").click()
        await expect(page.get_by_role("table")).to_contain_text("Cordoned")
        await button(page, "Resume now").click()
        await expect(page.locator(".notice.account")).to_have_count(0)
