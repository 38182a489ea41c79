import pytest

from taskyard_node.task_io.secrets import Secrets, passed_secrets


@pytest.mark.parametrize(
    ("name", "value", "secret"),
    [
        ("NODE_ENV", "production", False),
        ("MODEL_URL", "http://127.0.0.1:11434/v1", False),
        ("JAVA_HOME", "/usr/lib/jvm/default", False),
        ("DB_PASSWORD", "production", True),
        ("DATABASE_URL", "postgresql://app:hunter2@db/app", True),
        ("NOTIFY", "https://chat.example.com/hooks/T0123/a8f3k2l9q7w1e5r4t6y8", True),
    ],
)
def test_a_passed_value_is_a_secret_unless_it_is_plainly_not(monkeypatch, name, value, secret):
    monkeypatch.setenv(name, value)
    assert list(passed_secrets([name])) == [value] * secret


def test_blanking_keeps_the_length_of_a_file(tmp_path):
    saved = tmp_path / "conversation"
    saved.write_text('{"a": "hunter22", "b": "hunter22!"}\n')
    Secrets(["hunter22"]).blank_out(saved)
    assert saved.read_text() == '{"a": "********", "b": "********!"}\n'
