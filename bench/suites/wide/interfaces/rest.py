"""REST, through httpx."""

import json
from contextlib import aclosing

import httpx

from bench.suites.wide.interfaces.base import Interface, csv_prompts, each
from taskyard._support.limits import CHUNK_BYTES, MAX_PAGE_SIZE


class Rest(Interface):
    def connect(self):
        return httpx.AsyncClient(
            base_url=f"http://{self.yard.http_address}/api",
            headers={"authorization": f"Bearer {self.yard.token}"},
            params={"project": self.project},
            timeout=None,
            limits=httpx.Limits(max_connections=None),
            trust_env=False,
            verify=False,  # Loading the authorities takes 20 ms, and this is plain HTTP.
        )

    async def get(self, path, **query):
        return (await self.client.get(path, params=query)).raise_for_status()

    async def post(self, path, **body):
        return (await self.client.post(path, **body)).raise_for_status().json()

    async def pages(self, path, field, **query):
        while True:
            page = (await self.get(path, **query)).json()
            for item in page[field]:
                yield item
            query["page_token"] = page["next_page_token"]
            if not query["page_token"]:
                return

    async def sent_events(self, path, **query):
        """The unnamed ones."""
        async with self.client.stream("GET", path, params=query) as response:
            named = False
            async for line in response.raise_for_status().aiter_lines():
                if line.startswith("data: ") and not named:
                    yield json.loads(line.removeprefix("data: "))
                named = line.startswith("event: ") or (named and bool(line))

    async def submit(self, specs):
        return (await self.post("/tasks/batch", json={"specs": specs}))["task_ids"]

    async def wait(self, ids):
        answers = await each(lambda id: self.get(f"/tasks/{id}/wait", timeout=3600), ids)
        return [answer.json()["result"]["output"] for answer in answers]

    async def watch(self, id):
        return len([event async for event in self.sent_events(f"/tasks/{id}/watch")])

    async def list(self, where):
        return [task["id"] async for task in self.pages("/tasks", "tasks", page_size=MAX_PAGE_SIZE, **where)]

    async def export(self):
        return [
            json.loads(line)["spec"]["prompt"] for line in (await self.get("/export")).content.splitlines()
        ]

    async def export_csv(self):
        return csv_prompts((await self.get("/export", format="csv")).text)

    async def events(self):
        return len((await self.get("/export/events")).content.splitlines())

    async def feed(self, count):
        async with aclosing(self.sent_events("/events", after_sequence=0)) as feed:
            return [int((await anext(feed))["sequence"]) for _ in range(count)]

    async def logs(self, id):
        return "".join([entry["text"] async for entry in self.sent_events(f"/tasks/{id}/logs", follow=True)])

    async def act_on(self, verb, ids):
        await self.post(f"/tasks/{verb}", json={"ids": ids})

    async def cancel_labelled(self, key, value):
        await self.post("/tasks/cancel", json={"filter": {"labels": {key: value}}})

    async def requeue_dead_letters(self):
        await self.post("/tasks/retry", json={"filter": {"dead_letter": True}})

    async def upload(self, path):
        return (await self.store(path))["sha256"]

    async def store(self, path):
        async def parts():
            with path.open("rb") as file:
                while data := file.read(CHUNK_BYTES):
                    yield data

        return await self.post("/artifacts", params={"name": path.name}, content=parts())

    async def download(self, id, folder):
        async def save(artifact):
            async with self.client.stream("GET", f"/artifacts/{artifact['id']}") as response:
                with (folder / artifact["name"]).open("wb") as file:
                    async for data in response.raise_for_status().aiter_raw():
                        file.write(data)

        await each(save, [one async for one in self.pages(f"/tasks/{id}/artifacts", "artifacts")])

    async def start_pipeline(self, spec):
        return (await self.post("/pipeline", json=spec))["id"]

    async def conversation(self, id):
        return len([one async for one in self.pages(f"/pipeline/{id}/exchanges", "exchanges")])

    async def create_project(self):
        self.client.params = {}
        await self.post("/projects", json={"name": self.project})
        self.client.params = {"project": self.project}

    async def schedules(self):
        return len([one async for one in self.pages("/schedules", "schedules")])

    async def answer(self, id, text):
        await self.post(f"/tasks/{id}/answer", json={"text": text})

    async def amend(self, id, text):
        await self.post(f"/tasks/{id}/amend", json={"text": text})

    async def pick(self, id):
        candidates = (await self.get(f"/tasks/{id}/compare")).json()["candidates"]
        await self.post(f"/tasks/{id}/pick", json={"candidate": candidates[-1]["id"]})

    async def submit_with(self, spec, paths):
        attachments = [
            {"name": one["name"], "artifact_id": one["id"]} for one in await each(self.store, paths)
        ]
        return (await self.submit([spec | {"attachments": attachments}]))[0]

    async def inbox(self):
        return len([one async for one in self.pages("/inbox", "items", page_size=MAX_PAGE_SIZE)])

    async def overview(self):
        return int((await self.get("/stats")).json()["total"]["completed"])

    async def set_secret(self, name, value, repo):
        (await self.client.put(f"/secrets/{name}", json={"value": value, "repos": [repo]})).raise_for_status()

    async def set_member(self, name):
        (await self.client.put(f"/members/{name}", json={"role": "ROLE_WRITER"})).raise_for_status()

    async def diff(self, id, path):
        path.write_bytes((await self.get(f"/tasks/{id}/diff")).content)

    async def merge(self, id, commit, into):
        asked = {"into": into, "commit_sha": commit, "create": True}
        await self.wait([(await self.post(f"/tasks/{id}/merge", json=asked))["id"]])
