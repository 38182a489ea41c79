"""What `up` decides before it starts anything."""

import pytest

from taskyard.home import Home
from taskyard_cli.local.preflight import is_for_one_person
from taskyard_common.settings import load_settings


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ("", True),
        ('http_listen = "off"', True),
        ('gateway_listen = "0.0.0.0:7420"', False),
        ('http_url = "https://yard.example.com"', False),
        ('oidc_issuer = "https://id.example.com"\noidc_client_id = "yard"', False),
    ],
)
def test_the_operators_files_stay_out_once_others_can_submit(tmp_path, config, expected):
    (tmp_path / "config.toml").write_text(f'link_token = "{"a" * 32}"\n{config}')
    assert is_for_one_person(load_settings(Home(tmp_path), "gateway")) == expected
