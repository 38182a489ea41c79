"""Choosing a session's model."""

from contextlib import suppress

import acp

from taskyard_node.executors.acp.options import Options


async def choose_model(agent: acp.Agent, session: str, model: str, options: Options) -> Options:
    """Gives the session's options as they are with that model, if the agent tells them.

    Gemini CLI has only the method that config options replaced, which the library has dropped.
    """
    if not options:
        with suppress(acp.RequestError):
            request = {"sessionId": session, "modelId": model}
            await agent._conn.send_request("session/set_model", request)  # type: ignore[attr-defined]
            return []
    answer = await agent.set_config_option(config_id="model", session_id=session, value=model)
    return answer.config_options if answer else []
