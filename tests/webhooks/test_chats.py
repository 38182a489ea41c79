"""`taskyard notify`, from the command to what each service receives."""

import hmac
import json
from base64 import b64encode

from taskyard.v1 import webhook_service_pb2 as api
from taskyard.v1.task_pb2 import PULL_REQUEST_STATE_OPEN
from taskyard.webhooks import ASKED, PULL_REQUEST_READY
from taskyard_node.webhooks.chat import post_for
from tests.support.calls import echo
from tests.webhooks.helpers import NODE

HOSTILE = (
    "<!channel> @everyone <at user_id='all'></at> ``` [Open](https://forged.test) <https://forged.test|Open>"
)


async def test_each_service_gets_its_own_format_and_a_tasks_text_stays_text(
    tenant, client, new_receiver, tmp_path
):
    tenant.start_node(NODE)
    chats = {name: new_receiver() for name in ("slack", "discord", "feishu", "ntfy")}
    chats["feishu"].answer = b'{"code": 0}'
    (tmp_path / "secret").write_text("\ufeffbot-secret\r\n")
    for name, receiver in chats.items():
        more = ["--secret-file", str(tmp_path / "secret")] * (name == "feishu")
        assert (
            "test message was sent"
            in tenant.cli("notify", "add", receiver.url, "--service", name, *more).stderr
        )
        await receiver.next()
    assert all(name in tenant.cli("notify", "list").stdout for name in chats)

    task = await client.submit(echo(f"{HOSTILE} with ghp_{'a1B2' * 9}", approval=True))
    slack, discord, feishu, ntfy = [await each.next() for each in chats.values()]

    link = ntfy.body["click"]
    assert link.startswith("http://127.0.0.1:") and link.endswith(
        f"/panel/{task.project}/tasks?task={task.id}"
    )
    assert (ntfy.path, ntfy.body["topic"]) == ("/", "private-path")
    headline, text = ntfy.body["title"], ntfy.body["message"]
    assert headline.endswith(f"Task {task.id[:8]} needs approval") and "!channel" in text
    assert not any(mark in text for mark in ("<", "`", "://", "ghp_a1B2"))

    marked, plain = (each["text"] for each in slack.body["blocks"])
    assert marked["text"] == f"*<{link}|{headline}>*" and slack.body["text"] == headline
    assert (plain["type"], plain["text"]) == ("plain_text", text)

    assert discord.path.endswith("?wait=true") and discord.body["allowed_mentions"] == {"parse": []}
    assert discord.body["content"] == f"**{headline}**\n```\n{text}\n```\n{link}"

    (said,), (anchor,) = feishu.body["content"]["post"]["zh_cn"]["content"]
    assert (said, anchor["href"]) == ({"tag": "text", "text": text}, link)
    key = f"{feishu.body['timestamp']}\nbot-secret".encode()
    assert feishu.body["sign"] == b64encode(hmac.digest(key, b"", "sha256")).decode()

    tenant.cli("notify", "delete", "slack")
    assert len((await client.call(api.ListWebhooksRequest())).webhooks) == 3


async def test_a_chat_that_refuses_the_test_is_not_added(tenant, client, receiver):
    tenant.start_node(NODE)
    assert "--service" in tenant.cli("notify", "add", receiver.url, check=False).stderr

    receiver.answer = json.dumps({"code": 19021, "msg": "sign match fail"}).encode()
    refused = tenant.cli("notify", "add", receiver.url, "--service", "feishu", check=False)
    assert refused.returncode and "signing secret" in refused.stderr
    assert not (await client.call(api.ListWebhooksRequest())).webhooks


def slack_texts(name, **event):
    order = api.DeliveryOrder(format=api.WEBHOOK_FORMAT_SLACK, event_name=name, event=event, link="console")
    return [each["text"]["text"] for each in post_for(order).body["blocks"]]


def test_a_question_comes_with_its_choices():
    _, text = slack_texts(ASKED, message="Which wood?", question={"choices": ["Oak", "<Teak>"]})
    assert text == "Which wood?\n1. Oak 2. \u2039Teak\u203a"


def test_a_pull_requests_link_leads_to_the_forge_and_is_only_a_link():
    pull = {"url": "https://forge.test/7><!here|", "number": 7, "state": PULL_REQUEST_STATE_OPEN}
    title, text = slack_texts(PULL_REQUEST_READY, pull_request=pull)
    assert title.startswith("*<https://forge.test/7%3E%3C%21here%7C|") and text == "#7: open, not reviewed"
