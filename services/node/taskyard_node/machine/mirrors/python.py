"""pip, uv and Poetry."""

import configparser
import os
import re
import shutil
import sys
from pathlib import Path

from taskyard_node.machine.mirrors.settings import Mirrors, Table, only, to_toml, variable_name

_SIMPLE = r"(/\+?simple)?"
_PIP_PLACES = "index-url extra-index-url find-links constraint build-constraint"
_PIP_PLAIN = """no-index trusted-host timeout default-timeout retries pre prefer-binary only-binary no-binary
    uploaded-prior-to disable-pip-version-check"""
_UV_PLACES = "index-url extra-index-url find-links"
_UV_PLAIN = "no-index index-strategy native-tls system-certs allow-insecure-host exclude-newer offline"
_UV_PLACE_VARIABLES = """UV_INDEX UV_DEFAULT_INDEX UV_INDEX_URL UV_EXTRA_INDEX_URL UV_FIND_LINKS UV_CONSTRAINT
    UV_BUILD_CONSTRAINT UV_OVERRIDE UV_PYTHON_INSTALL_MIRROR"""
_UV_PLAIN_VARIABLES = """UV_INDEX_STRATEGY UV_NATIVE_TLS UV_SYSTEM_CERTS UV_INSECURE_HOST UV_HTTP_TIMEOUT
    UV_EXCLUDE_NEWER UV_OFFLINE UV_PYTHON_DOWNLOADS UV_PYTHON_PREFERENCE"""


def pip(found: Mirrors) -> None:
    """As variables, since a repository has no pip.conf for them to outrank."""
    sections: dict[str, dict[str, str]] = {"global": {}, "install": {}}
    for path in _pip_files(found):
        parser = configparser.RawConfigParser(strict=False)
        try:
            parser.read_string(found.text(path))
        except configparser.Error:
            raise ValueError(path) from None
        for name in filter(parser.has_section, sections):
            sections[name] |= {_pip_key(key): value for key, value in parser.items(name)}
    given = {_pip_key(name[4:]): value for name, value in found.variables.items() if name.startswith("PIP_")}
    settings = sections["global"] | sections["install"] | {key: each for key, each in given.items() if each}
    passed = {key: " ".join(value.split()) for key, value in only(settings, _PIP_PLAIN).items()}
    for key, value in only(settings, _PIP_PLACES).items():
        passed[key] = " ".join(found.source("pip", each, folder=_SIMPLE) for each in value.split())
    if settings.get("cert"):
        passed["cert"] = found.trust(settings["cert"])
    found.unverified.update(each.partition(":")[0] for each in settings.get("trusted-host", "").split())
    found.env |= {f"PIP_{variable_name(key)}": value for key, value in passed.items()}


def _pip_key(name: str) -> str:
    return name.lower().replace("_", "-").removeprefix("--")


def _pip_files(found: Mirrors) -> list[Path]:
    """The later outrank the earlier."""
    if (named := found.variables.get("PIP_CONFIG_FILE")) == os.devnull:
        return []
    files = [*(folder / "pip/pip.conf" for folder in found.system_folders()), Path("/etc/pip.conf")]
    if not (named and Path(named).exists()):
        files += [found.home / ".pip/pip.conf", found.config_home / "pip/pip.conf"]
        files.append(_application_folder(found) / "pip/pip.conf")
    if python := shutil.which("python3", path=found.variables.get("PATH")):
        files.append(Path(python).parent.parent / "pip.conf")
    return [*files, Path(named)] if named else files


def _application_folder(found: Mirrors) -> Path:
    return found.home / "Library/Application Support" if sys.platform == "darwin" else found.config_home


def uv(found: Mirrors) -> None:
    variables = found.variables
    system = [*(folder / "uv/uv.toml" for folder in found.system_folders()), Path("/etc/uv/uv.toml")]
    tables = [found.toml(found.config_home / "uv/uv.toml"), next(filter(None, map(found.toml, system)), {})]
    if named := variables.get("UV_CONFIG_FILE"):
        tables = [found.toml(named)]
    merged: Table = {}
    for table in tables:
        for key, value in _uv_table(found, table).items():
            merged[key] = merged.get(key, []) + value if isinstance(value, list) else merged.get(key, value)
    if merged:
        found.files[".config/uv/uv.toml"] = to_toml(merged)

    def entry(text: str) -> str:
        named = re.fullmatch(r"([\w.-]+)=(.*)", text)
        return f"{named[1]}={_uv_source(found, named[2], named[1])}" if named else _uv_source(found, text)

    for name, value in only(variables, _UV_PLACE_VARIABLES).items():
        separator = "," if name == "UV_FIND_LINKS" else None
        found.env[name] = (separator or " ").join(map(entry, value.split(separator)))
    found.env |= only(variables, _UV_PLAIN_VARIABLES)
    insecure = [*merged.get("allow-insecure-host", []), *variables.get("UV_INSECURE_HOST", "").split()]
    found.unverified.update(each.rpartition("//")[2].partition(":")[0] for each in insecure)


def _uv_table(found: Mirrors, table: Table) -> Table:
    passed = only(table, f"{_UV_PLAIN} python-downloads python-preference")
    for key, value in only(table, f"{_UV_PLACES} python-install-mirror").items():
        is_one = isinstance(value, str)
        passed[key] = _uv_source(found, value) if is_one else [_uv_source(found, each) for each in value]
    for index in table.get("index", []):
        url = _uv_source(found, index["url"], index.get("name", ""))
        passed.setdefault("index", []).append(only(index, "name default explicit format") | {"url": url})
    if inner := table.get("pip") and _uv_table(found, table["pip"]):
        passed["pip"] = inner
    return passed


def _uv_source(found: Mirrors, url: str, name: str = "") -> str:
    user, password = (
        found.variables.get(f"UV_INDEX_{variable_name(name)}_{part}", "") for part in ("USERNAME", "PASSWORD")
    )
    return found.source("uv", url, found.basic(user, password) if user or password else "", folder=_SIMPLE)


def poetry(found: Mirrors) -> None:
    """A project names its own sources, so a login counts only for a URL that the operator has named too."""
    variables = found.variables
    folder = Path(variables.get("POETRY_CONFIG_DIR") or _application_folder(found) / "pypoetry")
    config, auth = found.toml(folder / "config.toml"), found.toml(folder / "auth.toml")

    def by_name(key: str) -> Table:
        return {variable_name(name): each for name, each in (config.get(key, {}) | auth.get(key, {})).items()}

    urls = {name: each["url"] for name, each in by_name("repositories").items()}
    for variable, value in variables.items():
        if named := re.fullmatch(r"POETRY_REPOSITORIES_(\w+)_URL", variable):
            urls[named[1]] = value
    for name, url in urls.items():
        saved = by_name("http-basic").get(name, {})
        user, password = (
            variables.get(f"POETRY_HTTP_BASIC_{name}_{part.upper()}") or saved.get(part, "")
            for part in ("username", "password")
        )
        header = found.basic(user, password) if password else ""
        found.source("Poetry", url, header, folder=r"(/\+?simple|/legacy)?")
    for name, each in by_name("certificates").items():
        if isinstance(certificate := each.get("cert"), str):
            found.env[f"POETRY_CERTIFICATES_{name}_CERT"] = found.trust(certificate)
    for variable, value in variables.items():
        if re.fullmatch(r"POETRY_CERTIFICATES_\w+(?<!_CLIENT)_CERT", variable):
            found.env[variable] = found.trust(value)
