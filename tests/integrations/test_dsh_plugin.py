"""The DSH plugin in the real @deepseek-ai/dsh-tools, against a gateway's REST API."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.integrations.helpers import INJECTION
from tests.support.programs import ROOT, TOOLS, missing, need
from tests.support.waiting import PATIENCE, until


class Host:
    def __init__(self, process, token_file):
        self.process, self.token_file = process, token_file
        self.tools = [schema["name"] for schema in json.loads(process.stdout.readline())]

    def _call(self, tool, arguments, fails):
        print(
            json.dumps({"name": f"taskyard_{tool}", "arguments": arguments}),
            file=self.process.stdin,
            flush=True,
        )
        answer = json.loads(self.process.stdout.readline())
        assert answer["isError"] == fails, answer
        return answer["content"][0]["text"]

    def use(self, tool, **arguments):
        return json.loads(self._call(tool, arguments, False))

    def refusal(self, tool, **arguments):
        return self._call(tool, arguments, True)


@pytest.fixture
def dsh(fleet, tmp_path):
    if not (TOOLS / "node_modules/@deepseek-ai/dsh-tools").exists():
        missing("@deepseek-ai/dsh-tools is not installed")
    plugin = shutil.copytree(ROOT / "integrations/dsh-plugin", tmp_path / "plugin")
    (plugin / "node_modules").symlink_to(TOOLS / "node_modules")
    host = shutil.copy(Path(__file__).with_name("dsh_host.mjs"), plugin)
    token_file = tmp_path / "token"
    token_file.write_text(f"\ufeff{fleet.yard.token}\r\n")
    config = {
        "url": f"http://{fleet.yard.http_address}/",
        "tokenFile": "~/token",
        "project": fleet.project,
    }
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [need("node"), host, json.dumps(config)], env={"HOME": tmp_path}, **pipes
    ) as process:
        yield Host(process, token_file)
        process.stdin.close()
        assert process.wait(PATIENCE) == 0


def test_the_tools_run_through_the_registry(dsh):
    names = ("submit_task", "get_task", "run_pipeline", "fleet_status")
    assert sorted(dsh.tools) == sorted(f"taskyard_{name}" for name in names)
    assert dsh.use("fleet_status")["executors"] == ["echo", "script", "team"]

    id = dsh.use("submit_task", executor="echo", prompt="Grüße", key="dsh-greeting")["id"]
    assert dsh.use("submit_task", executor="echo", prompt="Again", key="dsh-greeting")["id"] == id
    assert dsh.use("get_task", id=id[:8], wait_seconds=600)["result"]["output"] == "Grüße"

    pipeline = dsh.use("run_pipeline", executor="team", goal="Name both sides")["id"]
    until(lambda: dsh.use("get_task", id=pipeline, wait_seconds=30)["status"] != "TASK_STATUS_PENDING")
    assert dsh.use("get_task", id=pipeline)["result"]["output"] == "Merged\n"

    held = dsh.use("submit_task", executor="echo", prompt=INJECTION, automatic=False)["id"]
    waiting = dsh.use("get_task", id=held)
    assert waiting["phase"] == "TASK_PHASE_AWAITING_APPROVAL"
    assert waiting["blocker"]["kind"] == "BLOCKER_KIND_APPROVAL"

    assert "executor" in dsh.refusal("submit_task", prompt="Hello")
    assert "The goal is empty" in dsh.refusal("run_pipeline", executor="echo", goal=" ")
    assert "not a task id" in dsh.refusal("get_task", id="../tokens")
    dsh.token_file.write_text("")
    assert "no Taskyard token" in dsh.refusal("fleet_status")
