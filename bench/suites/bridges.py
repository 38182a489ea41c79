"""Requests that a bridge makes for a few changes, on a small tracker and on one with 2,000 items.

The trackers are the tests' stand-ins. The two counts should be alike: they follow the changes.
"""

import argparse
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager

from bench.figures import Figure, cpu_seconds
from tests.integrations.board_server import BoardServer, card
from tests.integrations.bridge import new_bridge
from tests.integrations.github_server import TOKEN, GitHubServer
from tests.support.repos import make_repo
from tests.support.tenant import Tenant
from tests.support.waiting import until
from tests.support.yard import Service, Yard

SMALL, LARGE = 20, 2000
NODE = """
isolation = "host"
repos = ["/*"]
executors.echo = { kind = "echo" }
executors.cat = { kind = "cmd", argv = ["cat"] }
"""


@contextmanager
def running(bridge: Service) -> Iterator[Service]:
    try:
        yield bridge.start()
    finally:
        bridge.kill()


def board_requests(tenant: Tenant, total: int, changes: int) -> int:
    with BoardServer(card(f"old-{number}", "Long done", "done") for number in range(total)) as board:
        with running(new_bridge(tenant, "board", "--url", board.url, "--executor", "echo")):
            for number in range(changes):
                board.add(card(f"new-{number}", "Hello"))
                until(lambda: board.document["tasks"][-1]["status"] == "done")
        return len(board.requests)


def github_requests(tenant: Tenant, repo: str, total: int, changes: int) -> int:
    """Those that count against the rate limit, which a 304 does not."""
    with GitHubServer() as github:
        for _ in range(total):
            github.new_issue("Not for an agent", label="bug")
        flags = (*github.flags, "--repo", repo, "--executor", "cat", "--poll", "0.2")
        with running(new_bridge(tenant, *flags, env={"GITHUB_TOKEN": TOKEN})):
            for number in range(1, changes + 1):
                github.label(number)
                until(lambda number=number: github.issues[number]["labels"] == ["bug"])
        return sum(request.status != 304 for request in github.requests)


def whole_board(tenant: Tenant, total: int) -> Iterator[Figure]:
    with BoardServer(card(f"new-{number}", "Hello") for number in range(total)) as board:
        with running(new_bridge(tenant, "board", "--url", board.url, "--executor", "echo")) as bridge:
            until(lambda: len(board.document["evidences"]) == total, "the whole board", timeout=900)
            spent = cpu_seconds(bridge.pid)
        yield Figure(f"Board: run all of {total:,} cards", len(board.requests), "requests", at_most=total)
        yield Figure("Board: the bridge's CPU for each of them", spent / total * 1e3, "ms")


async def run(options: argparse.Namespace) -> AsyncIterator[Figure]:
    changes, repo = 3 if options.quick else 10, str(make_repo(options.folder / "repo"))
    with Yard(options.folder / "yard") as yard:
        async with Tenant(yard.start()) as tenant:
            tenant.start_node(NODE)
            measures = {
                "Board: {} new cards among {:,}": lambda total: board_requests(tenant, total, changes),
                "GitHub: {} labelled issues of {:,}": lambda total: github_requests(
                    tenant, repo, total, changes
                ),
            }
            for title, requests in measures.items():
                few = requests(SMALL)
                yield Figure(title.format(changes, SMALL), few, "requests")
                yield Figure(title.format(changes, LARGE), requests(LARGE), "requests", at_most=1.5 * few)
            for figure in whole_board(tenant, 200 if options.quick else LARGE):
                yield figure
