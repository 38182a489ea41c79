"""The openai executor against a real model: `python -m tests.node.agents.llama`.

The first run installs llama.cpp from conda-forge with micromamba, and downloads the model, into .tools.
"""

import asyncio
import json
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from taskyard import TaskSpec
from taskyard.v1.task_pb2 import TASK_STATUS_COMPLETED
from tests.support.programs import TOOLS, find
from tests.support.waiting import until
from tests.support.yard import Yard, free_port

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FOLDER = TOOLS / "llama"
SERVER = FOLDER / "conda/bin/llama-server"
WEIGHTS = FOLDER / "model.gguf"


def install():
    if not SERVER.exists():
        micromamba = find("micromamba") or sys.exit("Install micromamba first: it fetches llama.cpp")
        create = [
            micromamba,
            "create",
            "-qy",
            "-p",
            FOLDER / "conda",
            "-c",
            "conda-forge",
            "llama.cpp=*=cpu*",
        ]
        subprocess.run(create, check=True)
    if not WEIGHTS.exists():
        with tempfile.TemporaryDirectory(dir=FOLDER) as scratch:
            python, draft = Path(scratch, "bin/python"), Path(scratch, "model.gguf")
            subprocess.run([sys.executable, "-m", "venv", scratch], check=True)
            subprocess.run([python, "-m", "pip", "install", "-q", "gguf", "huggingface_hub"], check=True)
            subprocess.run([python, "-P", Path(__file__).with_name("to_gguf.py"), MODEL, draft], check=True)
            draft.rename(WEIGHTS)


@contextmanager
def llama_server():
    """Serves the model on loopback, and gives the base URL."""
    install()
    port = free_port()
    options = ["--host", "127.0.0.1", "--port", str(port), "--ctx-size", "4096", "--threads", "2"]

    def ready():
        assert server.poll() is None, f"llama-server exited: see {log.name}"
        with suppress(httpx.TransportError):
            return httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success

    with (
        (FOLDER / "server.log").open("w") as log,
        subprocess.Popen([SERVER, "--model", WEIGHTS, *options], stdout=log, stderr=log) as server,
    ):
        try:
            until(ready, "llama-server to load the model")
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()


async def check(yard):
    async def completed(task):
        task = await client.wait(task.id)
        assert task.status == TASK_STATUS_COMPLETED, task.failure
        assert task.usage.input_tokens and task.usage.output_tokens
        tokens = f"{task.usage.input_tokens} tokens in, {task.usage.output_tokens} out"
        print(f"{task.spec.prompt}\n  {task.result.output!r} ({tokens})")
        return task

    async with yard.client() as client:
        question = "What is the capital of France? Answer in one sentence."
        first = await completed(await client.submit(TaskSpec(executor="llama", prompt=question)))
        assert "Paris" in first.result.output

        second = await completed((await client.amend(first.id, "And the capital of Italy?")).task)
        assert second.usage.input_tokens > first.usage.input_tokens + first.usage.output_tokens

        moods = ["happy", "sad"]
        schema = {
            "type": "object",
            "properties": {"mood": {"type": "string", "enum": moods}},
            "required": ["mood"],
            "additionalProperties": False,
        }
        spec = TaskSpec(executor="llama", prompt="Name the mood of: I won!", output_schema=json.dumps(schema))
        assert (await completed(await client.submit(spec))).result.data.struct_value["mood"] in moods


def run_against_the_model(check):
    with llama_server() as url, tempfile.TemporaryDirectory() as folder, Yard(folder) as yard:
        yard.start().start_node(f"""
            slots = 1
            [executors.llama]
            kind = "openai"
            base_url = "{url}"
            model = "{MODEL}"
            options = {{ temperature = 0, max_tokens = 300 }}
        """)
        asyncio.run(check(yard))


if __name__ == "__main__":
    run_against_the_model(check)
