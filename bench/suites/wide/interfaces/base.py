"""What the interfaces share."""

import csv
import io

from taskyard._support.concurrency import overlapped


async def each(function, items):
    async def call(item):
        return await function(item)

    return [outcome async for outcome in overlapped(call, items)]


def csv_prompts(text):
    return [row["spec.prompt"] for row in csv.DictReader(io.StringIO(text))]


class Interface:
    def __init__(self, yard, project):
        self.yard, self.project = yard, project

    async def __aenter__(self):
        self.client = await self.connect().__aenter__()
        return self

    async def __aexit__(self, *error):
        await self.client.__aexit__(*error)
