"""The provider that the operator's own Claude Code would use."""

import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from taskyard_node.agents.config_files import other_provider, parse, read_text, repositorys, table_at
from taskyard_node.agents.settings import merged
from taskyard_node.agents.turn import Json
from taskyard_node.contract import Run


@dataclass(frozen=True)
class Cloud:
    name: str
    word: str
    #: The variables that are passed on for it, besides ANTHROPIC_*.
    variables: str
    #: Any of these authenticates. Those that open more than the model are passed on only by name.
    credentials: tuple[str, ...]

    @property
    def switch(self) -> str:
        return f"CLAUDE_CODE_USE_{self.word}"

    @property
    def url_variable(self) -> str:
        word = "BEDROCK_MANTLE" if self.word == "MANTLE" else self.word.removeprefix("ANTHROPIC_")
        return f"ANTHROPIC_{word}_BASE_URL"

    @property
    def no_auth(self) -> str:
        return f"CLAUDE_CODE_SKIP_{self.word}_AUTH"


_AWS = r"AWS_(DEFAULT_)?REGION|AWS_BEARER_TOKEN_BEDROCK|AWS_ENDPOINT_URL\w*|AWS_USE_FIPS_ENDPOINT"
_AWS_LOGINS = ("AWS_ACCESS_KEY_ID", "AWS_SHARED_CREDENTIALS_FILE", "AWS_WEB_IDENTITY_TOKEN_FILE")
_GOOGLE = r"CLOUD_ML_REGION|VERTEX_REGION_\w+|GCLOUD_PROJECT|GOOGLE_CLOUD_PROJECT"
_GOOGLE_LOGINS = ("GOOGLE_APPLICATION_CREDENTIALS",)
_FOUNDRY_LOGINS = ("ANTHROPIC_FOUNDRY_API_KEY", "ANTHROPIC_FOUNDRY_AUTH_TOKEN", "AZURE_CLIENT_SECRET")
_CLOUDS = (
    Cloud("Amazon Bedrock", "BEDROCK", _AWS, ("AWS_BEARER_TOKEN_BEDROCK", *_AWS_LOGINS)),
    Cloud("Microsoft Foundry", "FOUNDRY", "", _FOUNDRY_LOGINS),
    Cloud("Claude Platform on AWS", "ANTHROPIC_AWS", _AWS, ("ANTHROPIC_AWS_API_KEY", *_AWS_LOGINS)),
    Cloud("Claude Platform on Google Cloud", "ANTHROPIC_GOOGLE_CLOUD", _GOOGLE, _GOOGLE_LOGINS),
    Cloud("Amazon Bedrock Mantle", "MANTLE", _AWS, ("AWS_BEARER_TOKEN_BEDROCK", *_AWS_LOGINS)),
    Cloud("Google Vertex AI", "VERTEX", _GOOGLE, _GOOGLE_LOGINS),
)
CLOUD_KEYS = ("AWS_BEARER_TOKEN_BEDROCK", "ANTHROPIC_AWS_API_KEY", *_FOUNDRY_LOGINS[:2])
# Every switch is passed on, so that one for a provider that is unknown here still holds.
_ALWAYS = r"ANTHROPIC_\w+|CLAUDE_CODE_(USE_\w+|SKIP_\w+_AUTH|OAUTH_TOKEN|SUBAGENT_MODEL)"
_MANAGED = Path("/Library/Application Support/ClaudeCode" if sys.platform == "darwin" else "/etc/claude-code")


def settings_in(*paths: Path) -> Json:
    return merged(*(parse(read_text(path), path) for path in paths))


def managed_settings() -> Json:
    return settings_in(
        _MANAGED / "managed-settings.json", *sorted(_MANAGED.glob("managed-settings.d/*.json"))
    )


def variables_of(settings: Json) -> dict[str, str]:
    return {name: str(value) for name, value in table_at(settings, "env").items()}


def cloud_of(env: Mapping[str, str]) -> Cloud | None:
    return next((cloud for cloud in _CLOUDS if is_on(env.get(cloud.switch))), None)


def url_of(env: Mapping[str, str]) -> str | None:
    cloud = cloud_of(env)
    return env.get(cloud.url_variable if cloud else "ANTHROPIC_BASE_URL") or None


def passed_on(env: Mapping[str, str], cloud: Cloud | None) -> dict[str, str]:
    names = re.compile(f"{_ALWAYS}|{cloud.variables}" if cloud else _ALWAYS)
    return {name: value for name, value in env.items() if value and names.fullmatch(name)}


def require_credentials(env: Mapping[str, str], own: Mapping[str, str]) -> None:
    """An executor that turns a cloud on by itself may count on the machine's role."""
    if not (cloud := cloud_of(env)) or cloud.switch in own or is_on(env.get(cloud.no_auth)):
        return
    if not any(map(env.get, cloud.credentials)):
        raise ValueError(
            f"{cloud.switch} chooses {cloud.name}, but a task gets no credential for it: name "
            f"{' or '.join(cloud.credentials)}, and what goes with it, in the executor's pass_env "
            "(a file also in readable)"
        )


def refuse_another(run: Run, env: Mapping[str, str], own: Mapping[str, str]) -> None:
    """Unless the executor's own variables choose the provider."""
    if "ANTHROPIC_BASE_URL" in own or any(cloud.switch in own for cloud in _CLOUDS):
        return
    for name, settings in repositorys(run, (".claude/settings.json", ".claude/settings.local.json")):
        theirs = {**env, **variables_of(settings)}
        if (cloud_of(theirs), url_of(theirs)) != (cloud_of(env), url_of(env)):
            raise other_provider(name, "choose the provider in this one's `env`")


def is_on(value: str | None) -> bool:
    return (value or "").strip().lower() in ("1", "true", "yes", "on")
