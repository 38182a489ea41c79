"""The few variables that a task inherits from the node."""

import os
from pathlib import Path

from taskyard_node.contract import Access
from taskyard_node.machine.toolchains.shell import Shell
from taskyard_node.machine.toolchains.switchers import rustup_home

CERTIFICATE_VARIABLES = (
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "GIT_SSL_CAINFO",
    "PIP_CERT",
)
_TOOLCHAIN_VARIABLES = ("PYENV_VERSION", "RBENV_VERSION", "RUSTUP_TOOLCHAIN", "JAVA_HOME", "GOROOT")
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
_INHERITED = ("LANG", "LC_ALL", "TZ", *CERTIFICATE_VARIABLES, *_TOOLCHAIN_VARIABLES, *_PROXY_VARIABLES)


def operator_home() -> Path:
    try:
        return Path.home()
    except RuntimeError:  # A container's user may have neither HOME nor an account.
        return Path("/nonexistent")


def inherited() -> dict[str, str]:
    env = {"LANG": "C.UTF-8", "TERM": "dumb"}
    env |= {name: os.environ[name] for name in _INHERITED if name in os.environ}
    shell = Shell()
    env |= shell.env | {"PATH": os.pathsep.join(shell.path)}
    # These tools look for their installation under HOME, which a task has its own of.
    if os.access(rustup := rustup_home(), os.R_OK):
        env.setdefault("RUSTUP_HOME", str(rustup))
    if any(operator_home().glob(".local/lib/python*")):
        env["PYTHONUSERBASE"] = str(operator_home() / ".local")
    return env


def writable_paths(access: Access) -> list[Path]:
    return [access.cwd, access.home, access.tmp, *access.writable]


def folders(access: Access) -> dict[str, str]:
    own = {"HOME": access.home, "TMPDIR": access.tmp, "PWD": access.cwd}
    return {name: str(access.inside(path)) for name, path in own.items()}
