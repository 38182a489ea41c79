"""Where OpenCode's providers are, and which variables hold their keys."""

import functools
import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class Entry(NamedTuple):
    url: str = ""
    variables: tuple[str, ...] = ()


# Its catalogue has no address for a provider whose own library knows it, and a new OpenCode has no catalogue.
_USUAL = {
    "anthropic": Entry("https://api.anthropic.com/v1", ("ANTHROPIC_API_KEY",)),
    "openai": Entry("https://api.openai.com/v1", ("OPENAI_API_KEY",)),
    "openrouter": Entry("https://openrouter.ai/api/v1", ("OPENROUTER_API_KEY",)),
    "google": Entry(
        "https://generativelanguage.googleapis.com/v1beta",
        ("GOOGLE_API_KEY", "GOOGLE_GENERATIVE_AI_API_KEY", "GEMINI_API_KEY"),
    ),
    "opencode": Entry("https://opencode.ai/zen/v1", ("OPENCODE_API_KEY",)),
    "cerebras": Entry("https://api.cerebras.ai/v1", ("CEREBRAS_API_KEY",)),
    "deepseek": Entry("https://api.deepseek.com", ("DEEPSEEK_API_KEY",)),
    "groq": Entry("https://api.groq.com/openai/v1", ("GROQ_API_KEY",)),
    "mistral": Entry("https://api.mistral.ai/v1", ("MISTRAL_API_KEY",)),
    "togetherai": Entry("https://api.together.xyz/v1", ("TOGETHER_API_KEY",)),
    "xai": Entry("https://api.x.ai/v1", ("XAI_API_KEY",)),
}


def entries(env: Mapping[str, str]) -> dict[str, Entry]:
    cache = Path(env.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
    file = Path(env.get("OPENCODE_MODELS_PATH") or cache / "opencode/models.json")
    with suppress(OSError, ValueError, TypeError, AttributeError):  # OpenCode, too, does without it.
        return _read(file, file.stat().st_mtime_ns)
    return _USUAL


@functools.lru_cache(1)
def _read(file: Path, changed: int) -> dict[str, Entry]:
    """It has some megabytes."""
    found = {
        name: Entry(each.get("api") or _USUAL.get(name, Entry()).url, tuple(each.get("env", ())))
        for name, each in json.loads(file.read_bytes()).items()
    }
    return _USUAL | found
