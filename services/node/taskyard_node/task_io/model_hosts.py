"""Where an executor's model is, which a narrow network lets through."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from urllib.parse import urlsplit

from taskyard_common.security.addresses import entry_for

_URL_VARIABLE = re.compile(r"\w+_(BASE_URL|API_BASE)|AZURE_OPENAI_ENDPOINT|AWS_ENDPOINT_URL\w*")
_STS = ("sts.{aws}.amazonaws.com", "sts.amazonaws.com")
_BEDROCK = ("bedrock-runtime.{aws}.amazonaws.com", "bedrock.{aws}.amazonaws.com", *_STS)
_GOOGLE_LOGIN = ("oauth2.googleapis.com", "sts.googleapis.com", "iamcredentials.googleapis.com")
_VERTEX = ("aiplatform.googleapis.com", "{google}-aiplatform.googleapis.com", *_GOOGLE_LOGIN)
# By the name that a driver gives its provider, in lower case.
_PROVIDERS = {
    "openai": ("api.openai.com", "chatgpt.com"),
    "anthropic": ("api.anthropic.com",),
    "openrouter": ("openrouter.ai",),
    "google": ("generativelanguage.googleapis.com",),
    "amazon bedrock": _BEDROCK,
    "amazon-bedrock": _BEDROCK,
    "amazon bedrock mantle": ("bedrock-mantle.{aws}.api.aws", *_STS),
    "claude platform on aws": ("aws-external-anthropic.{aws}.api.aws", *_STS),
    "google vertex ai": _VERTEX,
    "google-vertex": _VERTEX,
    "google-vertex-anthropic": _VERTEX,
    "microsoft foundry": ("{azure}.services.ai.azure.com", "login.microsoftonline.com"),
}
# For a program that is not known, its key says whom it calls.
_KEYS = {
    "OPENAI_API_KEY": "openai",
    "CODEX_API_KEY": "openai",
    "ANTHROPIC_API_KEY": "anthropic",
    "CLAUDE_CODE_OAUTH_TOKEN": "anthropic",
    "OPENROUTER_API_KEY": "openrouter",
    "GEMINI_API_KEY": "google",
}


def model_hosts(env: Mapping[str, str], url: str | None = None, provider: str = "") -> list[str]:
    """`env` is what the operator gives the executor. Nothing here may come from a repository."""
    if url:
        return list(hosts_of(url))
    urls = [value for name, value in env.items() if _URL_VARIABLE.fullmatch(name)]
    by_key = [
        each
        for name, each in _KEYS.items()
        if name in env and f"{name.partition('_')[0]}_BASE_URL" not in env
    ]
    places = {
        "aws": env.get("AWS_REGION") or env.get("AWS_DEFAULT_REGION") or "us-east-1",
        "google": env.get("CLOUD_ML_REGION") or env.get("GOOGLE_CLOUD_LOCATION") or "us-east5",
        "azure": env.get("ANTHROPIC_FOUNDRY_RESOURCE", ""),
    }
    names = [
        host for each in ([provider.lower()] if provider else by_key) for host in _PROVIDERS.get(each, ())
    ]
    return [*hosts_of(*urls), *(f"{name.format(**places)}:443" for name in names)]


def hosts_of(*urls: str) -> Iterator[str]:
    for url in urls:
        with suppress(ValueError):
            if (parts := urlsplit(url)).hostname:
                yield entry_for(parts.hostname, parts.port or (443 if parts.scheme == "https" else 80))
