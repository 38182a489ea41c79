"""The version that the operator's shell would pick, in each manager's layout, run in a real sandbox."""

import json
import os
from dataclasses import replace

import pytest

from taskyard_node.environment.prepare.toolchain import select
from tests.node.environment.memory_snapshot import ControlStream, MemorySnapshot
from tests.node.sandbox.support import isolation_in, run, script, write

NVM = ".nvm/versions/node/v{}/bin/node"
VOLTA = {".volta/tools/user/platform.json": json.dumps({"node": {"runtime": "20.1.0"}})}
PYENV = ".pyenv/versions/{}/bin/python3"
# The programs' places, the entry on PATH, the operator's files, and the repository's.
LAYOUTS = {
    "nvm": (NVM, ".nvm/versions/node/v20.1.0/bin", {}, {".nvmrc": "v18\n"}),
    "nvm, with no login": (NVM, "", {".nvm/alias/default": "20"}, {".nvmrc": "lts/hydrogen"}),
    "fnm": (
        ".local/share/fnm/node-versions/v{}/installation/bin/node",
        ".local/share/fnm/node-versions/v20.1.0/installation/bin",
        {},
        {".node-version": ControlStream("version"), "version": "18.x"},
    ),
    "volta": (
        ".volta/tools/image/node/{}/bin/node",
        ".volta/bin",
        VOLTA,
        {"package.json": {"volta": {"node": "18.10.0"}}},
    ),
    "asdf": (
        ".asdf/installs/nodejs/{}/bin/node",
        ".asdf/shims",
        {".tool-versions": "nodejs 20.1.0"},
        {".tool-versions": "nodejs 18.10.0 # why"},
    ),
    "mise": (
        ".local/share/mise/installs/node/{}/bin/node",
        ".local/share/mise/shims",
        {".config/mise/config.toml": 'tools.node = "latest"'},
        {"mise.toml": '[tools]\nnode = { version = "18" }'},
    ),
    "pyenv": (PYENV, ".pyenv/shims", {".pyenv/version": "20.1.0"}, {".python-version": "18.10"}),
    "rbenv": (
        ".rbenv/versions/{}/bin/ruby",
        ".rbenv/shims",
        {".rbenv/version": "20.1.0"},
        {".ruby-version": "ruby-18.10.0"},
    ),
    "uv": (".local/share/uv/python/cpython-{}-linux-any/bin/python3", "", {}, {".python-version": "18"}),
    "SDKMAN": (
        ".sdkman/candidates/java/{}-tem/bin/java",
        ".sdkman/candidates/java/20.1.0-tem/bin",
        {},
        {".sdkmanrc": "java=18.10.0-tem"},
    ),
}


@pytest.fixture
def install(operator, monkeypatch):
    """Each program prints its version. A shim fails, as most do under another HOME."""

    def install(place, entry, files=None, versions=("18.9.0", "18.10.0", "20.1.0")):
        program = place.rpartition("/")[2]
        for version in versions:
            script(operator / place.format(version), f"echo {version}")
        for path, text in (files or {}).items():
            write(operator / path, text)
        if entry and not (operator / entry / program).exists():
            script(operator / entry / program, "exit 9")
        monkeypatch.setenv("PATH", f"{operator / (entry or 'bin')}:{os.environ['PATH']}")
        return program

    return install


def chosen(toolchain, program):
    folders = [*toolchain.path, *toolchain.env["PATH"].split(":")]
    return next(path for folder in folders if os.access(path := f"{folder}/{program}", os.X_OK))


@pytest.mark.parametrize("manager", LAYOUTS)
async def test_the_repositorys_version_runs_and_otherwise_the_default(install, tmp_path, access, manager):
    place, entry, own, files = LAYOUTS[manager]
    program = install(place, entry, own)
    isolation, fingerprints = isolation_in(tmp_path), set()
    for snapshot, version in [(files, "18.10.0"), ({}, "20.1.0")][: 2 if entry else 1]:
        tools = select(MemorySnapshot(snapshot), [program], None)
        ran = await run(isolation, replace(access, env=tools.env, first_on_path=tools.path), program)
        assert (ran.out, tools.notes) == (f"{version}\n", ()), ran
        assert tools.fingerprint not in fingerprints
        fingerprints.add(tools.fingerprint)


async def test_a_managers_programs_work_with_no_repository_too(install, operator, tmp_path, access):
    install(*LAYOUTS["volta"][:3])
    script(operator / ".volta/tools/image/packages/@an/agent/bin/agent", "node")
    assert (await run(isolation_in(tmp_path), access, ["agent"])).out == "20.1.0\n"


def test_untracked_files_in_and_above_the_checkout_count_and_a_variable_outranks_them(
    install, operator, monkeypatch
):
    install(*LAYOUTS["pyenv"][:3])

    def version(files):
        return chosen(select(MemorySnapshot(files), ["python3"], operator / "src/app"), "python3").split("/")[
            -3
        ]

    write(operator / "src/.python-version", "18.9.0")
    assert version({}) == "18.9.0"
    write(operator / "src/app/.python-version", "18.10.0")
    assert (version({}), version({".python-version": "20"})) == ("18.10.0", "20.1.0")
    monkeypatch.setenv("PYENV_VERSION", "18.9.0")
    assert version({".python-version": "20"}) == "18.9.0"


@pytest.mark.parametrize("manager", ["pyenv", "uv"])
@pytest.mark.parametrize("sign", ["pyvenv.cfg", "conda-meta/history"])
def test_an_active_environment_stays_first(install, operator, manager, sign):
    install(*LAYOUTS[manager][:3])
    install("env/bin/python3", "env/bin", {f"env/{sign}": ""})
    tools = select(MemorySnapshot({".python-version": "18"}), ["python3"], None)
    assert chosen(tools, "python3") == f"{operator}/env/bin/python3"


@pytest.mark.parametrize(("asked", "given"), [("18.9.5", "18.9.0"), ("7", "20.1.0"), ("../../own", "20.1.0")])
def test_a_version_that_is_not_installed_is_named_and_is_never_a_path(install, operator, asked, given):
    install(*LAYOUTS["pyenv"][:3])
    script(operator / "own/bin/python3", "")
    tools = select(MemorySnapshot({".python-version": asked}), ["python3"], None)
    assert chosen(tools, "python3") == str(operator / PYENV.format(given))
    assert tools.env["PYENV_VERSION"] == given
    (note,) = tools.notes
    assert asked in note and chosen(tools, "python3") in note


def test_rustup_go_and_corepack_use_what_the_operator_has(install, operator):
    settings = {".rustup/settings.toml": 'default_toolchain = "stable-any"'}
    install(".rustup/toolchains/{}-any/bin/rustc", ".cargo/bin", settings, ["stable", "1.80.0"])
    install("go/pkg/mod/golang.org/toolchain@v0.0.1-go{}.linux-amd64/bin/go", "", {}, ["1.99.1"])
    script(operator / "lib/corepack/pnpm.js", "")
    (operator / ".cargo/bin/pnpm").symlink_to(operator / "lib/corepack/pnpm.js")
    write(operator / ".cache/node/corepack/v1/pnpm/9.1.0/.corepack")

    def selected(rust, go, pnpm):
        files = {
            "rust-toolchain.toml": f'[toolchain]\nchannel = "{rust}"',
            "go.mod": f"go 1.21\ntoolchain go{go}",
            "package.json": {"packageManager": f"pnpm@{pnpm}+sha1.0"},
        }
        return select(MemorySnapshot(files), ["cargo", "go", "pnpm"], None)

    tools = selected("1.80.0", "1.99.1", "9.1.0")
    assert (tools.env["RUSTUP_TOOLCHAIN"], tools.notes) == ("1.80.0-any", ())
    assert "go1.99.1" in chosen(tools, "go") and "COREPACK_HOME" in tools.env
    tools = selected("nightly", "1.99.2", "..")
    assert tools.env["RUSTUP_TOOLCHAIN"] == "stable-any" and "nightly" in tools.notes[0]
    assert not tools.path and "COREPACK_HOME" not in tools.env


def test_the_fingerprint_follows_upgrades_defaults_and_mirrors_and_nothing_else(
    install, operator, monkeypatch
):
    install(*LAYOUTS["pyenv"][:3])

    def fingerprint():
        return select(MemorySnapshot({}), ["python3"], None).fingerprint

    seen = [fingerprint()]
    monkeypatch.setenv("PATH", f"{operator}/session-7:{os.environ['PATH']}")
    assert fingerprint() == seen[0]
    for path, text in [
        (PYENV.format("20.1.0"), "#!/bin/sh\necho rebuilt"),
        (".pyenv/version", "18.9.0"),
        (".config/pip/pip.conf", "[global]\nindex-url = https://a.test"),
    ]:
        write(operator / path, text, 0o755)
        assert fingerprint() not in seen
        seen.append(fingerprint())
