"""Answering a task's question on its page, with a node that the test plays."""

from playwright.async_api import expect

from taskyard import TaskSpec
from taskyard.v1 import task_pb2 as tasks
from taskyard.v1.question_pb2 import Question
from tests.gateway.console.pages import MARKUP, audit, button, inert, link, menu, panel
from tests.support.played_node import played_node

WAITS = tasks.Failure(code=tasks.FAILURE_CODE_NEEDS_INPUT)


async def test_a_question_is_answered_by_a_choice_or_in_words(page, tenant, client):
    asked = panel(page).get_by_role("region", name="Question")
    async with played_node(tenant, features=["questions"]) as node:
        await client.submit(TaskSpec(executor="played", prompt="Tidy the schema"))
        first = Question(id="1", text=f"Drop the column {MARKUP}?", choices=["Drop it", f"Keep {MARKUP}"])
        await node.finish(await node.take(), failure=WAITS, question=first)
        await page.goto(f"/panel/{tenant.project}/question")
        await expect(link(menu(page), "Questions")).to_contain_text("1")
        await link(page, "Tidy the schema").click()
        await inert(page, asked)
        await audit(page)
        await button(asked, "Drop it").click()

        await node.finish(await node.take(), failure=WAITS, question=Question(id="2", text="And the index?"))
        await expect(asked).to_contain_text("And the index?")
        await asked.get_by_label("Your answer").fill("Leave it")
        await button(asked, "Answer").click()
        assert [each.answer.text for each in (await node.take()).answered] == ["Drop it", "Leave it"]
        await expect(asked).to_be_hidden()
