"""Reviewing in the console: the inbox, the diff and its comments, Markdown, images and a line of work."""

import base64
import json
import re

from playwright.async_api import expect

from taskyard import TaskSpec
from taskyard.v1.review_service_pb2 import ListInboxRequest
from tests.gateway.console.browser import DESKTOP, PHONE
from tests.gateway.console.pages import MARKUP, audit, button, confirm, inert, link, menu, panel
from tests.support.calls import echo
from tests.support.played_node import played_node
from tests.support.repos import git, make_repo
from tests.support.results import BASE, COMMIT

DEEP = "services/gateway/taskyard_gateway/console/a-long-folder/the_name.py"
NAMES = ["résumé.md", "plan b/notes.txt", 'say "hi" b/é.txt', "empty b/nöthing", "moved b/a.txt", DEEP]
EDIT = f"""
grep -q 'review comment' && echo done >> résumé.md && exit
mkdir -p 'plan b' 'say "hi" b' 'empty b' 'moved b' $(dirname {DEEP})
echo hi | tee résumé.md 'plan b/notes.txt' 'say "hi" b/é.txt'; touch 'empty b/nöthing'; mv a.txt 'moved b'
printf 'def one():\\n    return "{MARKUP}"\\n' > {DEEP}
echo "$0" | base64 -d > "$TASKYARD_ARTIFACTS/dot.gif"; echo no > "$TASKYARD_ARTIFACTS/false.png"
"""
DOT = base64.b64encode(b"GIF89a\1\0\1\0\x80\0\0\0\0\0\xff\xff\xff,\0\0\0\0\1\0\1\0\0\2\2D\1\0;").decode()
MARKDOWN = f"""# Done
1. a **bold** `step` &amp; &#x202E;

| n |
|--:|
| 1 |

```python
return "{MARKUP}"
```

{MARKUP} [good](https://docs.test/a) [bad](javascript:alert(1)) [own](/api/session) ![shot](https://docs.test/a.png)
"""


async def test_work_is_read_commented_on_and_merged_from_the_inbox(page, tenant, client, tmp_path):
    repo, task = make_repo(tmp_path / "repo", {"a.txt": "a\n"}), panel(page)
    argv = json.dumps(["sh", "-c", EDIT, DOT])
    tenant.start_node(f'repos = ["{repo}"]\n[executors.job]\nkind = "cmd"\nargv = {argv}\n', wait=False)
    first = await client.submit(TaskSpec(executor="job", prompt="Write the plan", repo=str(repo)))
    await page.set_viewport_size(PHONE)
    await page.goto(f"/panel/{tenant.project}/inbox")
    await link(page.get_by_role("list", name="Not merged yet"), "Write the plan").click()
    diff = task.get_by_role("region", name="Diff")
    headings = diff.locator(".file code")
    await expect(headings).to_contain_text(sorted(NAMES))
    assert await headings.evaluate_all("(all) => all.every((each) => each.scrollWidth <= each.clientWidth)")
    await expect(diff).to_contain_text("renamed from a.txt")
    await expect(task.get_by_role("link", name="Diff").locator("small")).to_have_text(str(len(NAMES)))
    await button(task, "Files").click()
    await audit(page)
    await task.get_by_role("region", name="Files").get_by_role("button", name="the_name.py").click()
    await expect(diff.locator(".syntax-keyword")).to_have_text(["def", "return"])
    await inert(page, diff)

    await page.set_viewport_size(DESKTOP)
    await button(task, "Side by side").click()
    await button(diff.locator(".pair", has_text="return"), "Comment on line 2").click()
    await page.keyboard.type("Return a number")
    await page.reload()
    await button(diff.locator(".pair", has_text="def one"), "Comment on line 1").click()
    await page.keyboard.type("Name it better")
    await audit(page)
    await button(task, "Send to the agent").click()
    await confirm(page, "Send")
    await expect(task.locator(".facts")).to_contain_text(f"Follows{first.id[:8]}")
    await expect(task.locator(".bar")).to_contain_text("Completed")
    (item,) = (await client.call(ListInboxRequest())).items
    assert (await client.get(item.task.id)).spec.prompt.split("\n\n")[1:] == [
        f"{DEEP}, line 1:\n> def one():",
        "Name it better",
        f'{DEEP}, line 2:\n>     return "{MARKUP}"',
        "Return a number",
    ]

    await button(task, "Merge").click()
    await confirm(page, "Merge", Into_branch="main")
    await task.get_by_role("link", name=re.compile("^Line")).click()
    line = task.get_by_role("list", name="Line of work").get_by_role("listitem")
    await expect(line).to_contain_text(["Write the plan", "Follow-up", "Merged"])
    await expect(page.get_by_role("main")).to_contain_text("Nothing needs you")
    assert git(repo, "show", "main:résumé.md") == "hi\ndone"
    await audit(page)

    await link(line.first, "Write the plan").click()
    await link(task, "Artifacts").click()
    await expect(task.get_by_role("img", name="dot.gif")).to_have_js_property("naturalWidth", 1)
    await expect(task.get_by_role("img", name="false.png")).to_have_count(0)


async def test_markdown_is_drawn_but_runs_and_fetches_nothing(page, tenant, client):
    async with played_node(tenant) as node:
        made = await client.submit(TaskSpec(executor="played", prompt="Report"))
        await node.finish(await node.take(), result={"output": MARKDOWN}, usage={"output_tokens": 9})
    await page.goto(f"/panel/{tenant.project}/tasks?task={made.id}&tab=details")
    text = panel(page).locator(".markdown")
    await expect(text.get_by_role("listitem")).to_have_text("a bold step & \u2039U+202E\u203a")
    await expect(text.locator("ol")).to_have_js_property("start", 1)
    await expect(text.get_by_role("cell")).to_have_text("1")
    await expect(text.locator("pre .syntax-keyword")).to_have_text("return")
    await inert(page, text)
    assert await text.locator("[href], [src]").evaluate_all("(all) => all.map((each) => each.href)") == [
        "https://docs.test/a",
        "https://docs.test/a.png",
    ]
    await audit(page)


async def test_a_huge_patch_draws_only_what_is_near_and_work_can_be_dismissed(page, tenant, client, tmp_path):
    hunk = "@@ -1,100 +1,100 @@\n" + "-old = 1\n+new = 2\n" * 100
    patch = "".join(f"diff --git a/f{n:04}.py b/f{n:04}.py\n{hunk}" for n in range(1000))
    (tmp_path / "patch").write_text(patch)
    async with played_node(tenant, repos=["/repo"]) as node:
        made = await client.submit(TaskSpec(executor="played", prompt="Rename", repo="/repo"))
        id = await node.upload_patch(assignment := await node.take(), tmp_path / "patch")
        result = {"commit_sha": COMMIT, "base_sha": BASE, "files_changed": ["f"], "patch_artifact_id": id}
        await node.finish(assignment, result=result)
    await client.submit(echo("Ship it", approval=True))
    await page.goto(f"/panel/{tenant.project}/inbox?task={made.id}&tab=diff")
    await expect(link(menu(page), "Inbox")).to_contain_text("2")
    await button(page, "Files").click()
    tree = page.get_by_role("region", name="Files")
    await tree.evaluate("(list) => (list.scrollTop = list.scrollHeight / 2)")
    await tree.get_by_role("button", name="f0505.py").click()
    await expect(page.locator(".file", has_text="f0505.py")).to_be_in_viewport()
    assert await page.locator(".line").count() < 300

    await button(page, f"Dismiss {made.id[:8]}").click()
    await expect(page.get_by_role("main").get_by_role("listitem")).to_contain_text(["Ship it"])
    await expect(link(menu(page), "Inbox")).to_contain_text("1")
    await link(menu(page), "My tasks").click()
    await expect(page.get_by_role("list", name="Tasks").locator(".by")).to_have_text(["admin"] * 2)
