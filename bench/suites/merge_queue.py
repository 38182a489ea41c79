"""Twenty independent changes with a check of 10 s, from the first merge until the last has ended."""

import asyncio
import time

from bench.figures import Figure
from taskyard.v1.task_pb2 import FAILURE_CODE_VERIFY_FAILED, TASK_STATUS_COMPLETED
from tests.scheduler.pipelines.landing import SH, Queue
from tests.support.repos import commit, git, make_repo
from tests.support.yard import Yard


async def run(options):
    count, seconds = (4, 1) if options.quick else (20, 10)
    with Yard(options.folder / "yard") as yard:
        yard.start().start_node(f'repos = ["{options.folder}/*"]\n{SH}')
        async with yard.client() as client:
            for bad in (None, count // 2):
                repo = make_repo(options.folder / f"repo-{bad}")
                took = await land(Queue(client, repo), count, f"sleep {seconds}; test ! -e bad", bad)
                measure = f"{count} changes with a {seconds} s check" + (", one of them bad" if bad else "")
                goal = None if bad else count * seconds / 3
                yield Figure(measure, took, "s", at_most=goal, note=f"{count * seconds} s one at a time")


async def land(queue, count, check, bad):
    names = ["bad" if number == bad else f"file{number}" for number in range(count)]
    works = await asyncio.gather(*(queue.work(f"touch {name}") for name in names))
    commit(queue.repo, {"moved": ""})
    git(queue.repo, "branch", "release")
    began = time.perf_counter()
    ids = [await queue.merge(work, verify=[check]) for work in works]
    ended = [await queue.client.wait(id) for id in ids]
    took = time.perf_counter() - began
    if bad:
        assert ended.pop(bad).failure.code == FAILURE_CODE_VERIFY_FAILED
    assert all(each.status == TASK_STATUS_COMPLETED for each in ended)
    results = [each.result for each in ended]
    assert [each.base_sha for each in results[1:]] == [each.commit_sha for each in results[:-1]]
    assert queue.tip() == results[-1].commit_sha
    return took
