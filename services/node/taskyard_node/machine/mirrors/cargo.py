"""Cargo."""

import re
from pathlib import Path

from taskyard_node.machine.mirrors.settings import Mirrors, Table, only, to_toml, variable_name

# Cargo asks a registry that needs a login for nothing until it has a token. The proxy replaces this one.
_STAND_IN = {"token": "added-by-the-node", "credential-provider": "cargo:token"}


def cargo(found: Mirrors) -> None:
    """As a file, since no variable can replace a source."""
    variables = found.variables
    folder = Path(variables.get("CARGO_HOME") or found.home / ".cargo")
    config = found.toml(folder / "config") or found.toml(folder / "config.toml")
    saved = found.toml(folder / "credentials") or found.toml(folder / "credentials.toml")
    registries: Table = config.get("registries", {})
    names = {variable_name(name): name for name in registries}
    for variable, value in variables.items():
        if named := re.fullmatch(r"CARGO_REGISTRIES_(\w+)_INDEX", variable):
            name = names.get(named[1], named[1].lower().replace("_", "-"))
            registries.setdefault(name, {})["index"] = value

    passed: Table = {"registries": {}, "source": {}}
    for name, table in registries.items():
        kept = passed["registries"][name] = only(table, "protocol")
        if index := table.get("index"):
            token = variables.get(f"CARGO_REGISTRIES_{variable_name(name)}_TOKEN")
            token = token or (table | saved.get("registries", {}).get(name, {})).get("token", "")
            kept |= {"index": found.source("Cargo", index, token, folder="(/index)?")}
            kept |= _STAND_IN if token else {}
    for name, table in config.get("source", {}).items():
        kept = passed["source"][name] = only(table, "replace-with branch tag rev")
        for key, url in only(table, "registry git").items():
            kept[key] = found.source("Cargo", url, folder="(/index)?")
        for key, path in only(table, "directory local-registry").items():
            kept[key] = found.show(str(folder.parent / path))
    passed["net"] = only(config.get("net", {}), "retry offline git-fetch-with-cli")
    passed["http"] = only(http := config.get("http", {}), "timeout check-revoke multiplexing")
    passed["registry"] = only(config.get("registry", {}), "default")
    if path := variables.get("CARGO_HTTP_CAINFO") or http.get("cainfo"):
        found.env["CARGO_HTTP_CAINFO"] = found.trust(str(folder.parent / path))
    found.env |= only(variables, "CARGO_NET_OFFLINE CARGO_NET_GIT_FETCH_WITH_CLI CARGO_HTTP_MULTIPLEXING")
    if text := to_toml(passed):
        found.files[".cargo/config.toml"] = text
