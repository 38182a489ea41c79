"""Choosing a session's model."""

import acp

_NO_SUCH_METHOD = -32601


async def choose_model(agent: acp.Agent, session: str, model: str) -> None:
    """Gemini CLI has only the method that config options replaced, which the library has dropped."""
    try:
        await agent.set_config_option(config_id="model", session_id=session, value=model)
    except acp.RequestError as error:
        if error.code != _NO_SUCH_METHOD:
            raise
        request = {"sessionId": session, "modelId": model}
        await agent._conn.send_request("session/set_model", request)  # type: ignore[attr-defined]
