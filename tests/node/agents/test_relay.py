import asyncio
import os
from asyncio.subprocess import PIPE

from taskyard_node.questions.tools import serve
from tests.node.sandbox.support import access_in


async def test_the_relay_leaves_no_process_group_for_codex_to_wait_for(tmp_path_factory):
    async with serve(None, access_in(tmp_path_factory.mktemp("r"))) as server:
        relay = await asyncio.create_subprocess_exec(
            *server.command, stdin=PIPE, stdout=PIPE, process_group=0
        )
        relay.stdin.write(b'{"id": 1, "method": "ping"}\n')
        assert b'"result"' in await relay.stdout.readline()
        assert os.getpgid(relay.pid) == os.getpgrp()
        relay.stdin.close()
        assert await relay.wait() == 0
