"""Keeps an ACP agent's key in the node, if the agent can be told where its model is."""

import json
import os
from collections.abc import Mapping, Sequence

from pydantic import BaseModel, ConfigDict

from taskyard_node.agents.config_files import parse
from taskyard_node.agents.keys.cover import Cover, Upstream
from taskyard_node.agents.keys.credentials import Fixed
from taskyard_node.agents.logins.login import Login
from taskyard_node.agents.settings import BaseUrl
from taskyard_node.executors.claude import keys as claude
from taskyard_node.executors.opencode import keys as opencode
from taskyard_node.task_io.secrets import secrets_in

_OPENCODES_CONFIG = "OPENCODE_CONFIG_CONTENT"


class KeyVariable(BaseModel):
    """The variable from which an agent takes its key, and the one that tells it where to send it."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    variable: str
    url_variable: str
    #: Where the provider is, unless `url_variable` is set.
    url: BaseUrl | None = None


_GEMINI = KeyVariable(
    variable="GEMINI_API_KEY",
    url_variable="GOOGLE_GEMINI_BASE_URL",
    url="https://generativelanguage.googleapis.com",
)
# For any agent that is given both.
_USUAL = [
    KeyVariable(variable=f"{name}_API_KEY", url_variable=f"{name}_BASE_URL")
    for name in ("OPENAI", "ANTHROPIC")
]


def withhold(
    cover: Cover, agent: str, env: Mapping[str, str], named: Sequence[KeyVariable], login: Login, model: str
) -> None:
    """`agent` is the name of a known one, or empty."""
    logins = login.read()
    if named or agent not in ("opencode", "claude"):
        for each in named or ([_GEMINI] if agent == "gemini" else _USUAL):
            key = env.get(each.variable) or (os.environ.get(each.variable) if named else None)
            if key and (url := env.get(each.url_variable) or each.url):
                cover.env[each.variable] = cover.placeholder
                cover.env[each.url_variable] = cover.route(Upstream(url, Fixed(key)))
    elif agent == "claude":
        claude.withhold(cover, env, login=login)
        logins.pop(claude.LOGIN, None)
    elif (settings := parse(env.get(_OPENCODES_CONFIG, ""), _OPENCODES_CONFIG, comments=True)).get(
        "model"
    ) or model:
        opencode.withhold(cover, settings | ({"model": model} if model else {}), env, login)
        cover.env[_OPENCODES_CONFIG] = json.dumps(settings := cover.over_settings(settings))
        if any(cover.placeholder not in each for each in secrets_in(settings.get("provider"))):
            cover.expose(f"{_OPENCODES_CONFIG} has the key of a provider that its model does not use")
        logins.pop(opencode.LOGIN, None)
    elif any(secrets_in(settings)):
        cover.expose("OpenCode's provider is not known: set `model`")
    if logins:
        cover.expose("the agent itself uses its login_files", logins)
    left = [name for name, value in cover.over_variables(env).items() if any(secrets_in(value, name))]
    if left and not cover.upstreams:
        cover.expose(f"it is not known how to send the agent's calls to the node: name {left[0]} in `keys`")
