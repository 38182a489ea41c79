"""Choosing a session's model."""

import acp

from taskyard_node.executors.acp.options import Options

_NO_SUCH_METHOD = -32601


async def choose_model(agent: acp.Agent, session: str, model: str) -> Options:
    """Gives the session's options as they are with that model, if the agent tells them.

    Gemini CLI has only the method that config options replaced, which the library has dropped.
    """
    try:
        answer = await agent.set_config_option(config_id="model", session_id=session, value=model)
    except acp.RequestError as error:
        if error.code != _NO_SUCH_METHOD:
            raise
        request = {"sessionId": session, "modelId": model}
        await agent._conn.send_request("session/set_model", request)  # type: ignore[attr-defined]
        return []
    return answer.config_options if answer else []
