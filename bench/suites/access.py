"""What admitting a call costs a gateway. It has no database, so this is all of it. Figures are CPU time."""

import argparse
import hashlib
from collections.abc import Iterator

from bench.figures import Figure, cpu_time
from taskyard_common.internal.v1.directory_pb2 import Directory
from taskyard_gateway.access.control import Access
from taskyard_gateway.access.grants import WRITE

TOKENS, PROJECTS = 5000, 500


def run(options: argparse.Namespace) -> Iterator[Figure]:
    directory, access = Directory(), Access(rate_limit=10**9)
    for number in range(PROJECTS):
        directory.projects.add(name=f"project-{number}", workspace="default")
    for number in range(TOKENS):
        token = {"id": str(number), "permissions": [WRITE], "workspace": "default"}
        directory.tokens.add(token=token, sha256=hashlib.sha256(f"opr_{number}".encode()).digest())
    yield Figure(f"Take in {TOKENS:,} tokens", cpu_time(lambda: access.update(directory)) * 1e3, "ms")

    def admit() -> None:
        grant = access.authenticate("opr_7")
        access.count_call(grant)
        grant.within(access.project(grant, "project-7").name)

    yield Figure(f"A token's first call, with {PROJECTS} projects", cpu_time(admit) * 1e6, "µs")
    calls = 10_000 if options.quick else 200_000
    yield Figure("Each later call", cpu_time(lambda: [admit() for _ in range(calls)]) / calls * 1e6, "µs")
