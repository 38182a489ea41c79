"""Builds the project's Dockerfile with buildah and no image registry.

The public images that it and the manifests name are replaced by stand-ins made from Debian's packages.
"""

import shutil
import ssl
import subprocess
from pathlib import Path

from tests.support.programs import ROOT

PAUSE, POSTGRES = "localhost/pause:test", "localhost/postgres:test"
TASKYARD, NODE = "localhost/taskyard:test", "localhost/taskyard-node:test"
_BASE, _NODEJS = "localhost/python:test", "localhost/nodejs:test"
_TRUSTED = "/etc/ssl/trusted-by-builder.pem"
_PATH = "/usr/local/bin:/usr/local/sbin:/usr/bin:/usr/sbin:/bin:/sbin"
# buildah keeps a cache under /var/lib whatever it is told, and its mounts would outlive a crash.
_PRIVATELY = ("unshare", "--mount", "sh", "-c", 'mount -t tmpfs none /var/lib && exec "$@"', "sh")


class Builder:
    def __init__(self, cache):
        self.cache, self.archives = cache, cache / "archives"
        self.archives.mkdir(parents=True, exist_ok=True)

    def build(self, agents):
        stand_ins = {_BASE: self._base, _NODEJS: self._nodejs, PAUSE: self._pause, POSTGRES: self._postgres}
        known = self._buildah("images", "--format", "{{.Name}}:{{.Tag}}").split()
        for image, make in stand_ins.items():
            if image not in known:
                print(f"Building {image}", flush=True)
                self._buildah("commit", "--quiet", "--rm", make(), image)
        arguments = [f"BASE={_BASE}", f"NODEJS_BASE={_NODEJS}", *([] if agents else ["AGENTS="])]
        for image, target in ((TASKYARD, "taskyard"), (NODE, "node")):
            print(f"Building {image}", flush=True)
            options = [
                "--layers",
                "--pull-never",
                "--isolation=chroot",
                "--format=docker",
                "--target",
                target,
            ]
            self._buildah("bud", *options, *(f"--build-arg={each}" for each in arguments), "-t", image, ROOT)
        self._save_all((PAUSE, POSTGRES, TASKYARD, NODE))

    def _save_all(self, images):
        ids = {image: self._buildah("images", "--quiet", image) for image in images}
        wanted = {self.archives / f"{id}.tar": image for image, id in ids.items()}
        for stale in set(self.archives.iterdir()) - wanted.keys():
            stale.unlink()
        for archive, image in wanted.items():
            if not archive.exists():
                draft = archive.with_suffix(".new")
                self._buildah("push", "--quiet", image, f"docker-archive:{draft}:{image}")
                draft.rename(archive)

    def _base(self):
        files = self.cache / "rootfs"
        if not (files / "usr/bin/python3").exists() or (files / "debootstrap").exists():
            packages = "--include=python3,python3-venv,ca-certificates"
            _run("unshare", "--mount", "debootstrap", "--variant=minbase", packages, "bookworm", files)
        for download in (files / "var/cache/apt/archives").glob("*.deb"):
            download.unlink()
        container = self._container("scratch", {files: "/", ssl.get_default_verify_paths().cafile: _TRUSTED})
        # So that pip and npm reach their registries wherever this machine does.
        variables = (f"PATH={_PATH}", f"PIP_CERT={_TRUSTED}", f"NODE_EXTRA_CA_CERTS={_TRUSTED}")
        self._buildah("config", *(f"--env={each}" for each in variables), container)
        return container

    def _nodejs(self):
        node, npm = (Path(shutil.which(name)).resolve() for name in ("node", "npm"))
        places = {node: "/usr/local/bin/node", npm.parents[1]: "/usr/local/lib/node_modules/npm"}
        container = self._container(_BASE, places)
        self._shell(container, "ln -s ../lib/node_modules/npm/bin/npm-cli.js /usr/local/bin/npm")
        return container

    def _pause(self):
        container = self._container("scratch", {shutil.which("catatonit"): "/pause"})
        self._buildah("config", "--entrypoint", '["/pause", "-P"]', "--user", "65535", container)
        return container

    def _postgres(self):
        """With the user id and PATH of the official image."""
        container = self._container(_BASE, {})
        self._shell(
            container,
            "groupadd -g 999 postgres && useradd -u 999 -g 999 postgres && mkdir /etc/postgresql-common"
            " && echo create_main_cluster = false > /etc/postgresql-common/createcluster.conf"
            " && apt-get update -qq && DEBIAN_FRONTEND=noninteractive"
            " apt-get install -y -qq --no-install-recommends postgresql-15",
        )
        self._buildah("config", f"--env=PATH=/usr/lib/postgresql/15/bin:{_PATH}", container)
        return container

    def _container(self, image, files):
        container = self._buildah("from", "--pull-never", image)
        for source, place in files.items():
            self._buildah("add", "--quiet", container, source, place)
        return container

    def _shell(self, container, script):
        self._buildah("run", "--isolation=chroot", container, "sh", "-c", script)

    def _buildah(self, *arguments):
        storage = ("--root", self.cache / "images", "--runroot", self.cache / "run")
        return _run(*_PRIVATELY, "buildah", *storage, "--storage-driver", "overlay", *arguments)


def _run(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{done.stdout[-2000:]}{done.stderr[-2000:]}The images could not be built")
    return done.stdout.strip()
