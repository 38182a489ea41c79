"""What is said to an agent's program, with no task in it, to make it use its login."""

import asyncio
import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_PROMPT = "Reply with OK. Use no tools."
_CLIENT = {"name": "taskyard", "version": "1"}
_FROM_THE_MODEL = ("agent_message_chunk", "agent_thought_chunk", "tool_call")


class Refused(Exception):
    pass


@dataclass
class Dialogues:
    """Each public method is one agent's complete exchange."""

    program: asyncio.subprocess.Process
    folder: Path
    model: str
    is_renewed: Callable[[], bool]

    async def prompt(self) -> None:
        said, _ = await self.program.communicate(_PROMPT.encode())
        if self.program.returncode:
            raise Refused(said.decode(errors="replace"))

    async def codex(self) -> None:
        await self._ask("initialize", clientInfo=_CLIENT)
        with suppress(Refused):  # It renews unasked near the expiry, and would do so again if asked.
            await self._ask("account/read")
        if not self.is_renewed():
            await self._ask("account/read", refreshToken=True)

    async def acp(self) -> None:
        """The protocol cannot turn tools off, so this permits nothing and ends at the model's first sign."""
        await self._ask("initialize", protocolVersion=1, clientInfo=_CLIENT)
        session = (await self._ask("session/new", cwd=str(self.folder), mcpServers=[]))["sessionId"]
        if self.model:
            try:
                await self._ask(
                    "session/set_config_option", sessionId=session, configId="model", value=self.model
                )
            except Refused:
                await self._ask("session/set_model", sessionId=session, modelId=self.model)
        await self._ask("session/prompt", sessionId=session, prompt=[{"type": "text", "text": _PROMPT}])

    async def _ask(self, method: str, **params: object) -> Any:
        assert self.program.stdin and self.program.stdout
        request = {"jsonrpc": "2.0", "id": method, "method": method, "params": params}
        self.program.stdin.write(json.dumps(request).encode() + b"\n")
        async for line in self.program.stdout:
            message = json.loads(line) if line.startswith(b"{") else {}
            if message.get("id") == method:
                if "error" in message:
                    raise Refused(message["error"]["message"])
                return message["result"]
            is_news = method == "session/prompt" and message.get("method") == "session/update"
            if is_news and message["params"]["update"]["sessionUpdate"] in _FROM_THE_MODEL:
                return None
        raise Refused
