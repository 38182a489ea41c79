"""The processes that all features share, and one timed run of a feature."""

import os
import shutil
import time
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from functools import partial
from itertools import count
from tempfile import TemporaryDirectory

from bench.figures import cpu_seconds
from bench.suites.wide import jobs
from bench.suites.wide.interfaces import INTERFACES
from bench.suites.wide.interfaces.sdk import Sdk
from taskyard.v1.project_service_pb2 import CreateProjectRequest
from tests.support.model_server import ModelServer
from tests.support.postgres import Postgres
from tests.support.yard import Yard


class Stage:
    def __init__(self, yard, client, clock):
        self.yard, self.client, self.clock = yard, client, clock
        self.prepared, self._numbers = {}, count()

    @classmethod
    @asynccontextmanager
    async def open(cls, options):
        async with AsyncExitStack() as stack:
            store = {"database": stack.enter_context(Postgres()).new_database()} if options.postgres else {}
            folder = stack.enter_context(TemporaryDirectory(dir=options.folder))
            yard = stack.enter_context(Yard(folder, **store)).start()
            model = stack.enter_context(ModelServer())
            model.script(jobs.ask_once)
            yard.start_node(f'repos = ["{folder}/*"]\n{jobs.NODE}{jobs.asker(model)}')
            clock = partial(cpu_seconds, os.getpid()) if options.cpu else time.perf_counter
            yield cls(yard, await stack.enter_async_context(yard.client()), clock)

    async def new_project(self):
        name = f"project-{next(self._numbers)}"
        await self.client.call(CreateProjectRequest(name=name))
        return name

    async def time(self, feature, interface, size):
        """Seconds. What a feature only reads is prepared once, and all else has a fresh project."""
        key = (feature.prepare, size)
        project, given = self.prepared.get(key) or (await self.new_project(), size)
        folder = self.yard.folder / "trial"
        folder.mkdir()
        async with Sdk(self.yard, project) as sdk, INTERFACES[interface](self.yard, project) as via:
            if feature.prepare and key not in self.prepared:
                self.prepared[key] = _, given = project, await feature.prepare(sdk, size)
            trial = Trial(self, via, sdk, folder)
            await feature.run(trial, given)
        shutil.rmtree(folder)
        return trial.seconds


class Trial:
    """`via` is the interface on trial. `sdk` sets the scene and checks the outcome."""

    def __init__(self, stage, via, sdk, folder):
        self.stage, self.via, self.sdk, self.folder = stage, via, sdk, folder

    @contextmanager
    def timed(self):
        began = self.stage.clock()
        yield self.via
        self.seconds = max(self.stage.clock() - began, 0.001)
