"""Drafts, copies, local repositories, and requests that are sent twice."""

from playwright.async_api import expect

from taskyard import TaskSpec
from taskyard.v1.pipeline_service_pb2 import GetPipelineRequest, ListPipelinesRequest
from tests.gateway.console.pages import audit, button, confirm, link, menu, panel
from tests.scheduler.pipelines.landing import SH, Queue
from tests.support.repos import commit, git, make_repo

NOTE = {"name": "note.txt", "mimeType": "text/plain", "buffer": b"hello\n"}


def field(page, label):
    return page.get_by_label(label, exact=True)


async def fill(page, texts):
    for label, text in texts.items():
        await field(page, label).fill(text)


async def lose_next_answer(page, path):
    async def lose(route):
        if route.request.method != "POST":
            await route.continue_()
            return
        await route.fetch()
        await route.abort()
        await page.unroute(path)

    await page.route(path, lose)


async def test_a_draft_is_kept_whole_until_signing_out(page, tenant):
    await page.goto(f"/panel/{tenant.project}/new")
    await page.get_by_text("More options").click()
    texts = {"Prompt": "Half a thought", "Branch or commit": "topic", "Budget in US dollars": "2.5"}
    await fill(page, texts)
    await page.get_by_label("Wait for approval").check()
    await field(page, "Network").select_option("NETWORK_OPEN")
    await field(page, "Attachments").set_input_files([NOTE])
    await link(page.get_by_role("main"), "Pipeline").click()
    await fill(page, {"Goal": "Another", "Merge into branch": "main"})
    await link(menu(page), "Running").click()

    await page.go_back()
    await expect(field(page, "Merge into branch")).to_have_value("main")
    await page.go_back()
    await expect(field(page, "Prompt")).to_be_visible()
    assert "note.txt" in await field(page, "Attachments").input_value()
    await page.reload()
    for label, text in (texts | {"Network": "NETWORK_OPEN"}).items():
        await expect(field(page, label)).to_have_value(text)
    await expect(field(page, "Budget in US dollars")).to_be_visible()
    await expect(page.get_by_label("Wait for approval")).to_be_checked()

    await button(page, "Sign out").click()
    await page.get_by_label("Token").fill(tenant.yard.token)
    await button(page, "Sign in").click()
    await expect(field(page, "Prompt")).to_have_value("")


async def test_a_lost_answer_and_a_double_click_act_once(page, tenant, client):
    await page.goto(f"/panel/{tenant.project}/new")
    await fill(page, {"Prompt": "Once", "Executor": "nobody"})
    await field(page, "Attachments").set_input_files([NOTE])
    await lose_next_answer(page, "**/api/tasks?*")
    await button(page, "Submit task").click()
    await expect(page.get_by_role("alert")).to_contain_text("did not answer")
    await button(page, "Submit task").click()

    await field(page, "Instructions").fill("And more")
    await field(page, "Files").set_input_files([NOTE | {"name": "more.txt"}])
    await lose_next_answer(page, "**/amend?*")
    await button(page, "Amend").click()
    await expect(page.get_by_role("alert")).to_contain_text("did not answer")
    await button(page, "Amend").click()
    await expect(field(page, "Instructions")).to_have_value("")
    (listed,) = [each async for each in client.list_tasks()]
    task = await client.get(listed.id)
    assert [each.text for each in task.amendments] == ["And more"]
    assert [each.name for each in task.spec.attachments] == ["note.txt", "more.txt"]

    await client.cancel(task.id)
    await button(panel(page), "Retry").dblclick(delay=100)
    await expect(panel(page).locator(".bar")).to_contain_text("Queued")
    await expect(page.locator(".toast.failed, dialog")).to_have_count(0)


async def test_a_local_repository_is_offered_checked_rebased_and_merged(page, tenant, client, tmp_path):
    repo = make_repo(tmp_path / "repo")
    git(repo, "branch", "topic")
    tenant.start_node(f'repos = ["{repo}", "{repo}/*"]\n{SH}')
    await page.goto(f"/panel/{tenant.project}/new?kind=environment")
    await button(page, str(repo)).click()
    await expect(page.locator("[name=ref] + datalist option")).to_have_count(2)
    await audit(page)
    await fill(page, {"Checks": "test -f README.md"})
    await button(page, "Check the environment").click()
    await expect(panel(page).locator(".bar")).to_contain_text("Completed")

    await link(menu(page), "New task").click()
    await fill(page, {"Prompt": "echo a > a.txt", "Executor": "sh", "Repository": "elsewhere"})
    await button(page, "Submit task").click()
    await expect(page.get_by_role("alert")).to_contain_text(f"such as {repo}")
    await fill(page, {"Repository": "."})
    await button(page, "Submit task").click()

    await button(panel(page), "Rebase").click()
    await expect(field(page, "Onto branch")).to_have_value("main")
    git(repo, "commit", "--allow-empty", "--message", "Meanwhile")
    await confirm(page, "Rebase")
    await expect(panel(page).get_by_role("heading", level=2)).to_contain_text("Rebase")
    await button(panel(page), "Merge").click()
    await page.get_by_label("Create the branch").check()
    await page.get_by_label("Resolve a conflict").check()
    await audit(page)
    await confirm(page, "Merge", Into_branch="fresh")
    await expect(panel(page).get_by_role("heading", level=2)).to_contain_text("fresh")
    await expect(panel(page).locator(".bar")).to_contain_text("Completed")
    assert git(repo, "show", "fresh:a.txt") == "a" and "Meanwhile" in git(repo, "log", "fresh")
    assert (await anext(client.list_tasks())).spec.step.resolve


async def test_a_merge_that_conflicts_offers_to_resolve(page, tenant, client, tmp_path):
    repo = make_repo(tmp_path / "repo")
    tenant.start_node(f'repos = ["{repo}"]\n{SH}')
    queue = Queue(client, repo)
    work = await queue.work("echo mine > a")
    git(repo, "branch", "release", commit(repo, {"a": "theirs"}))
    await page.goto(f"/panel/{tenant.project}/tasks?task={(await queue.land(work)).id}")
    await button(panel(page), "Resolve").click()
    await confirm(page, "Merge")
    await expect(page.get_by_role("main")).to_contain_text(f"Rebase task {work.id[:8]} onto release")


async def test_a_failure_shows_its_end_and_its_buttons_and_can_be_copied(page, tenant, client):
    tenant.start_node(SH)
    spec = TaskSpec(executor="sh", prompt="seq 500; exit 3", max_attempts=1, idempotency_key="first")
    spec.MergeFrom(TaskSpec(labels={"team": "web"}, timeout={"seconds": 90}, concurrency_key="unseen"))
    failed = await client.wait((await client.submit(spec)).id)
    await page.goto(f"/panel/{tenant.project}/tasks?task={failed.id}&tab=details")
    notice = panel(page).locator(".failure")
    await expect(link(notice, "the log")).to_be_visible()
    await expect(notice).not_to_contain_text("taskyard")
    frame, text = [await notice.locator(each).bounding_box() for each in (".tail", ".tail > div")]
    assert text["y"] < frame["y"] and text["y"] + text["height"] <= frame["y"] + frame["height"]
    await audit(page)
    await button(notice, f"Retry {failed.id[:8]}").click()
    await expect(page.get_by_text("Requeued task")).to_be_visible()

    await button(panel(page), "Copy and edit").click()
    await expect(field(page, "Prompt")).to_have_value(spec.prompt)
    await fill(page, {"Prompt": "true", "Labels": ""})
    await button(page, "Submit task").click()
    await expect(panel(page).locator(".bar")).to_contain_text("Completed")
    copy = (await anext(client.list_tasks())).spec
    assert (copy.prompt, copy.timeout.seconds, copy.concurrency_key) == ("true", 90, "unseen")
    assert not copy.labels


async def test_a_pipeline_is_started_with_its_controls_and_copied(page, tenant, client):
    await page.goto(f"/panel/{tenant.project}/new?kind=pipeline")
    await page.get_by_text("More options").click()
    await fill(page, {"Goal": "Export", "Executor": "codex", "Effort": "high", "Model that plans": "big"})
    await field(page, "No questions").check()
    await field(page, "Attachments").set_input_files([NOTE])
    await button(page, "Start pipeline").click()
    await button(page, "Cancel").click()
    await confirm(page, "Cancel task")
    await button(page, "Copy and edit").click()
    await expect(field(page, "Goal")).to_have_value("Export")
    await button(page, "Start pipeline").click()
    await expect(button(page, "Cancel")).to_be_visible()

    pipelines = (await client.call(ListPipelinesRequest())).pipelines
    assert len(pipelines) == 2
    for each in pipelines:
        spec = (await client.call(GetPipelineRequest(id=each.id))).pipeline.spec
        assert (spec.effort, spec.role_models["planner"].model, spec.no_questions) == ("high", "big", True)
        assert [file.name for file in spec.attachments] == ["note.txt"]
