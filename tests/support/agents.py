"""Node config that runs each real agent against a ModelServer.

tenant.start_node(f'repos = ["{repo}"]\\n' + executor_config("codex", model))
"""

import json
import secrets

from tests.support.programs import need

CLIS = ("codex", "claude", "opencode")
API_KEY = "dummy-key-for-the-scripted-model"
PRICES = {"input": 2, "cached_input": 1, "output": 10}
COST_PER_CALL = (800 * 2 + 200 * 1 + 50 * 10) / 1e6

OPENCODE_OFFLINE = {
    "OPENCODE_DISABLE_AUTOUPDATE": "1",
    "OPENCODE_DISABLE_DEFAULT_PLUGINS": "1",
    "OPENCODE_DISABLE_LSP_DOWNLOAD": "1",
    "OPENCODE_DISABLE_MODELS_FETCH": "1",
    "npm_config_offline": "true",
}


def executor_settings(kind, model):
    """The settings of a codex, claude, opencode, acp or openai executor."""
    endpoint = {"kind": kind, "base_url": f"{model.url}/v1", "model": "scripted", "prices": PRICES}
    if kind == "openai":
        return endpoint | {"api_keys": [API_KEY]}
    process = {"command": [need("opencode" if kind == "acp" else kind)], "allow_hosts": ["127.0.0.1"]}
    if kind == "codex":
        return endpoint | process | {"env": {"OPENAI_API_KEY": API_KEY}}
    if kind == "claude":
        own = {"base_url": model.url, "model": "sonnet", "env": {"ANTHROPIC_API_KEY": API_KEY}}
        return endpoint | process | own
    if kind == "opencode":
        return endpoint | process | {"env": OPENCODE_OFFLINE | {"OPENAI_API_KEY": API_KEY}}
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": endpoint["base_url"], "apiKey": API_KEY},
        "models": {
            "m": {
                "cost": {"input": 2, "cache_read": 1, "output": 10},
                "limit": {"context": 128000, "output": 8000},
            }
        },
    }
    config = {"model": "scripted/m", "enabled_providers": ["scripted"], "provider": {"scripted": provider}}
    env = OPENCODE_OFFLINE | {"OPENCODE_CONFIG_CONTENT": json.dumps(config)}
    return process | {"kind": kind, "args": ["acp"], "env": env}


def executor_config(kind, model, name=None, **settings):
    """An [executors.NAME] table. It has an account of its own, so that a quota stop parks no other test."""
    settings = {"account": f"test-{secrets.token_hex(4)}"} | executor_settings(kind, model) | settings
    return f"[executors.{name or kind}]\n" + "".join(
        f"{key} = {toml(value)}\n" for key, value in settings.items()
    )


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {toml(each)}" for key, each in value.items()) + "}"
    return json.dumps(value)
