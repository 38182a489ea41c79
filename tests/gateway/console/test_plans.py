"""Several people on one pipeline, its reviews, its landing and a wide graph."""

import json

from playwright.async_api import expect

from taskyard.v1.pipeline_service_pb2 import CreatePipelineRequest, EditPlanRequest, GetPipelineRequest
from tests.gateway.console.browser import DESKTOP, PHONE
from tests.gateway.console.pages import audit, button, confirm, link, panel, show
from tests.scheduler.pipelines.played import subtask
from tests.support.repos import git, make_repo

REQUEST = "Quote the cells. " * 30 + "Then add a header."


async def start(tenant, client, names, repo="", **fields):
    """A pipeline whose reviewer asks for changes once. Gives its id."""
    plan = json.dumps({"subtasks": [subtask(name, executor="team") for name in names]})
    team = f"""
        case $(cat) in
            Plan:*) echo '{plan}' ;;
            Review:*"last review"*) echo '{{"comments": "", "verdict": "approve"}}' ;;
            Review:*) echo '{{"comments": "{REQUEST}", "verdict": "request_changes"}}' ;;
            *) echo done >> work.txt ;;
        esac
    """
    repos = json.dumps([repo] if repo else [])
    tenant.start_node(
        f'repos = {repos}\n[executors.team]\nkind = "cmd"\nargv = {json.dumps(["sh", "-c", team])}'
    )
    spec = {"goal": "Export", "executor": "team", "repo": repo, **fields}
    return (await client.call(CreatePipelineRequest(spec=spec))).task.id


async def test_a_save_applies_to_the_plan_that_someone_else_has_saved(page, tenant, client):
    id = await start(tenant, client, ["a", "b"], approve_plan=True)

    async def prompts():
        return [
            each.prompt for each in (await client.call(GetPipelineRequest(id=id))).pipeline.manifest.subtasks
        ]

    async def other_saves(index, prompt):
        manifest = (await client.call(GetPipelineRequest(id=id))).pipeline.manifest
        manifest.subtasks[index].prompt = prompt
        await client.call(EditPlanRequest(id=id, manifest=manifest))

    await page.goto(f"/panel/{tenant.project}/pipelines/{id}?part=plan")
    await button(page, "Edit").first.click()
    await other_saves(1, "Theirs")
    await confirm(page, "Save", Prompt="Mine")
    assert await prompts() == ["Mine", "Theirs"]

    await expect(page.get_by_role("main")).to_contain_text("Version 3 of the plan")
    await button(page, "Edit").first.click()
    await other_saves(0, "Theirs too")
    await page.get_by_label("Prompt").fill("Mine again")
    await button(page, "Save").click()
    await expect(page.get_by_role("alert")).to_contain_text("Theirs too")
    await confirm(page, "Save")

    await page.get_by_label("Instructions").fill("Be brief")
    await button(page, "Amend").click()
    await expect(page.get_by_role("main")).to_contain_text("Version 6 of the plan")
    assert await prompts() == ["Mine again", "Theirs"]


async def test_a_request_for_changes_is_shown_whole_and_the_pipeline_is_approved_to_land(
    page, tenant, client, tmp_path
):
    repo = make_repo(tmp_path / "repo")
    git(repo, "branch", "release")
    id = await start(tenant, client, ["a"], str(repo), into="release", approve_delivery=True)
    main, url = page.get_by_role("main"), f"/panel/{tenant.project}/pipelines"
    await page.goto(f"{url}?executor=team&phase=running")
    await link(main, "Export").click()
    await link(main, "a: review 1, Changes requested").click()
    await expect(panel(page).locator(".bar")).to_contain_text("Changes requested")
    await expect(panel(page).locator(".review")).to_contain_text(REQUEST)
    for part in ("plan", "conversation"):
        await show(page, f"{url}/{id}?part={part}")
        await expect(main).to_contain_text(REQUEST)
    await expect(main.locator(".review").first).to_contain_text("Changes requested")

    await expect(button(main, "Reject")).to_be_visible()
    await expect(main.locator(".summary .notice")).to_contain_text("It lands")
    delivery = (await client.get(id)).blocker.task_ids[0]
    await show(page, f"{url}/{id}?task={delivery}&tab=diff")
    await expect(panel(page)).to_contain_text("work.txt")
    await button(main, "Approve").click()
    await expect(page.get_by_role("dialog")).to_contain_text("release gains")
    await confirm(page, "Approve")
    await client.wait(id)
    assert git(repo, "show", "release:work.txt") == "done\ndone"


async def test_thirty_parallel_subtasks_fit_the_screen(page, tenant, client):
    id = await start(tenant, client, [f"part {number}" for number in range(30)], approve_plan=True)
    await page.goto(f"/panel/{tenant.project}/pipelines/{id}")
    graph = page.get_by_role("region", name="Graph")
    await expect(graph.get_by_role("listitem")).to_have_count(32)
    for size in (DESKTOP, PHONE):
        await page.set_viewport_size(size)
        await page.wait_for_function(
            "(graph) => graph.scrollWidth <= graph.clientWidth", arg=await graph.element_handle()
        )
        boxes = [await each.bounding_box() for each in await graph.get_by_role("listitem").all()]
        assert len({(box["x"], box["y"]) for box in boxes}) == 32
        assert min(box["width"] for box in boxes) > 135
        await audit(page)
