"""Every view, with markup in all that a user or a node can write."""

import json
import re
from pathlib import Path

from playwright.async_api import expect

from taskyard import TaskSpec
from taskyard.v1.access_service_pb2 import GetIdentityRequest, ListTokensRequest
from taskyard.v1.webhook_service_pb2 import ListWebhooksRequest
from tests.gateway.console.browser import PHONE
from tests.gateway.console.pages import MARKUP, audit, button, confirm, inert, link, menu, panel, show
from tests.support.repos import make_repo


async def test_markup_in_a_task_stays_text_and_an_artifact_only_downloads(new_page, tenant, client, tmp_path):
    repo, name = make_repo(tmp_path / "repo"), f"{MARKUP}.html"
    script = 'cat; echo "$0" > "$0"; echo "<script>alert(1)</script>" > "$TASKYARD_ARTIFACTS/$0"'
    tenant.start_node(
        f'name = "{MARKUP}"\ncapabilities = ["{MARKUP}"]\nrepos = ["{repo}"]\n'
        f'[executors.job]\nkind = "cmd"\nargv = {json.dumps(["sh", "-c", script, name])}\n',
        wait=False,
    )
    spec = TaskSpec(executor="job", prompt=f"{MARKUP} \u202e", repo=str(repo), verify=[f"echo '{MARKUP}'"])
    spec.MergeFrom(TaskSpec(labels={"note": MARKUP}, approval=True, approval_reason=MARKUP))
    spec.payload["note"] = MARKUP
    task = await client.submit(spec)
    await client.amend(task.id, MARKUP)

    page = await new_page(tenant.yard, tenant.yard.token, viewport=PHONE, color_scheme="dark")
    await page.goto(f"/panel/{tenant.project}/tasks")
    await inert(page, page.get_by_role("list", name="Tasks"))
    await audit(page)
    await link(page.get_by_role("main"), MARKUP).click()
    await inert(page, panel(page).locator(".notice"))
    await expect(panel(page)).to_contain_text("U+202E")
    await button(page, "Approve").click()
    await inert(page, page.get_by_role("dialog"))
    await audit(page)
    await confirm(page, "Approve", Reason=MARKUP)
    await expect(panel(page).locator(".bar")).to_contain_text("Completed")

    for tab in ("Conversation", "Details", "Timeline", "Diff", "Checks", "Artifacts"):
        await link(panel(page), tab).click()
        await inert(page, panel(page).locator(".tabs ~ :is(.scroll, .virtual, .patch)"))
        await audit(page)
    async with page.expect_download() as started:
        await link(panel(page), name).click()
    assert "<script>" in Path(await (await started.value).path()).read_text()

    await button(page, "Close the task").click()
    await button(page, "Menu").click()
    await inert(page, menu(page))
    await link(menu(page), "Nodes").click()
    await inert(page, page.get_by_role("table"))
    await button(page, "Cordon").click()
    await expect(page.get_by_role("table")).to_contain_text("Cordoned")
    await audit(page)
    await button(page, "Drain").click()
    await confirm(page, "Drain")
    await expect(page.get_by_role("table")).to_contain_text("Drained")
    await button(page, "Resume").click()
    await expect(page.get_by_role("table")).to_contain_text("Online")


async def test_a_token_for_the_whole_workspace_is_for_the_one_on_screen(new_page, new_yard):
    yard = new_yard().start()
    yard.cli("workspace", "create", "acme")
    yard.cli("project", "create", "web", "--workspace", "acme")
    page = await new_page(yard, yard.token)
    await page.goto("/panel/web/tokens")
    await button(page, "New token").click()
    await page.get_by_label("Projects").select_option(label="All that you manage in the workspace")
    await confirm(page, "Create", Name="tenant")
    async with yard.client(token=await page.locator(".secret code").inner_text()) as made:
        assert [each.project for each in (await made.call(GetIdentityRequest())).projects] == ["web"]


async def test_tokens_participants_webhooks_and_schedules_are_managed(page, tenant, client):
    await page.goto(f"/panel/{tenant.project}/tokens")
    await button(page, "New token").click()
    await confirm(page, "Create", Name=f"{MARKUP} {tenant.project}")
    async with tenant.client(token=await page.locator(".secret code").inner_text()) as made:
        assert (await made.status()).project == tenant.project
    await button(page, "Done").click()
    row = page.get_by_role("row", name=f"{MARKUP} {tenant.project}")
    await inert(page, row)
    await button(row, "Revoke").click()
    await confirm(page, "Revoke")
    await expect(row).to_contain_text("Revoked")
    await audit(page)
    tokens = (await client.call(ListTokensRequest())).tokens
    assert [each.is_active for each in tokens if each.name.endswith(tenant.project)] == [False]

    table = page.get_by_role("table")
    await link(menu(page), "Participants").click()
    await button(page, "New participant").click()
    await confirm(page, "Create", Id="reviewer", Name=MARKUP, Model=MARKUP, Executor="echo")
    await button(table, "Edit").click()
    await confirm(page, "Save", Provider="local")
    await expect(table).to_contain_text(f"local · {MARKUP}")
    await inert(page, table)
    await audit(page)

    await link(menu(page), "Schedules").click()
    await button(page, "New schedule").click()
    await confirm(page, "Create", Name="yearly", Cron="0 0 29 2 *", Prompt=MARKUP, Executor="echo")
    await inert(page, table)
    await button(table, "Pause").click()
    await expect(table).to_contain_text("Paused")
    await audit(page)

    await link(menu(page), "Webhooks").click()
    await button(page, "New webhook").click()
    await confirm(page, "Create", Name="alerts", URL=f"http://{tenant.yard.http_address}/healthz")
    await button(page, "Done").click()
    await button(table, "Ping").click()
    await audit(page)
    await link(table, "alerts").click()
    await expect(table).to_contain_text(re.compile("ping.*Pending"))
    await audit(page)
    await show(page, f"/panel/{tenant.project}/webhooks")
    await button(table, "Delete").click()
    await confirm(page, "Delete")
    assert not (await client.call(ListWebhooksRequest())).webhooks


async def test_secrets_are_managed_and_never_shown(page, tenant, client):
    await page.goto(f"/panel/{tenant.project}/secrets")
    await button(page, "New secret").click()
    await confirm(page, "Create", Name="NPM_TOKEN", Value="canary-0f3a9c1e7b", Repositories=f"/{MARKUP}")
    row = page.get_by_role("row", name="NPM_TOKEN")
    await expect(row).to_contain_text("Only the setup")
    await inert(page, row)
    await audit(page)
    await button(row, "Edit").click()
    await confirm(page, "Save", Repositories="/one\n/two")
    await expect(row).to_contain_text("/one, /two")
    assert "canary" not in await page.content()
    await button(row, "Delete").click()
    await confirm(page, "Delete")
    await expect(row).to_have_count(0)
    assert [each async for each in client.secrets()] == []
