"""The examples, built in a scratch copy from stubs that buf generates there."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.programs import ROOT, TOOLS, missing, need

DEBIAN_GOPATH = Path("/usr/share/gocode")


def copy_example(name, folder):
    shutil.copytree(ROOT / "protos", folder / "protos")
    shutil.copy(ROOT / "buf.yaml", folder)
    built = shutil.ignore_patterns("node_modules", "gen", "dist")
    return shutil.copytree(ROOT / "examples" / name, folder / "examples" / name, ignore=built)


def build(argv, folder, **env):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    env = {**os.environ, "PATH": path, **env}
    done = subprocess.run(argv, cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture(scope="session")
def go_client(tmp_path_factory):
    """Built on Debian's Go packages, so that it needs no module proxy."""
    go, _, _ = need("go"), need("protoc-gen-go"), need("protoc-gen-go-grpc")
    if not (DEBIAN_GOPATH / "src/google.golang.org/grpc").exists():
        missing("golang-google-grpc-dev is not installed")
    folder = tmp_path_factory.mktemp("go")
    source = copy_example("go-client", folder)
    build(["buf", "generate"], source)
    module = folder / "src" / (source / "go.mod").read_text().split()[1]
    module.parent.mkdir(parents=True)
    source.rename(module)
    argv = [go, "build", "-ldflags=-s -w", "-o", folder / "client"]
    build(argv, module, GO111MODULE="off", GOPATH=f"{folder}:{DEBIAN_GOPATH}", GOFLAGS="")
    return folder / "client"


@pytest.fixture(scope="session")
def typescript_node(tmp_path_factory):
    npm, _, _ = need("npm"), need("protoc-gen-ts_proto"), need("tsc")
    source = copy_example("typescript-node", tmp_path_factory.mktemp("typescript"))
    (source / "node_modules").symlink_to(TOOLS / "node_modules")
    build([npm, "run", "build"], source, npm_config_update_notifier="false")
    return [need("node"), source / "dist/main.js"]
