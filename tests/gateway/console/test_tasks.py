"""A person's day with tasks, in Chromium against the real processes."""

import re
import threading
import time

from playwright.async_api import expect

from taskyard import TaskSpec
from taskyard.v1.access_service_pb2 import PERMISSION_READ, CreateTokenRequest, RevokeTokenRequest
from taskyard.v1.session_service_pb2 import CreateSignInCodeRequest
from taskyard.v1.task_pb2 import TASK_STATUS_CANCELLED, TASK_STATUS_COMPLETED
from tests.gateway.console.pages import audit, button, confirm, link, menu, panel, show
from tests.support.agents import executor_config
from tests.support.calls import echo
from tests.support.model_server import fail, say, shell
from tests.support.repos import make_repo
from tests.support.waiting import PATIENCE


async def test_a_link_signs_in_once_and_a_token_does_only_what_it_may(new_page, tenant, client):
    held = await client.submit(echo("Drop the table", approval=True))
    code = (await client.call(CreateSignInCodeRequest())).code
    page, address = await new_page(tenant.yard), f"/panel/{tenant.project}/approval?task={held.id}"
    await page.goto(f"{address}#code={code}")
    await expect(button(panel(page), "Approve")).to_be_visible()
    assert code not in page.url
    assert await page.evaluate("document.cookie") == ""
    # A server on another port of this host is sent the cookie, and cannot read this page's storage.
    assert (await page.request.get("/api/session")).status == 401
    key = await page.evaluate("localStorage['page key']")
    assert (await page.request.get("/api/tasks", params={"page_key": key, "project": tenant.project})).ok

    await button(page, "Sign out").click()
    await expect(page.get_by_label("Token")).to_be_visible()
    await page.goto(f"{address}#code={code}")
    await expect(page.get_by_role("alert")).to_be_visible()
    await audit(page)

    wanted = CreateTokenRequest(name="viewer", permissions=[PERMISSION_READ], projects=[tenant.project])
    viewer = await client.call(wanted)
    await page.get_by_label("Token").fill(viewer.secret)
    await button(page, "Sign in").click()
    await expect(panel(page)).to_contain_text("Drop the table")
    await expect(page.get_by_role("button", name=re.compile("Approve|Reject|Cancel|Amend"))).to_have_count(0)
    await expect(link(page, re.compile("New task|Tokens|Webhooks"))).to_have_count(0)

    await client.call(RevokeTokenRequest(id=viewer.token.id))
    await expect(page.get_by_label("Token")).to_be_visible()


async def test_an_agent_is_submitted_approved_watched_and_steered(page, tenant, client, model, tmp_path):
    repo, steered = make_repo(tmp_path / "repo", {"a.txt": "old\n"}), threading.Event()
    change = shell("echo new > a.txt; echo printed-$((6 * 7))")
    model.script(change, lambda _: steered.wait(PATIENCE) and shell("sleep 0.2"))
    model.on("Mention the word", say("The word is new."))
    executor = executor_config("codex", model, account=tenant.project)
    tenant.start_node(f'repos = ["{repo}"]\n{executor}', wait=False)

    await page.goto(f"/panel/{tenant.project}/new")
    await page.get_by_label("Prompt").fill("Replace the word")
    await page.get_by_label("Executor").fill("codex")
    await page.get_by_label("Repository").fill("--bad")
    await page.get_by_label("Checks").fill("grep new a.txt")
    await page.get_by_label("Wait for approval").check()
    await button(page, "Submit task").click()
    await expect(page.get_by_role("alert")).to_contain_text("repo")
    await audit(page)
    await page.get_by_label("Repository").fill(str(repo))
    await button(page, "Submit task").click()

    task = panel(page)
    await expect(link(menu(page), "Needs approval")).to_have_text("Needs approval 1")
    await button(task, "Approve").click()
    await confirm(page, "Approve", Reason="Looks safe")
    call = task.get_by_role("button", name="echo new")
    await expect(call).to_have_attribute("aria-expanded", "false")
    await expect(task).not_to_contain_text("printed-42")
    await call.click()
    await expect(task).to_contain_text("printed-42")
    await expect(link(menu(page), "Running")).to_have_text("Running 1")

    await task.get_by_label("Instructions").fill("Mention the word")
    await button(task, "Amend").click()
    await expect(task.get_by_label("Instructions")).to_have_value("")
    steered.set()
    await expect(task.get_by_role("region", name="Conversation")).to_contain_text("Mention the word")
    await expect(task).to_contain_text("The word is new.")
    await expect(task.locator(".bar")).to_contain_text("Completed")
    # Codex drops an answer that is under way when it is steered, and that call then counts by its size.
    await expect(task.locator(".facts")).to_contain_text(re.compile(r"Tokens[\d,.]+K?Cost\$0\.0\d+"))
    await audit(page)

    for tab, expected in {
        "Timeline": "Approved by adminLooks safe",
        "Diff": "1old1new",
        "Checks": "Passedgrep new a.txt",
    }.items():
        await link(task, tab).click()
        await expect(task).to_contain_text(expected)
    await link(menu(page), "Overview").click()
    await expect(page.locator(".card", has_text="Cost by executor")).to_contain_text("codex")
    await expect(page.locator(".card", has_text="Cost by project")).to_contain_text(tenant.project)
    await expect(page.locator(".figures")).to_contain_text("Completed1 1 submitted")
    await audit(page)

    quota = fail(429, type="usage_limit_reached", message="Limit reached", resets_at=int(time.time()) + 3600)
    model.on("Now tidy up", quota, say("All tidy."))
    await page.go_back()
    await task.get_by_label("Instructions").fill("Now tidy up")
    await button(task, "Follow up").click()
    await expect(task.get_by_role("heading", level=2)).to_have_text("Now tidy up")
    await link(menu(page), f"{tenant.project} is parked").click()
    parked = page.locator(".account", has_text=tenant.project)
    await button(parked, "Resume now").click()
    await page.go_back()
    await expect(task).to_contain_text("All tidy.")

    model.on("Spend it", shell("true"), shell("true"), say("Spent."))
    costly = await client.submit(TaskSpec(executor="codex", prompt="Spend it", budget={"tokens": 1}))
    await show(page, f"/panel/{tenant.project}/deadletter?task={costly.id}")
    await expect(task).to_contain_text("Budget exceeded")
    await button(task, "Retry").click()
    await confirm(page, "Retry", Tokens="900000")
    retried = await client.wait(costly.id)
    assert (retried.status, retried.spec.budget.tokens) == (TASK_STATUS_COMPLETED, 900000)


async def test_a_dead_letter_is_requeued_and_its_long_log_stays_light(page, tenant, client, tmp_path):
    script = f"test -e {tmp_path}/mended || exit 3; seq 1 100000"
    executor = f'[executors.job]\nkind = "cmd"\nargv = ["sh", "-c", "{script}"]\n'
    tenant.start_node(f'isolation = "host"\n{executor}', wait=False)
    task = await client.submit(TaskSpec(executor="job", prompt="Count", max_attempts=1))
    await page.goto(f"/panel/{tenant.project}/deadletter")
    await link(page, "Count").click()
    await expect(panel(page)).to_contain_text("Executor failed")

    (tmp_path / "mended").touch()
    await button(panel(page), "Retry").click()
    await expect(page.get_by_role("main")).to_contain_text("No dead letters")
    assert (await client.wait(task.id)).status == TASK_STATUS_COMPLETED
    log = page.get_by_role("region", name="Conversation")
    await expect(log).to_contain_text("99999 100000")
    assert len((await log.inner_text()).split()) < 500

    # The made-up event asks for a redraw, which comes before the browser reports the real scroll.
    await log.evaluate("(e) => { e.dispatchEvent(new Event('scroll')); e.scrollTop = e.scrollHeight / 2; }")
    await expect(log).to_contain_text("50000 50001")
    await button(page, "Latest").click()
    await expect(log).to_contain_text("99999 100000")


async def test_the_list_is_paged_searched_and_acted_on_in_bulk_and_by_keys(page, tenant, client):
    tasks = await client.submit_many([echo(f"Chore {number:02}") for number in range(52)])
    await page.goto(f"/panel/{tenant.project}/waiting")
    rows = page.get_by_role("list", name="Tasks").get_by_role("listitem")
    await expect(rows).to_have_count(50)
    await expect(rows.first).to_contain_text(re.compile("Chore 51.*[Nn]o node"))
    await link(page, "Older").click()
    await expect(rows).to_have_text([re.compile("Chore 01"), re.compile("Chore 00")])

    await page.keyboard.press("/")
    await page.keyboard.type("chore 1")
    await expect(rows).to_have_count(10)
    for key in ("Escape", "j", "x", "j", "j", "x"):
        await page.keyboard.press(key)
    await expect(panel(page).get_by_role("heading", level=2)).to_have_text("Chore 17")
    await button(page, "Cancel 2").click()
    await confirm(page, "Cancel tasks")
    await expect(rows).to_have_count(8)
    assert {(await client.get(tasks[each].id)).status for each in (17, 19)} == {TASK_STATUS_CANCELLED}

    await page.reload()
    await expect(page.get_by_role("searchbox")).to_have_value("chore 1")
    await expect(panel(page)).to_contain_text("Cancelled by admin")
    # So many events make the page stop listening for a moment. The last must still show.
    await client.submit_many([echo("Flood")] * 150)
    held = await client.submit(echo("Drop the table", approval=True))
    await expect(link(menu(page), "Needs approval")).to_have_text("Needs approval 1")
    await show(page, f"/panel/{tenant.project}/approval?task={held.id}")
    await button(panel(page), "Reject").click()
    await confirm(page, "Reject", Reason="Still in use")
    await expect(panel(page).locator(".summary")).to_contain_text(re.compile("Rejected.*Still in use"))
    await expect(page.get_by_role("main")).to_contain_text("Nothing needs approval")

    await show(page, f"/panel/{tenant.project}/waiting?task=ffffffff")
    await expect(panel(page).get_by_role("alert")).to_contain_text("No task")


async def test_a_task_that_was_opened_by_its_short_id_is_ticked_and_unticked(page, tenant, client):
    task = await client.submit(echo())
    await page.goto(f"/panel/{tenant.project}/tasks?task={task.id[:8]}")
    box = page.get_by_label(f"Select {task.id[:8]}")
    await expect(box).not_to_be_checked()
    for checked in (True, False):
        await page.keyboard.press("x")
        await expect(box).to_be_checked(checked=checked)


async def test_a_lost_connection_shows_and_nothing_is_missed(new_page, new_yard):
    yard = new_yard().start()
    page = await new_page(yard, yard.token)
    await page.goto("/")
    await expect(page.get_by_role("main")).to_contain_text("No tasks yet")
    yard.gateway.kill()
    await expect(page.get_by_text("Connection lost")).to_be_visible()

    await page.context.set_offline(True)
    yard.gateway.start()
    async with yard.client() as client:
        await client.submit(echo("Made while away"))
    await page.context.set_offline(False)
    await expect(link(page, "Made while away")).to_be_visible()
    await expect(page.get_by_text("Connection lost")).to_be_hidden()
