"""From a submit to the first model call, beside starting the real Codex by hand in a ready checkout."""

import asyncio
import os
import statistics
import subprocess
import time
from pathlib import Path

from bench.figures import Figure
from bench.suites.environments import project
from bench.suites.node import complete
from taskyard import TaskSpec
from taskyard.checkout import pin
from tests.support.agents import API_KEY, executor_config, toml
from tests.support.model_server import ModelServer, say
from tests.support.programs import need
from tests.support.yard import Yard

# The node needs these to prepare a real project.
PASSED_ON = ("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "PIP_CERT", "TASKYARD_NODE_ALLOW_HOSTS")


def add_arguments(parser):
    parser.add_argument(
        "--clone", action="append", type=Path, help="a real project, in place of a made-up one"
    )


async def run(options):
    folder, calls = options.folder, []
    made_up = folder / "made-up"
    repos = [each.resolve() for each in options.clone or [project(made_up, 500 if options.quick else 5_000)]]
    with Yard(folder / "yard") as yard, ModelServer() as model:
        model.script(lambda _: calls.append(time.perf_counter()) or say("Done."))
        codex = executor_config("codex", model, allow_hosts=[model.url.removeprefix("http://")])
        passed = {name: os.environ[name] for name in PASSED_ON if name in os.environ}
        yard.start().start_node(f"repos = {toml([*map(str, repos)])}\n{codex}", env=passed)

        async def delay(work):
            await asyncio.sleep(0.5)
            calls.clear()
            began = time.perf_counter()
            await work
            return calls[0] - began

        async def submit(repo):
            await pin(
                client, spec := TaskSpec(executor="codex", prompt="Say that it is done", repo=str(repo))
            )
            await complete(client, spec)

        async with yard.client() as client:
            for repo in repos:
                await submit(repo)
                ours, theirs = [], []
                for number in range(2 if options.quick else 7):
                    home = folder / f"home-{repo.name}-{number > 0}"
                    ours.append(await delay(submit(repo)))
                    theirs.append(await delay(asyncio.to_thread(by_hand, repo, home, model)))
                task, hand = statistics.median(ours), statistics.median(theirs)
                note = f"{task:.2f} s, and {hand:.2f} s by hand; medians of {len(ours)}"
                yield Figure(
                    f"Added before the first model call: {repo.name}",
                    task - hand,
                    "s",
                    at_most=0.25,
                    note=note,
                )


def by_hand(repo, home, model):
    """With a home that it has used before, as a person's is."""
    provider = {
        "name": "s",
        "base_url": f"{model.url}/v1",
        "wire_api": "responses",
        "env_key": "OPENAI_API_KEY",
    }
    settings = {
        "model": "scripted",
        "model_provider": "s",
        "model_providers": {"s": provider},
        "check_for_update_on_startup": False,
        "analytics": {"enabled": False},
        "features": {"plugins": False, "apps": False},
    }
    (home / ".codex").mkdir(parents=True, exist_ok=True)
    (home / ".codex/config.toml").write_text(
        "".join(f"{key} = {toml(value)}\n" for key, value in settings.items())
    )
    env = {"PATH": os.environ["PATH"], "HOME": str(home), "OPENAI_API_KEY": API_KEY}
    command = [need("codex"), "exec", "Say that it is done"]
    subprocess.run(command, cwd=repo, env=env, stdin=subprocess.DEVNULL, capture_output=True, check=True)
