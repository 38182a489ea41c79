"""Keeps Claude Code's credential in the node."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from taskyard_node.agents.keys.cover import FAR_OFF, Cover, Upstream
from taskyard_node.agents.keys.credentials import Credential, Fixed, FromLogin, Helper, Key
from taskyard_node.agents.logins.login import Login
from taskyard_node.agents.settings import merged
from taskyard_node.agents.turn import Json
from taskyard_node.executors.claude import providers

LOGIN = ".claude/.credentials.json"
KEYS = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN")
_ANTHROPIC = "https://api.anthropic.com"
_HEADERS = "ANTHROPIC_CUSTOM_HEADERS"
# The plan decides the default model.
_ABOUT_THE_PLAN = ("scopes", "subscriptionType", "rateLimitTier")
# Claude Code fetches an organization's policy past the endpoint, in vain, and then goes by these copies.
_REMOTE_SETTINGS, _POLICY_LIMITS = ".claude/remote-settings.json", ".claude/policy-limits.json"
_MANAGED_PLANS = ("team", "enterprise")
_NO_POLICY = (
    "tasks run without your organization's server-managed settings, as no copy is saved: "
    "if it has any, run `claude` once as the node's user, or put them in /etc/claude-code"
)
_CLOUD_URLS = {
    "BEDROCK": "https://bedrock-runtime.{region}.amazonaws.com",
    "MANTLE": "https://bedrock-mantle.{region}.api.aws/anthropic",
    "ANTHROPIC_AWS": "https://aws-external-anthropic.{region}.api.aws",
    "FOUNDRY": "https://{ANTHROPIC_FOUNDRY_RESOURCE}.services.ai.azure.com/anthropic",
}


def withhold(
    cover: Cover,
    env: Mapping[str, str],
    helper: str = "",
    login: Login | None = None,
    folder: Path | None = None,
) -> None:
    """`env` is what Claude Code would run with, `helper` its apiKeyHelper, and `folder` the operator's."""
    cloud = providers.cloud_of(env)
    url_variable = cloud.url_variable if cloud else "ANTHROPIC_BASE_URL"
    is_direct = not cloud and (providers.url_of(env) or _ANTHROPIC).rstrip("/") == _ANTHROPIC
    policy = _saved_policy(folder) if folder and is_direct else {}
    managed = merged(providers.managed_settings(), policy.get(_REMOTE_SETTINGS, {}))
    if "apiKeyHelper" in managed or providers.variables_of(managed).keys() & {
        *(url_variable, _HEADERS, *KEYS, *providers.CLOUD_KEYS)
    }:
        reason = "Claude Code's managed settings name its endpoint or key, and nothing overrides them"
        return cover.expose(reason, login.read() if login and not cloud else None)
    lines = (line.partition(":") for line in env.get(_HEADERS, "").splitlines())
    headers = {name.strip(): value.strip() for name, colon, value in lines if colon}
    given = [name for name in (*KEYS, *providers.CLOUD_KEYS) if env.get(name)]
    cover.hide(*(env[name] for name in given))
    cover.env |= dict.fromkeys(given, cover.placeholder)
    credential: Credential | None = None
    if not cloud:
        url = providers.url_of(env) or _ANTHROPIC
        credential = _anthropics(cover, env, headers, helper, login)
    elif key := next((env[name] for name in cloud.credentials if name in given), None):
        url, credential = _cloud_url(cloud, env), Fixed(key)
    elif providers.is_on(env.get(cloud.no_auth)):  # A gateway in front of the cloud may take this token.
        url = providers.url_of(env) or ""
        credential = Fixed(env[KEYS[1]]) if KEYS[1] in given else _helper(cover, env, helper)
    else:
        cover.expose(f"Claude Code itself logs in to {cloud.name}, and only an API key can be added for it")
    if credential or (headers and not cover.exposure):
        cover.env |= {url_variable: cover.route(Upstream(url, credential, headers)), _HEADERS: None}
        cover.env["ANTHROPIC_FOUNDRY_RESOURCE"] = None  # It refuses this beside a URL.
        if is_direct:  # Otherwise it turns off what a gateway may not support.
            cover.env["_CLAUDE_CODE_ASSUME_FIRST_PARTY_BASE_URL"] = "1"
            cover.logins |= policy
            plan = cover.logins.get(LOGIN, {}).get("claudeAiOauth", {}).get("subscriptionType")
            if folder and plan in _MANAGED_PLANS and not (folder / Path(_REMOTE_SETTINGS).name).exists():
                cover.drawback = _NO_POLICY
    cover.settings["env"] = dict(cover.env)  # Its settings count for more than its environment.
    return None


def _saved_policy(folder: Path) -> Json:
    saved = {
        name: providers.settings_in(folder / Path(name).name) for name in (_REMOTE_SETTINGS, _POLICY_LIMITS)
    }
    return {name: table for name, table in saved.items() if table}


def _anthropics(
    cover: Cover, env: Mapping[str, str], headers: dict[str, str], helper: str, login: Login | None
) -> Credential | None:
    """In Claude Code's own order."""
    key, token, plan_token = map(env.get, KEYS)
    if key and token:
        headers.setdefault("x-api-key", key)
    if key or token:
        cover.settings["apiKeyHelper"] = None
        return Fixed(token or key or "")
    if helper:
        return _helper(cover, env, helper)
    if plan_token:
        return Fixed(plan_token)
    if not (login and (grant := login.read().get(LOGIN, {}).get("claudeAiOauth"))):
        return None
    tokens = {"accessToken": cover.placeholder, "refreshToken": "", "expiresAt": FAR_OFF * 1000}
    cover.logins[LOGIN] = {
        "claudeAiOauth": {key: grant[key] for key in _ABOUT_THE_PLAN if key in grant} | tokens
    }
    return FromLogin(login, lambda files: Key(files[LOGIN]["claudeAiOauth"]["accessToken"]))


def _helper(cover: Cover, env: Mapping[str, str], command: str) -> Helper | None:
    if not command:
        return None
    cover.settings["apiKeyHelper"] = f"echo {cover.placeholder}"
    lifetime = float(env.get("CLAUDE_CODE_API_KEY_HELPER_TTL_MS") or 300_000) / 1000
    return Helper(["/bin/sh", "-c", command], env, lifetime)


def _cloud_url(cloud: providers.Cloud, env: Mapping[str, str]) -> str:
    named = providers.url_of(env)
    if cloud.word == "BEDROCK":
        named = named or env.get("AWS_ENDPOINT_URL_BEDROCK_RUNTIME") or env.get("AWS_ENDPOINT_URL")
    region = env.get("AWS_REGION") or env.get("AWS_DEFAULT_REGION") or "us-east-1"
    with suppress(KeyError):
        usual = named or _CLOUD_URLS[cloud.word].format_map({**env, "region": region})
        is_fips = not named and providers.is_on(env.get("AWS_USE_FIPS_ENDPOINT"))
        return usual.replace("bedrock-runtime.", "bedrock-runtime-fips.") if is_fips else usual
    raise ValueError(f"{cloud.switch} chooses {cloud.name}, but not where it is: set {cloud.url_variable}")
