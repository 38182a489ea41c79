"""Go."""

import re
import sys

from taskyard_node.machine.mirrors.settings import Mirrors, only

_PLAIN = "GOPRIVATE GONOPROXY GONOSUMDB GOINSECURE GOFLAGS GOTOOLCHAIN"


def go(found: Mirrors) -> None:
    folder = found.home / "Library/Application Support" if sys.platform == "darwin" else found.config_home
    saved = re.findall(r"(?m)^(\w+)=(.*)", found.text(found.variables.get("GOENV") or folder / "go/env"))
    settings = dict(saved) | {name: value for name, value in found.variables.items() if value}
    found.env |= only(settings, _PLAIN)
    for name, value in only(settings, "GOPROXY GOSUMDB").items():
        found.env[name] = re.sub(r"\w+://[^,|\s]+", lambda url: found.source("Go", url[0]), value)
