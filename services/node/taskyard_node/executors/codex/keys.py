"""Keeps Codex's credential in the node."""

import base64
import json
import math
import os
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from urllib.parse import urlencode

from taskyard_node.agents.keys.cover import Cover, Upstream
from taskyard_node.agents.keys.credentials import Credential, Fixed, FromLogin, Helper, Key
from taskyard_node.agents.logins.grants import Table
from taskyard_node.agents.logins.login import Login
from taskyard_node.agents.turn import Json
from taskyard_node.task_io.secrets import secrets_in

LOGIN = ".codex/auth.json"
_API = "https://api.openai.com/v1"
_CHATGPT = "https://chatgpt.com/backend-api"
_ACCOUNT = "https://api.openai.com/auth"
# A company's plan does not start without its policy.
_POLICY = re.compile(r"GET /(wham|api/codex)/config/\w+", re.ASCII)


def withhold(
    cover: Cover, settings: Json, env: Mapping[str, str], api_key: str | None, login: Login | None
) -> None:
    """`settings` choose the provider, and `env` is what the executor gives."""
    name = settings.get("model_provider", "openai")
    provider = settings["model_providers"].get(name, {})
    cover.hide(api_key)
    if "aws" in provider or name.startswith("amazon-bedrock"):
        return cover.expose("Codex itself logs in to Amazon Bedrock")
    known = {**os.environ, **env}
    named = provider.get("env_http_headers", {})
    headers = {header: known[variable] for header, variable in named.items() if known.get(variable)}
    headers = provider.get("http_headers", {}) | headers
    own: Json = dict.fromkeys(("http_headers", "env_http_headers", "query_params"))
    credential, is_plan = _providers_own(cover, provider, known, own), False
    if not credential and provider.get("requires_openai_auth", name == "openai"):
        credential, is_plan = (Fixed(api_key), False) if api_key else _from_login(cover, login)
    query = provider.get("query_params", {})
    if cover.exposure or not (credential or headers or any(secrets_in(query))):
        return None
    backend = settings.get("chatgpt_base_url", _CHATGPT).rstrip("/")
    url = provider.get("base_url") if provider else settings.get("openai_base_url")
    url = url or (f"{_CHATGPT}/codex" if is_plan else _API)
    local = cover.route(Upstream(f"{url}?{urlencode(query)}" if query else url, credential, headers), "/v1")
    own |= {"base_url": local, "supports_websockets": False}
    cover.settings["features"] = {"enable_request_compression": False}  # The endpoint reads no zstd.
    if is_plan:
        ending = "/backend-api" if "/backend-api" in backend else ""
        cover.settings["chatgpt_base_url"] = cover.route(Upstream(backend, credential, calls=_POLICY), ending)
    if provider:
        if re.search(r"\.azure\.|azure-api\.|azurefd\.", url):
            own["name"] = "Azure"  # It speaks Azure's dialect if the URL or else the name says so.
        cover.settings["model_providers"] = {name: own}
    elif is_plan:  # The built-in provider would ask ChatGPT for another address, and go there.
        own |= {"name": "OpenAI", "wire_api": "responses", "requires_openai_auth": True}
        cover.settings |= {"model_provider": "taskyard", "model_providers": {"taskyard": own}}
    else:
        cover.settings["openai_base_url"] = local
    return None


def _providers_own(cover: Cover, provider: Json, env: Mapping[str, str], own: Json) -> Credential | None:
    """In Codex's own order. It adds to `own` the settings that give the placeholder."""
    token, helper = provider.get("experimental_bearer_token"), provider.get("auth")
    if token or helper:
        own |= {"experimental_bearer_token": cover.placeholder, "auth": None}
    if key := env.get(provider.get("env_key", "")):
        cover.env[provider["env_key"]] = cover.placeholder
        return Fixed(key)
    if helper:
        lifetime = helper.get("refresh_interval_ms", 300_000) / 1000 or math.inf
        return Helper([helper["command"], *helper.get("args", ())], env, lifetime, helper.get("cwd", "~"))
    return Fixed(token) if token else None


def _from_login(cover: Cover, login: Login | None) -> tuple[Credential | None, bool]:
    """Also whether it is a ChatGPT plan."""
    if not (login and (file := login.read().get(LOGIN))):
        return None, False
    if file.get("OPENAI_API_KEY") and file.get("auth_mode", "apikey") == "apikey":
        cover.logins[LOGIN] = {"OPENAI_API_KEY": cover.placeholder}
        return FromLogin(login, lambda files: Key(files[LOGIN]["OPENAI_API_KEY"])), False
    if not (tokens := file.get("tokens")):
        cover.expose("Codex's login is neither an API key nor a ChatGPT plan", login.read())
        return None, False
    claims = json.loads(base64.urlsafe_b64decode(tokens["id_token"].split(".")[1] + "=="))
    token = cover.jwt({_ACCOUNT: claims.get(_ACCOUNT, {})})
    stand_ins = {"id_token": token, "access_token": token, "refresh_token": ""}
    cover.logins[LOGIN] = {
        "tokens": stand_ins | {"account_id": tokens.get("account_id")},
        "last_refresh": datetime.now(UTC).isoformat(),
    }
    return FromLogin(login, _plans_key), True


def _plans_key(files: Table) -> Key:
    tokens = files[LOGIN]["tokens"]
    account = tokens.get("account_id")
    return Key(tokens["access_token"], {"chatgpt-account-id": account} if account else {})
