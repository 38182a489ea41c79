"""The browser's notifications, and adding a chat."""

from playwright.async_api import expect

from taskyard import TaskSpec
from taskyard.v1 import webhook_service_pb2 as api
from taskyard.v1.question_pb2 import Question
from taskyard_common.features import FEATURES
from tests.gateway.console.pages import audit, button, confirm, panel
from tests.gateway.console.test_questions import WAITS
from tests.support.calls import echo
from tests.support.played_node import played_node

# A headless browser shows no notification, and is always in front.
RECORD = """
  document.hasFocus = () => false;
  window.raised = [];
  window.Notification = class {
    static permission = "granted";
    static requestPermission = async () => "granted";
    constructor(title, { body }) { raised.push(Object.assign(this, { title, body })); }
    close() {}
  };
"""


async def test_a_task_that_newly_needs_a_person_raises_one_notification(page, tenant, client):
    await client.submit(echo("Old", approval=True))
    await page.add_init_script(RECORD)
    await page.goto(f"/panel/{tenant.project}/tasks")
    async with page.expect_response("**/api/deadletter?*"):
        await button(page, "Notifications").click()

    task = await client.submit(echo("Ship it", approval=True))
    await page.wait_for_function("() => raised.length")
    assert await page.evaluate("raised.map(({ title, body }) => [title, body])") == [
        [f"{tenant.project}: Task {task.id[:8]} needs approval", "Ship it"]
    ]
    await page.evaluate("raised[0].onclick()")
    await expect(panel(page)).to_contain_text("Ship it")

    async with played_node(tenant, features=FEATURES) as node:
        whole = await client.submit(TaskSpec(executor="played", prompt="Paint", best_of=2))
        await node.finish(await node.take(), failure=WAITS, question=Question(id="1", text="Teal?"))
        await page.wait_for_function("() => raised.length > 1")
    assert await page.evaluate("raised.slice(1).map(({ title, body }) => [title, body])") == [
        [f"{tenant.project}: Task {whole.id[:8]} has a question", "Teal?"]
    ]

    await page.reload()
    await expect(button(page, "Notifications")).to_have_attribute("aria-pressed", "true")


async def test_a_chat_is_added_with_its_usual_events(page, tenant, client):
    await page.goto(f"/panel/{tenant.project}/webhooks")
    await button(page, "New webhook").click()
    await page.get_by_label("Receiver").select_option(label="Slack")
    await confirm(page, "Create", Name="team", URL="https://chat.test/hook")
    await expect(page.get_by_role("row", name="team")).to_contain_text("Slack")
    await audit(page)
    (chat,) = (await client.call(api.ListWebhooksRequest())).webhooks
    assert chat.format == api.WEBHOOK_FORMAT_SLACK and "ai.task_asked" in chat.events
