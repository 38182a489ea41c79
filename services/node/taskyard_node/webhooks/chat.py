"""A notice as each chat service takes it.

Only Taskyard's own words and link go where a service reads markup. A task's text goes where it reads none.
"""

import hmac
import json
import time
from base64 import b64encode
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

from taskyard import webhooks as names
from taskyard.redaction import Redactor
from taskyard.v1 import webhook_service_pb2 as api
from taskyard_common.pull_requests import standing
from taskyard_node.webhooks.client import Refusal

_LINE_CHARACTERS = 300
_DISCORD_SUPPRESS_EMBEDS = 1 << 2
# Mentions, links and the end of a code block all need one of these.
_LOOKALIKES = str.maketrans({"<": "\u2039", ">": "\u203a", "`": "'"})

# For one task and for several.
_HEADLINES = {
    names.COMPLETED: ("Task {id} completed", "{count} tasks completed"),
    names.FAILED: ("Task {id} failed", "{count} tasks failed"),
    names.ASKED: ("Task {id} has a question", "{count} tasks have questions"),
    names.PICK_NEEDED: ("Task {id} needs a candidate picked", "{count} tasks need candidates picked"),
    names.PULL_REQUEST_READY: ("The pull request of task {id} is ready", "{count} pull requests are ready"),
    names.PULL_REQUEST_STUCK: ("The pull request of task {id} is stuck", "{count} pull requests are stuck"),
    names.NEEDS_APPROVAL: ("Task {id} needs approval", "{count} tasks need approval"),
    names.CHECKS_CHANGED: ("Task {id} changed its checks", "{count} tasks changed their checks"),
    names.LOGIN_REFUSED: ("An agent's login was refused", "{count} agents' logins were refused"),
    names.ACCOUNT_PARKED: ("An account is parked", "{count} accounts are parked"),
    names.BUDGET_SPENT: ("A budget is spent", "{count} budgets are spent"),
    names.PING: ("Notices will arrive here", ""),
}


class Message(NamedTuple):
    headline: str
    text: str
    link: str
    link_name: str = "Open in Taskyard"


class Post(NamedTuple):
    url: str
    body: dict[str, Any]
    refusal: Refusal | None = None


def post_for(order: api.DeliveryOrder) -> Post:
    return _FORMATS[order.format](_message(order), order.target)


def _message(order: api.DeliveryOrder) -> Message:
    name, event = order.event_name, order.event
    what = name.removeprefix(names.PREFIX).replace("_", " ")
    one, several = _HEADLINES.get(name, (f"Task {{id}}: {what}", f"{{count}} tasks: {what}"))
    headline = (several if order.count > 1 else one).format(id=order.task.id[:8], count=f"{order.count:,}")
    pull = event.pull_request
    said = (pull.problem or f"#{pull.number}: {standing(pull)}") if pull.url else event.message
    choices = (f"{number}. {each}" for number, each in enumerate(event.question.choices, 1))
    lines = [order.task.spec.prompt, said or event.failure.message, " ".join(choices) * (name == names.ASKED)]
    if order.count > 1:
        lines.insert(0, f"The first is {order.task.id[:8]}:")
    title, text = f"Taskyard, {event.project}: {headline}", "\n".join(filter(None, map(_inert, lines)))
    if pull.url and order.count <= 1:
        # A bridge gave the address, so nothing in it may end a link or start another.
        return Message(title, text, quote(pull.url, safe=":/%"), "Open the pull request")
    return Message(title, text, order.link)


def _inert(text: str) -> str:
    """One short line in which no client finds a mention or a link."""
    words = " ".join(Redactor().text(text).split())
    line = "".join(filter(str.isprintable, words)).translate(_LOOKALIKES).replace("://", "[:]//")
    return line if len(line) <= _LINE_CHARACTERS else line[:_LINE_CHARACTERS] + "…"


def _slack(message: Message, target: api.WebhookTarget) -> Post:
    title = f"<{message.link}|{message.headline}>" if message.link else message.headline
    texts = [{"type": "mrkdwn", "text": f"*{title}*", "verbatim": True}]
    if message.text:
        texts.append({"type": "plain_text", "text": message.text, "emoji": False})
    blocks = [{"type": "section", "text": text} for text in texts]
    return Post(target.url, {"text": message.headline, "blocks": blocks, "unfurl_links": False})


def _discord(message: Message, target: api.WebhookTarget) -> Post:
    parts = [f"**{message.headline}**", message.text and f"```\n{message.text}\n```", message.link]
    body = {
        "content": "\n".join(filter(None, parts)),
        "allowed_mentions": {"parse": []},
        "flags": _DISCORD_SUPPRESS_EMBEDS,
    }
    # Without `wait`, Discord reports success for a message that it then drops.
    url = urlsplit(target.url)
    return Post(url._replace(query="&".join(filter(None, (url.query, "wait=true")))).geturl(), body)


def _feishu(message: Message, target: api.WebhookTarget) -> Post:
    rows = [[{"tag": "text", "text": line}] for line in message.text.splitlines()]
    if message.link:
        rows.append([{"tag": "a", "text": message.link_name, "href": message.link}])
    post = {"zh_cn": {"title": message.headline, "content": rows}}
    body: dict[str, Any] = {"msg_type": "post", "content": {"post": post}}
    if target.secret:
        # The time and the secret are the key, and what is signed is empty.
        now = str(int(time.time()))
        signature = hmac.digest(f"{now}\n{target.secret}".encode(), b"", "sha256")
        body |= {"timestamp": now, "sign": b64encode(signature).decode()}
    return Post(target.url, body, _feishu_refusal)


def _feishu_refusal(answer: bytes) -> str:
    try:
        code = int(json.loads(answer)["code"])
    except (ValueError, TypeError, KeyError):
        return "The answer is not Feishu's: check the URL"
    advice = {
        11232: "it limits the rate",
        19021: "give the bot's signing secret, and check the node's clock",
        19022: "add the node's address to the bot's allow-list",
        19024: "make Taskyard one of the bot's keywords",
    }
    return f"Feishu refused it with code {code}: {advice.get(code, 'check the URL')}" if code else ""


def _ntfy(message: Message, target: api.WebhookTarget) -> Post:
    # JSON goes to the server's root, and names the topic.
    url = urlsplit(target.url)
    root, _, topic = url.path.rstrip("/").rpartition("/")
    body = {"topic": topic, "title": message.headline, "message": message.text or message.headline}
    if message.link:
        body["click"] = message.link
    return Post(url._replace(path=f"{root}/").geturl(), body)


_FORMATS = {
    api.WEBHOOK_FORMAT_SLACK: _slack,
    api.WEBHOOK_FORMAT_DISCORD: _discord,
    api.WEBHOOK_FORMAT_FEISHU: _feishu,
    api.WEBHOOK_FORMAT_NTFY: _ntfy,
}
