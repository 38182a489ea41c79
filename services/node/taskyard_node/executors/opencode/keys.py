"""Keeps the credentials of OpenCode's providers in the node."""

import re
from collections.abc import Mapping
from functools import partial

from taskyard_node.agents.config_files import table_at
from taskyard_node.agents.keys.cover import FAR_OFF, Cover, Upstream
from taskyard_node.agents.keys.credentials import Credential, Fixed, FromLogin, Key
from taskyard_node.agents.logins.grants import Table
from taskyard_node.agents.logins.login import Login
from taskyard_node.agents.turn import Json
from taskyard_node.executors.opencode import catalog, providers
from taskyard_node.task_io.secrets import secrets_in

LOGIN = ".local/share/opencode/auth.json"
URLS = {"anthropic": "ANTHROPIC_BASE_URL", "openai": "OPENAI_BASE_URL"}
_CHATGPT = "https://chatgpt.com/backend-api/codex"
# Their libraries make their own addresses, or sign each request.
_CLOUDS = re.compile(r"amazon-bedrock|google-vertex|azure|cloudflare|sap-ai-core|gitlab")


def withhold(cover: Cover, settings: Json, env: Mapping[str, str], login: Login | None) -> None:
    """`settings` choose the providers, and `env` is what the executor gives."""
    logins = login.read().get(LOGIN, {}) if login else {}
    settings = providers.filled_in(settings, env)
    known, used = catalog.entries(env), providers.in_use(settings)
    if organizations := {name: each for name, each in logins.items() if "://" in name}:
        lent = organizations | {name: logins[name] for name in used if name in logins}
        reason = "OpenCode fetches its providers from an organization's config, with that login"
        return cover.expose(reason, {LOGIN: lent})
    for name in used:
        entry = known.get(name, catalog.Entry())
        if reason := _withhold_one(cover, name, table_at(settings, "provider", name), entry, env, login):
            cover.expose(reason, {LOGIN: {name: logins[name]}} if name in logins else None)
    return None


def _withhold_one(
    cover: Cover, name: str, provider: Json, entry: catalog.Entry, env: Mapping[str, str], login: Login | None
) -> str:
    """Returns the reason if it cannot."""
    saved = login.read().get(LOGIN, {}).get(name, {}) if login else {}
    options = table_at(provider, "options")
    variables = [each for each in provider.get("env", entry.variables) if env.get(each)]
    url = options.get("baseURL") or provider.get("api") or env.get(URLS.get(name, "")) or entry.url
    headers = table_at(options, "headers")
    if _CLOUDS.search(f"{name} {provider.get('npm')}"):
        return f"OpenCode itself logs in to {name}"
    if not (saved or variables or headers or any(secrets_in(provider)) or options.get("apiKey")):
        return ""
    if saved and saved["type"] != "api" and name != "openai":
        return f"OpenCode itself uses its login to {name}"
    if not url or "{" in url or any("provider" in each for each in table_at(provider, "models").values()):
        return f"the address of OpenCode's provider {name} is not known: set its `options.baseURL`"
    if table_at(providers.managed(env), "provider", name, "options").keys() & {
        "baseURL",
        "apiKey",
        "headers",
    }:
        return "OpenCode's managed config names its endpoint or key, and nothing overrides it"
    credential: Credential | None = None
    if login and saved.get("type") == "oauth":
        credential = FromLogin(login, _plans_key)
        url = _CHATGPT if url.rstrip("/").endswith("/v1") else url  # As OpenCode does.
        tokens = {"access": cover.placeholder, "refresh": "", "expires": FAR_OFF * 1000}
        cover.logins.setdefault(LOGIN, {})[name] = {"type": "oauth"} | tokens
    elif options.get("apiKey"):
        credential = Fixed(options["apiKey"])
    elif login and saved:
        credential = FromLogin(login, partial(_saved_key, name))
    elif variables:
        credential = Fixed(env[variables[0]])
    cover.hide(options.get("apiKey"))
    cover.env |= dict.fromkeys(variables)
    own = {"baseURL": cover.route(Upstream(url, credential, headers)), "headers": None}
    cover.settings.setdefault("provider", {})[name] = {
        "options": own | ({"apiKey": cover.placeholder} if credential else {})
    }
    if any(
        cover.placeholder not in each
        for each in secrets_in(cover.over_settings({"provider": {name: provider}}))
    ):
        return f"the config of OpenCode's provider {name} has a secret besides its `apiKey` and `headers`"
    return ""


def _saved_key(name: str, files: Table) -> Key:
    return Key(files[LOGIN][name]["key"])


def _plans_key(files: Table) -> Key:
    grant = files[LOGIN]["openai"]
    account = grant.get("accountId")
    return Key(grant["access"], {"chatgpt-account-id": account} if account else {})
