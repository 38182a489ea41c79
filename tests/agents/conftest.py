import os

import pytest


@pytest.fixture(autouse=True)
def operator(tmp_path, monkeypatch):
    """The home of whoever runs the node. No test sees the real one's logins or keys."""
    home = tmp_path / "operator"
    home.mkdir()
    monkeypatch.setenv("HOME", str(home))
    for name in list(os.environ):
        if name.startswith(("ANTHROPIC_", "CLAUDE_", "CODEX_", "OPENAI_", "OPENROUTER_", "XDG_")):
            monkeypatch.delenv(name)
    return home
