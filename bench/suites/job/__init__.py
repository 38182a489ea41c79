"""An agent's task from submit to landed, stage by stage, beside the same steps by hand.

The real Codex edits one file for a scripted model. Each side starts cold, with no clone and no caches.
"""

import asyncio
import os
import time
from pathlib import Path
from statistics import median

from bench.figures import Figure
from bench.suites.job.by_hand import ByHand
from bench.suites.job.project import PASSED_ON, STAGES, Project, made_up
from bench.suites.job.through_taskyard import through_taskyard
from tests.support.agents import executor_config
from tests.support.model_server import ModelServer, say, shell
from tests.support.yard import Yard

BEFORE_THE_MODEL = STAGES[: STAGES.index("turn")]


def add_arguments(parser):
    parser.add_argument(
        "--clone", action="append", type=Path, help="a uv or npm project in place of a made-up one; only read"
    )
    parser.add_argument("--warm-runs", type=int, default=3, help="for each side and project")


async def run(options):
    folder = options.folder
    with Yard(folder / "yard") as yard, ModelServer() as model:
        codex = executor_config("codex", model, allow_hosts=[model.url.removeprefix("http://")])
        passed = {name: os.environ[name] for name in PASSED_ON if name in os.environ}
        yard.start().start_node(f'repos = ["{folder}/*"]\n{codex}', env=passed)

        async def timed(project, side):
            """The side gives the moment that it began, and those at which the other stages ended."""
            calls = []
            model.script(lambda _: calls.append(time.time()) or shell(project.edit), say("Done."))
            await asyncio.sleep(0.5)  # So that neither pays for the other's cleaning up.
            began, ends, checking = await side
            moments = [began, *((ends | {"agent start": calls[0]})[stage] for stage in STAGES)]
            times = {stage: moments[n + 1] - moments[n] for n, stage in enumerate(STAGES)}
            return times | {"all": moments[-1] - began, "all but the check": moments[-1] - began - checking}

        async with yard.client() as client:
            for source in options.clone or [made_up(folder / "made-up")]:
                ours, theirs = (Project(source, folder / side / source.name) for side in ("ours", "theirs"))
                # Whoever came first would otherwise fill a registry's mirror for the other.
                await asyncio.to_thread(
                    ByHand(Project(source, folder / "first" / source.name), model).install
                )
                hand, pairs = ByHand(theirs, model), []
                for _ in range(1 + (1 if options.quick else options.warm_runs)):
                    task = await timed(ours, through_taskyard(client, ours))
                    pairs.append((task, await timed(theirs, asyncio.to_thread(hand.run))))
                for each in (ours, theirs):
                    assert each.edits_landed() == len(pairs)
                for figure in figures(f"{source.name}, cold", pairs[:1]):
                    yield figure
                for figure in figures(f"{source.name}, warm", pairs[1:], before_the_model=0.25):
                    yield figure


def figures(name, pairs, before_the_model=None):
    def added(measure, stages, at_most=None):
        task, hand = (
            median(sum(map(times.get, stages)) for times in side) for side in zip(*pairs, strict=True)
        )
        note = f"{task:6.3f} s, and {hand:6.3f} s by hand"
        return Figure(f"{name}: added to {measure}", task - hand, "s", at_most=at_most, note=note)

    yield from (added(stage, [stage]) for stage in pairs[0][0])
    yield added("all before the first model call", BEFORE_THE_MODEL, before_the_model)
