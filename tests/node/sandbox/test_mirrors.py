"""The operator's mirrors, with real package managers and registries on loopback."""

import socket
import sys
import tomllib
from dataclasses import replace

import pytest

from taskyard_node.machine import mirrors
from tests.node.sandbox.registry import PASSWORD, mirror, wheel
from tests.node.sandbox.support import access_in, isolation_in, run, write
from tests.support.programs import need

PIP = f"{sys._base_executable} -m pip install -q --disable-pip-version-check --retries 0 --target py tiny"
NPM = "echo {} > package.json && npm install --no-audit --no-update-notifier --fetch-retries 0 tiny"
LOOK = f'env; grep -rh {PASSWORD[:8]} . "$HOME" "$TMPDIR" "$(dirname "${{SSL_CERT_FILE:-.}}")"'
SHOWN = [sys.base_prefix]


@pytest.mark.parametrize(
    ("mode", "scheme", "address"),
    [("sandbox", "https", "127.0.0.2"), ("sandbox", "https", "127.0.0.1"), ("host", "http", "127.0.0.1")],
)
async def test_setup_installs_from_a_mirror_and_holds_no_password(operator, tmp_path, mode, scheme, address):
    need("npm")
    with mirror(operator, scheme, address) as server:
        ca = operator / "ca.pem" if scheme == "https" else ""
        url = f"{scheme}://me:{PASSWORD}@{server.host}/pypi/simple"
        write(operator / ".config/pip/pip.conf", f"[global]\nindex-url = {url}\ncert = {ca}\n")
        npmrc = f"registry={server.url}/npm/\n//{server.host}/npm/:_authToken={PASSWORD}\ncafile={ca}\n"
        write(operator / ".npmrc", npmrc)
        isolation, access = isolation_in(tmp_path, mode), access_in(tmp_path, readable=SHOWN)
        ran = await run(isolation, replace(access, is_setup=True), f"{PIP} && {NPM} && {{ {LOOK}; }}")
        assert (access.cwd / "py/tiny.py").exists() and (access.cwd / "node_modules/tiny").exists(), ran
        assert PASSWORD not in ran.out + ran.err
        assert PASSWORD in isolation.secrets

        server.seen.clear()
        ran = await run(isolation, access, f"{PIP} --no-input --upgrade --no-cache-dir; {LOOK}")
        assert PASSWORD not in ran.out + ran.err
        assert server.seen == [("GET", "/pypi/simple/tiny/", server.host, False)]


@pytest.mark.parametrize("mode", ["sandbox", "host"])
async def test_a_login_goes_only_with_downloads_from_its_mirror(operator, tmp_path, access, mode):
    need("curl")
    with mirror(operator, "https", "127.0.0.2") as server:
        write(operator / ".npmrc", f"registry={server.url}/npm/\ncafile={operator}/ca.pem\n")
        write(operator / ".netrc", f"machine 127.0.0.2 login me password {PASSWORD}")
        isolation, access = isolation_in(tmp_path, mode), replace(access, is_setup=True)
        paths = ["admin", "npm/../admin", "npm/%2e%2e/admin", "npm-other/tiny", "npm/-/npm/v1/tokens"]
        curl = f"curl -si --path-as-is {server.url}"
        others = "; ".join(f"{curl}/{path}" for path in paths)
        ran = await run(isolation, access, f"{curl}/npm/tiny -H 'Host: b'; {curl}/npm/tiny -X PUT; {others}")
        assert server.seen[0] == ("GET", "/npm/tiny", server.host, True)
        assert [seen[-1] for seen in server.seen[1:]] == [False] * 6
        assert PASSWORD not in ran.out

        write(operator / ".npmrc", f"registry={server.url}/npm/\n")
        assert "certificate verify failed" in (await run(isolation, access, f"{curl}/npm/tiny")).out
        if mode == "host":
            stranger = f'{curl}/npm/tiny -S --proxy "${{https_proxy#*@}}"'
            assert "407" in (await run(isolation, access, stranger)).err
        assert len(server.seen) == 7


@pytest.mark.parametrize("mode", ["sandbox", "host"])
async def test_maven_gets_its_mirror_with_the_login(operator, tmp_path, access, monkeypatch, mode):
    look_up = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *more, **named: look_up("127.0.0.1", *more, **named))
    monkeypatch.setenv("MIRROR_PASSWORD", PASSWORD)
    with mirror(operator, "https", "127.0.0.1") as server:
        monkeypatch.setenv("SSL_CERT_FILE", str(operator / "ca.pem"))
        settings = f"""<settings xmlns="urn:any">
            <mirrors><mirror><id>own</id><mirrorOf>*</mirrorOf><url>{server.url}/m</url></mirror></mirrors>
            <servers><server>
              <id>own</id><username>me</username><password>${{env.MIRROR_PASSWORD}}</password>
            </server></servers></settings>"""
        write(operator / ".m2/settings.xml", settings)
        env = {"MAVEN_OPTS": f"-XX:TieredStopAtLevel=1 -Duser.home={access.home}"}
        access = replace(access, is_setup=True, env=env)
        ran = await run(isolation_in(tmp_path, mode), access, [need("mvn"), "-B", "a:b:1:c"])
    assert ("GET", "/m/a/b/1/b-1.pom", server.host, True) in server.seen, ran


async def test_a_local_index_is_shown_with_the_files_that_it_links_to(operator, tmp_path, access):
    write(operator / "index/simple/tiny/index.html", '<a href="../../files/tiny-1.0-py3-none-any.whl">a</a>')
    write(operator / "index/files/tiny-1.0-py3-none-any.whl").write_bytes(wheel())
    limits = write(operator / "limits.txt", "tiny<2")
    write(
        operator / ".pip/pip.conf",
        f"[install]\nindex_url=file://{operator}/index/simple\nconstraint={limits}",
    )
    ran = await run(isolation_in(tmp_path), replace(access, readable=SHOWN), PIP)
    assert (access.cwd / "py/tiny.py").exists(), ran


async def test_a_system_file_with_a_password_is_hidden(operator, tmp_path, access, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_DIRS", str(operator / "xdg"))
    file = write(operator / "xdg/pip/pip.conf", f"[global]\nindex-url=https://me:{PASSWORD}@a.test/simple")
    access = replace(access, readable=[operator / "xdg"])
    ran = await run(isolation_in(tmp_path), access, f"cat {file}; echo $PIP_INDEX_URL")
    assert ran.out == "https://a.test/simple\n"


async def test_settings_are_not_written_through_a_tasks_link(operator, tmp_path, access):
    write(operator / ".cargo/config.toml", "net.retry = 1")
    (access.home / ".cargo").symlink_to(access.tmp)
    await run(isolation_in(tmp_path), access, "true")
    assert list(access.tmp.iterdir()) == []


SETTINGS = {
    ".config/uv/uv.toml": 'publish-url="//x:OTHER@b"\n[[index]]\nname="a"\nurl="https://uv.test/simple"',
    ".config/pypoetry/config.toml": '[repositories.own]\nurl = "https://poetry.test/simple/"',
    ".config/pypoetry/auth.toml": f'http-basic.own.password="{PASSWORD}"\npypi-token.a="OTHER"',
    ".npmrc": "@a:registry=https://npm.test/a/\n//npm.test/:_authToken=${TOKEN}\n//b/:_authToken=OTHER",
    ".yarnrc.yml": f"npmScopes:\n a:\n  npmRegistryServer: https://yarn.test\n  npmAuthToken: {PASSWORD}",
    ".bunfig.toml": '[install]\nregistry = { url = "https://bun.test", token = "$TOKEN" }',
    ".cargo/config.toml": 'registries.a.index="sparse+https://cargo.test/"\nsource.b.replace-with="a"',
    ".cargo/credentials.toml": f'[registry]\ntoken = "OTHER"\n[registries.a]\ntoken = "{PASSWORD}"',
    ".config/go/env": "GOPROXY=https://go.test/p,direct\nGOPRIVATE=a.test",
    ".netrc": f"machine go.test login me password {PASSWORD}\nmachine git.test login me password OTHER",
    ".gradle/gradle.properties": f"ownUrl=https://gradle.test/m\nownUser=me\nownPassword={PASSWORD}\nsigning=OTHER",
}


def test_each_tools_login_is_taken_out_of_its_settings(operator, monkeypatch):
    for path, text in SETTINGS.items():
        write(operator / path, text)
    for name in ("TOKEN", "UV_INDEX_A_PASSWORD", "COREPACK_NPM_TOKEN"):
        monkeypatch.setenv(name, PASSWORD)
    monkeypatch.setenv("COREPACK_NPM_REGISTRY", "https://corepack.test")
    found = mirrors.current()
    tools = ["uv", "poetry", "npm", "yarn", "bun", "corepack", "cargo", "go", "gradle"]
    assert [each.origin.host for each in found.logins] == [f"{tool}.test" for tool in tools]
    assert (found.hosts, found.problems) == ([f"{tool}.test:443" for tool in tools], [])
    given = repr((found.env, found.files))
    assert PASSWORD not in given and "OTHER" not in given + repr([each.header for each in found.logins])
    assert tomllib.loads(found.files[".cargo/config.toml"])["source"] == {"b": {"replace-with": "a"}}
    assert found.env["GOPROXY"] == "https://go.test/p,direct"

    write(operator / ".netrc", "machine go.test login me password rotated-since")
    assert "rotated-since" in mirrors.current().secrets
    assert mirrors.current().fingerprint == found.fingerprint
    write(operator / ".config/go/env", "GOPROXY=https://other.test")
    assert mirrors.current().fingerprint != found.fingerprint


def test_a_broken_file_is_named_and_spares_the_others(operator):
    file = write(operator / ".config/uv/uv.toml", f"token = {PASSWORD}")
    write(operator / ".npmrc", "registry=https://npm.test")
    found = mirrors.current()
    assert (found.problems, found.hosts) == (
        [f"uv's settings cannot be read: check {file}"],
        ["npm.test:443"],
    )
