"""What the tests of outside agents and of events share."""

from tests.support.waiting import eventually

NODE = """
slots = 1
executors.echo.kind = "echo"
executors.webhook = { kind = "webhook", allow_hosts = ["127.0.0.1"] }
"""


async def handed_over(client, task_id):
    async def with_agent():
        return "outside agent" in (await client.explain(task_id)).summary

    await eventually(with_agent)
