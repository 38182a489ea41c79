"""A task's model, effort and attachments, by what the real agents send to a scripted model."""

import base64
import json
import struct
import zlib

import pytest

from taskyard import TaskSpec, TaskyardError
from taskyard._support.limits import MAX_ATTACHMENT_BYTES
from taskyard.v1.task_pb2 import TASK_STATUS_COMPLETED, Attachment
from taskyard_node.agents.settings import ModelConfig
from tests.support.agents import COST_PER_CALL, PRICES, executor_config, executor_settings
from tests.support.model_server import say, shell
from tests.support.repos import make_repo
from tests.support.waiting import PATIENCE

DOUBLE = {name: 2 * price for name, price in PRICES.items()}
MODELS = {"claude": "claude-opus-4-6", "acp": "scripted/other"}


def png(shade):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header, rows = struct.pack(">IIBBBBB", 8, 8, 8, 0, 0, 0, 0), (b"\0" + bytes([shade]) * 8) * 8
    return (
        b"\x89PNG\r\n\x1a\n"
        + chunk(b"IHDR", header)
        + chunk(b"IDAT", zlib.compress(rows))
        + chunk(b"IEND", b"")
    )


async def uploaded(client, folder):
    files = {"screenshot": png(10), "later.png": png(200), "notes.md": b"Paint it teal"}
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return [await client.attach(folder / name) for name in files]


def images(request):
    """The data of each part that the API takes for an image."""
    contents = (each.get("content") for each in request.messages)
    parts = [part for each in contents if isinstance(each, list) for part in each if "image" in part["type"]]
    urls = [part["source"]["data"] if "source" in part else part["image_url"] for part in parts]
    return [base64.b64decode((url["url"] if isinstance(url, dict) else url).split(",")[-1]) for url in urls]


def effort(request):
    body = request.body
    return body.get("reasoning_effort") or (body.get("reasoning") or body.get("output_config") or {}).get(
        "effort"
    )


def config(kind, model, other):
    if kind != "acp":
        return executor_config(kind, model, model_prices={other: DOUBLE})
    env = executor_settings(kind, model)["env"]
    settings = json.loads(env["OPENCODE_CONFIG_CONTENT"])
    models = settings["provider"]["scripted"]["models"]
    models["other"] = models["m"] | {
        "cost": {"input": 4, "cache_read": 2, "output": 20},
        "modalities": {"input": ["text", "image"], "output": ["text"]},
        "variants": {name: {"reasoningEffort": name} for name in ("high", "low")},
    }
    env["OPENCODE_CONFIG_CONTENT"] = json.dumps(settings)
    return executor_config(kind, model, env=env)


# test_questions.py has the same for OpenCode and ACP, which are slow to start.
@pytest.mark.parametrize("kind", ["codex", "claude", "openai"])
async def test_the_model_gets_them_and_a_follow_up_keeps_them(tenant, client, model, tmp_path, kind):
    repo, other = make_repo(tmp_path / "repo"), MODELS.get(kind, "other")
    tenant.start_node(f'repos = ["{repo}"]\n' + config(kind, model, other))
    first, later, notes = await uploaded(client, tmp_path)
    steps = [shell("cat $TASKYARD_ATTACHMENTS/notes.md; echo x > made.txt")] * (kind != "openai")
    model.script(*steps, say("Done."))
    spec = TaskSpec(
        executor=kind,
        prompt="Match it",
        repo=str(repo),
        model=other,
        effort="low",
        attachments=[first, notes],
    )
    task = await client.wait((await client.submit(spec)).id, PATIENCE)
    assert task.status == TASK_STATUS_COMPLETED, task.failure
    last = model.requests[-1]
    assert (last.body["model"], effort(last), images(last)) == (other.split("/")[-1], "low", [png(10)])
    assert "Paint it teal" in last.text
    assert list(task.result.files_changed) == ["made.txt"] * len(steps)
    assert task.usage.cost_usd == pytest.approx(2 * COST_PER_CALL * len(model.requests))

    await client.wait((await client.amend(task.id, "Now this", [later])).task.id, PATIENCE)
    last = model.requests[-1]
    assert "Now this" in last.prompts
    assert (last.body["model"], effort(last)) == (other.split("/")[-1], "low")
    assert images(last) == [png(10), png(200)]


async def test_a_file_past_the_limit_is_refused_at_once_whatever_the_client(client, tmp_path):
    (tmp_path / "big").write_bytes(bytes(MAX_ATTACHMENT_BYTES + 1))
    files = [Attachment(name="big", artifact_id=(await client.upload(tmp_path / "big")).id)]
    with pytest.raises(TaskyardError, match="'big' is over 20 MiB"):
        await client.submit(TaskSpec(executor="any", prompt="Look", attachments=files))
    task = await client.submit(TaskSpec(executor="any", prompt="Look"))
    with pytest.raises(TaskyardError, match="'big' is over 20 MiB"):
        await client.amend(task.id, "Here", files)


@pytest.mark.parametrize(
    ("settings", "allowed"),
    [
        ({"model": "own"}, ["own", "*"]),
        ({"model": "own", "models": []}, ["own"]),
        ({"model": "own", "prices": PRICES, "model_prices": {"big": DOUBLE}}, ["own", "big"]),
        ({"prices": PRICES, "models": ["gpt-*"]}, ["gpt-*"]),
    ],
)
def test_what_an_executor_allows(settings, allowed):
    config = ModelConfig(kind="any", **settings)
    assert config.allowed_models() == allowed
    assert config.prices_for("gpt-5") is None
