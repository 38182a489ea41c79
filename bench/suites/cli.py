"""How long a person waits: for `taskyard up` on a fresh home, and for whole commands."""

import time

from bench.figures import Figure, percentile
from tests.cli.shell import Shell


async def run(options):
    with Shell(options.folder) as shell:
        started = time.perf_counter()
        up = shell.up().wait_for('"event": "ready"')
        yield Figure("up, until ready", time.perf_counter() - started, "s", at_most=2)
        shell.run("run", "--executor", "echo", "Hello")
        for words, target in [(["list"], 300), (["run", "--executor", "echo", "Hello"], None)]:
            times = []
            for _ in range(3 if options.quick else 20):
                started = time.perf_counter()
                shell.run(*words)
                times.append(1000 * (time.perf_counter() - started))
            yield Figure(f"taskyard {words[0]}, median", percentile(times, 50), "ms", at_most=target)
        up.process.terminate()
        up.wait()
