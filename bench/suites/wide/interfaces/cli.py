"""The command line, a process for each call."""

import asyncio
import json
import sys

from bench.suites.wide.interfaces.base import Interface, csv_prompts


class Cli(Interface):
    async def __aenter__(self):
        return self

    async def __aexit__(self, *error):
        pass

    async def run(self, *arguments, input=""):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
        env = self.yard.env | {"TASKYARD_PROJECT": self.project}
        command = (sys.executable, "-m", "taskyard_cli", *arguments)
        process = await asyncio.create_subprocess_exec(*command, env=env, **pipes)
        output, errors = await process.communicate(input.encode())
        assert process.returncode == 0, errors.decode()
        return output.decode()

    async def submit_file(self, text):
        return (await self.run("submit", "-f", "-", input=text)).split()

    async def submit(self, specs):
        return await self.submit_file(json.dumps(specs))

    async def wait(self, ids):
        output = await self.run("wait", "--json", *ids)
        documents = output.splitlines() if len(ids) > 1 else [output]
        return [json.loads(document)["result"]["output"] for document in documents]

    async def list(self, where):
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in where.items()]
        return [line.split()[0] for line in (await self.run("list", "-n0", *flags)).splitlines()[1:]]

    async def export(self):
        return [json.loads(line)["spec"]["prompt"] for line in (await self.run("export")).splitlines()]

    async def export_csv(self):
        return csv_prompts(await self.run("export", "--format=csv"))

    async def events(self):
        return len((await self.run("events")).splitlines())

    async def logs(self, id):
        return await self.run("logs", "--follow", id)

    async def act_on(self, verb, ids):
        await self.run(verb, *ids)

    async def cancel_labelled(self, key, value):
        await self.run("cancel", f"--label={key}={value}")

    async def requeue_dead_letters(self):
        await self.run("deadletter", "requeue", "--all")

    async def download(self, id, folder):
        await self.run("artifacts", id, f"--download={folder}")

    async def start_pipeline(self, spec):
        agents = ("-e", spec["executor"], "--reviewer", spec["reviewer"])
        return (await self.run("pipeline", "run", "-d", *agents, spec["goal"])).strip()

    async def conversation(self, id):
        return len(json.loads(await self.run("pipeline", "conversation", "--json", id))["exchanges"])

    async def schedules(self):
        return len((await self.run("schedule")).splitlines()[1:])

    async def submit_with(self, spec, paths):
        attached = (f"--attach={path}" for path in paths)
        return (await self.run("submit", "-e", spec["executor"], *attached, spec["prompt"])).strip()

    async def inbox(self):
        return len((await self.run("inbox", "-n0")).splitlines()[1:])

    async def diff(self, id, path):
        path.write_text(await self.run("diff", id))

    async def merge(self, id, commit, into):
        await self.run("merge", id, f"--commit={commit}", f"--into={into}", "--create")
