"""A setting is understood or refused, by services and clients alike."""

import os
import re
import subprocess
import sys

import pytest

from taskyard import AsyncClient, TaskyardError
from taskyard.home import Home, read_toml
from taskyard_common.settings import Settings, load_settings, usage_of
from tests.support.programs import ROOT
from tests.support.waiting import PATIENCE
from tests.support.yard import Yard

SWITCHES = [name for name, field in Settings.model_fields.items() if field.annotation is bool]


@pytest.fixture
def home(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("TASKYARD_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("TASKYARD_LINK_TOKEN", "x" * 32)

    def with_config(text=""):
        (tmp_path / "config.toml").write_text(text, encoding="utf-8")
        return Home(tmp_path)

    return with_config


def test_every_setting_is_described_and_documented():
    docs = "".join(page.read_text(encoding="utf-8") for page in (ROOT / "docs").rglob("*.md"))
    assert set(Settings.model_fields) <= set(re.findall(r"`(\w+)`", docs))
    for name, field in Settings.model_fields.items():
        assert field.description and usage_of(name).processes, name


@pytest.mark.parametrize("name", SWITCHES)
def test_a_switch_is_understood_or_refused(home, name):
    process = usage_of(name).processes[0]
    for on, values in {True: ("true", "1", '"on"', '"Yes "'), False: ("false", "0", '"OFF"')}.items():
        for value in values:
            assert getattr(load_settings(home(f"{name} = {value}"), process), name) is on
            assert home(f"{name} = {value}").is_on(name) is on
    for value in ('"required"', '"ture"', "2", "[]"):
        for read in (lambda home: load_settings(home, process), lambda home: home.is_on(name)):
            with pytest.raises(TaskyardError, match=f"{name} is wrong .use true or false"):
                read(home(f"{name} = {value}"))


@pytest.mark.parametrize(
    ("process", "line", "message"),
    [
        ("gateway", "rate_limit = true", "rate_limit is wrong"),
        ("gateway", 'http_listen = "7421"', "HOST:PORT"),
        ("gateway", "schedulers = []", "schedulers is wrong"),
        ("gateway", "rate_limt = 1", "did you mean 'rate_limit'"),
        ("scheduler", 'token = "short"', "at least 32"),
        ("scheduler", "keep_logs_days = 0", "keep_logs_days is wrong"),
        ("scheduler", "keep_logs_days = nan", "keep_logs_days is wrong"),
        ("node", 'node_isolation = "none"', "'sandbox', 'container' or 'host'"),
        ("bridge", 'log_level = "loud"', "log_level is wrong"),
    ],
)
def test_a_value_that_is_not_understood_is_refused(home, process, line, message):
    with pytest.raises(TaskyardError, match=message):
        load_settings(home(line), process)


def test_a_flag_overrides_a_variable_which_overrides_the_file(home, monkeypatch):
    file = home('schedulers = ["file:1"]')
    assert load_settings(file, "gateway", {"schedulers": None}).schedulers == ["file:1"]
    monkeypatch.setenv("TASKYARD_SCHEDULERS", "a:1, b:2")
    assert load_settings(file, "gateway").schedulers == ["a:1", "b:2"]
    assert load_settings(file, "gateway", {"schedulers": ["flag:1"]}).schedulers == ["flag:1"]


def test_a_process_holds_only_its_own_secrets_and_does_not_print_them(home):
    assert load_settings(home(), "node").link_token == ""
    assert "x" * 32 not in repr(load_settings(home(), "gateway"))


@pytest.mark.parametrize("text", ["a = 1\nb\xa0= 2\n", "b =\xa02", "b = 2\xa0", "\xa0\r\nb = 2"])
def test_an_invisible_character_in_toml_is_named(home, text):
    with pytest.raises(TaskyardError, match=r"U\+00A0 NO-BREAK SPACE"):
        read_toml(home(text).config_file)


@pytest.mark.parametrize(
    "name, value",
    [("tls", "true"), ("address", "localhost:1"), ("retry_for", "1"), ("token", "a"), ("tls_ca", "ca.crt")],
)
async def test_a_client_names_an_invisible_character(home, monkeypatch, name, value):
    monkeypatch.setenv(f"TASKYARD_{name.upper()}", f"\u200b{value}")
    with pytest.raises(TaskyardError, match=r"U\+200B ZERO WIDTH SPACE"):
        async with AsyncClient(home=home()) as client:
            await client.status()


@pytest.mark.parametrize(
    "name, value",
    [("tls", "on"), ("schedulers", "a:1"), ("rate_limit", "1"), ("http_hosts", "a"), ("log_level", "info")],
)
def test_a_service_names_an_invisible_character(home, monkeypatch, name, value):
    monkeypatch.setenv(f"TASKYARD_{name.upper()}", f"{value}\u200b")
    with pytest.raises(TaskyardError, match=r"U\+200B ZERO WIDTH SPACE"):
        load_settings(home(), "gateway")


@pytest.mark.parametrize("value, message", [("required", "use true or false"), ("on", "but TLS is not")])
def test_a_gateway_that_should_ask_for_certificates_does_not_serve_without(tmp_path, value, message):
    env = Yard(tmp_path, tls_client_auth=value).env
    argv = [sys.executable, "-m", "taskyard_gateway"]
    done = subprocess.run(argv, env=env, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 78 and message in done.stderr
