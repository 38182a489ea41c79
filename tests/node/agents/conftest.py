import os
import socket

import pytest

from tests.node.agents.provider import Provider


@pytest.fixture
def provider(tmp_path_factory, monkeypatch):
    """With it, the sandbox's proxy resolves no name, so a CLI with a login cannot reach a real provider."""
    look_up = socket.getaddrinfo

    def only_addresses(host, port, family=0, type=0, proto=0, flags=0):
        return look_up(host, port, family, type, proto, flags | socket.AI_NUMERICHOST)

    monkeypatch.setattr(socket, "getaddrinfo", only_addresses)
    with Provider(tmp_path_factory.mktemp("provider")) as provider:
        yield provider


@pytest.fixture(autouse=True)
def operator(tmp_path, monkeypatch):
    """The home of whoever runs the node. No test sees the real one's logins or keys."""
    home = tmp_path / "operator"
    home.mkdir()
    monkeypatch.setenv("HOME", str(home))
    for name in list(os.environ):
        if name.startswith(
            ("ANTHROPIC_", "AWS_", "CLAUDE_", "CODEX_", "OPENAI_", "OPENCODE_", "OPENROUTER_", "XDG_")
        ):
            monkeypatch.delenv(name)
    return home
