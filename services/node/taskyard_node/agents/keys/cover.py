"""What an agent is started with in place of its credentials, and where its calls then go."""

import base64
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from taskyard.redaction import SHORTEST_SECRET
from taskyard_node.agents.keys.calls import MODEL_CALLS
from taskyard_node.agents.keys.credentials import Credential, Fixed
from taskyard_node.agents.logins.grants import Table, for_tasks
from taskyard_node.agents.turn import Json
from taskyard_node.contract import LocalPort
from taskyard_node.task_io.model_hosts import hosts_of

FAR_OFF = 4_102_444_800  # The year 2100. An agent that sees no expiry coming does not try to renew.


@dataclass(frozen=True)
class Upstream:
    url: str
    #: Goes in each header where the agent has put the placeholder for a key.
    credential: Credential | None = None
    #: Added to every call.
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    #: Matches "METHOD /path", with the path as it goes on from the URL.
    calls: re.Pattern[str] = MODEL_CALLS


class Cover:
    """A driver fills it in. With no `port` it is only for a look at what would be done."""

    def __init__(self, port: LocalPort | None = None) -> None:
        self._secret = port.secret if port else ""
        self._origin = f"http://127.0.0.1:{port.number if port else 0}"
        self.placeholder = f"taskyard-placeholder-{self._secret}"
        #: By the start of their paths at the endpoint.
        self.upstreams: dict[str, Upstream] = {}
        #: Laid over the agent's variables and its settings. None takes one out.
        self.env: dict[str, str | None] = {}
        self.settings: Json = {}
        #: Login files, by their names in the attempt's home.
        self.logins: Table = {}
        #: Why the task can read a credential, if it can.
        self.exposure = ""
        #: What the agent lacks for having only a placeholder.
        self.drawback = ""
        #: Whether `logins` hold a real access token.
        self.lends = False
        self._hidden: set[str] = set()

    def route(self, upstream: Upstream, ending: str = "") -> str:
        """The URL that stands for the upstream's. Some agents go by its `ending`."""
        if not re.match(r"https?://[^/\s]", upstream.url):
            raise ValueError("its model's address is no http:// or https:// URL")
        path = f"/{self._secret}/{len(self.upstreams)}{ending}"
        self.upstreams[path] = upstream
        self.hide(*upstream.headers.values())
        if isinstance(upstream.credential, Fixed):
            self.hide(upstream.credential.value)
        return self._origin + path

    def hosts(self) -> list[str]:
        """Where the node takes the calls, as HOST:PORT."""
        return list(hosts_of(*(each.url for each in self.upstreams.values())))

    def hide(self, *keys: str | None) -> None:
        """Keep these out of the agent's variables, under whatever name."""
        self._hidden |= {key.removeprefix("Bearer ").strip() for key in keys if key}

    def expose(self, reason: str, login: Table | None = None) -> None:
        """The agent gets the credential itself, but never a refresh token."""
        self.exposure = self.exposure or reason
        if login:
            self.logins, self.lends = _laid_over(self.logins, for_tasks(login)), True

    def jwt(self, claims: Json) -> str:
        """A placeholder for an agent that reads its token."""
        parts = (json.dumps(part).encode() for part in ({"alg": "none"}, claims | {"exp": FAR_OFF}))
        encoded = [base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts]
        return ".".join([*encoded, self.placeholder])

    def instead_of(self, key: str | None) -> str | None:
        return self.placeholder if key and key.strip() in self._hidden else key

    def over_variables(self, env: Mapping[str, str]) -> dict[str, str]:
        keys = [key for key in self._hidden if len(key) >= SHORTEST_SECRET]
        known = {
            name: self.placeholder
            for name, value in env.items()
            if value.removeprefix("Bearer ").strip() in keys
        }
        return _laid_over({**env, **known}, self.env)

    def over_settings(self, settings: Json) -> Json:
        return _laid_over(settings, self.settings)

    def in_real_terms(self, message: str) -> str:
        """An agent's error names the endpoint, and its user knows only the provider."""
        for path, upstream in self.upstreams.items():
            host = re.sub(r"(?<=//)[^/]*@|\?.*", "", upstream.url).rstrip("/")
            message = message.replace(self._origin + path, host)
        return message


def _laid_over(table: Json, changes: Json) -> Json:
    result = dict(table)
    for key, value in changes.items():
        if value is None:
            result.pop(key, None)
        else:
            result[key] = _laid_over(result.get(key, {}), value) if isinstance(value, dict) else value
    return result
