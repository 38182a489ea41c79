"""npm, pnpm, Yarn, Bun and Corepack."""

import base64
import os
import re
import shutil
from pathlib import Path

import yaml

from taskyard_node.machine.mirrors.settings import Mirrors, Table, only, origin_of, to_toml

_PLAIN = """strict-ssl ca fetch-retries fetch-timeout maxsockets replace-registry-host legacy-peer-deps
    ignore-scripts before min-release-age minimum-release-age omit-lockfile-registry-resolved"""
_REGISTRY = re.compile(r"(@[^:\s]+:)?registry")
# Where install scripts fetch Node's headers and prebuilt programs.
_DOWNLOADS = re.compile(r"dist-?url|[\w-]+[_-](mirror|binary[_-]host|binary[_-]site)")
_REFERENCE = re.compile(r"\$\{(\w+)(?:\?|:?-([^}]*))?\}")


def npm(found: Mirrors) -> None:
    """pnpm, Yarn 1 and Bun read the same file."""
    given = {
        name[11:]
        if name[11:13] == "//"
        else name[11:].lower().replace("_", "-").replace("-auth", "_auth"): value
        for name, value in found.variables.items()
        if name.lower().startswith("npm_config_") and value
    }
    user = _npmrc(found, given.get("userconfig") or found.home / ".npmrc")
    node = Path(os.path.realpath(shutil.which("node", path=found.variables.get("PATH")) or "/bin/node"))
    prefix = Path(found.variables.get("PREFIX") or node.parent.parent)
    prefix = Path((user | given).get("prefix", str(prefix)).replace("~", str(found.home), 1))
    saved = _npmrc(found, "/etc/npmrc") | _npmrc(found, given.get("globalconfig") or prefix / "etc/npmrc")
    for name in ("rc", "auth.ini"):
        saved |= _npmrc(found, found.config_home / "pnpm" / name)
    saved |= user
    everything = saved | given

    def passed(settings: dict[str, str]) -> dict[str, str]:
        kept = only(settings, _PLAIN)
        for key, value in settings.items():
            if _REGISTRY.fullmatch(key) or _DOWNLOADS.fullmatch(key):
                kept[key] = _registry(found, value, everything, is_default=key == "registry")
        return kept

    if lines := [f"{key}={value}\n" for key, value in passed(saved).items()]:
        found.files[".npmrc"] = "".join(lines)
    found.env |= {
        f"npm_config_{key if key[0] == '@' else key.replace('-', '_')}": value
        for key, value in passed(given).items()
    }
    if path := everything.get("cafile"):
        _trust(found, path)
    if everything.get("strict-ssl") == "false":
        found.unverified.update(each.origin.host for each in found.registries if each.tool == "npm")


def _trust(found: Mirrors, path: str) -> None:
    """By variables, which a setup's can replace. In a file it would outrank those for Bun."""
    found.env["npm_config_cafile"] = found.trust(path)
    if not found.variables.get("NODE_EXTRA_CA_CERTS"):
        found.env["NODE_EXTRA_CA_CERTS"] = found.env["npm_config_cafile"]


def _npmrc(found: Mirrors, path: Path | str) -> dict[str, str]:
    lines = re.findall(r"(?m)^[ \t]*([^#;=\s][^=\n]*?)[ \t]*=[ \t]*(.*?)[ \t\r]*$", found.text(path))
    return {_expand(found, key): _expand(found, _unquoted(value)) for key, value in lines}


def _unquoted(value: str) -> str:
    quoted = re.fullmatch(r"""(["'])(.*)\1""", value)
    return quoted[2] if quoted and "\\n" not in value else re.split(r"\s[#;]", value)[0].strip()


def _expand(found: Mirrors, text: str) -> str:
    return _REFERENCE.sub(lambda name: found.variables.get(name[1]) or name[2] or "", text)


def _registry(found: Mirrors, url: str, settings: dict[str, str], is_default: bool) -> str:
    """A login is keyed by the registry's URL without its scheme, or by a folder above that."""
    place = "//" + url.partition("//")[2].rpartition("@")[2].rstrip("/") if origin_of(url) else ""
    keys = []
    while place.count("/") > 1:
        keys += [f"{place}/:", f"{place}:"]
        place = place.rpartition("/")[0]
    for key in [*keys, ""] if is_default else keys:
        if token := settings.get(f"{key}_authToken") or settings.get(f"{key}_authtoken"):
            return found.source("npm", url, f"Bearer {token}")
        if pair := settings.get(f"{key}_auth"):
            user, _, password = base64.b64decode(pair).decode().partition(":")
            return found.source("npm", url, found.basic(user, password))
        if encoded := settings.get(f"{key}_password"):
            password = base64.b64decode(encoded).decode()
            return found.source("npm", url, found.basic(settings.get(f"{key}username", ""), password))
    return found.source("npm", url)


def yarn(found: Mirrors) -> None:
    variables = found.variables
    classic = re.findall(r'(?m)^"?([@\w:.-]+)"? +"?([^"\n]+)"?', found.text(found.home / ".yarnrc"))
    lines = [(key, found.source("Yarn", value)) for key, value in classic if _REGISTRY.fullmatch(key)]
    if path := dict(classic).get("cafile"):
        _trust(found, path)
    if lines:
        found.files[".yarnrc"] = "".join(f'"{key}" "{value}"\n' for key, value in lines)
    if url := variables.get("YARN_REGISTRY"):
        found.env["YARN_REGISTRY"] = found.source("Yarn", url)

    try:
        saved = yaml.safe_load(_expand(found, found.text(found.home / ".yarnrc.yml"))) or {}
    except yaml.YAMLError:
        raise ValueError from None
    top = saved | {
        key: variables[name]
        for key, name in (("npmAuthToken", "YARN_NPM_AUTH_TOKEN"), ("npmAuthIdent", "YARN_NPM_AUTH_IDENT"))
        if name in variables
    }
    logins = {
        key.partition("//")[2].rstrip("/"): each for key, each in saved.get("npmRegistries", {}).items()
    }

    def server(url: str, own: Table) -> str:
        tables = (own, logins.get(url.partition("//")[2].rstrip("/"), {}))
        return found.source(
            "Yarn", url, next(filter(None, (_berry_header(found, each) for each in tables)), "")
        )

    passed = only(saved, "enableStrictSsl unsafeHttpWhitelist httpTimeout httpRetry")
    if url := saved.get("npmRegistryServer"):
        passed["npmRegistryServer"] = server(url, top)
    for scope, table in saved.get("npmScopes", {}).items():
        if url := table.get("npmRegistryServer"):
            passed.setdefault("npmScopes", {})[scope] = {"npmRegistryServer": server(url, table)}
    for key, path in only(saved, "httpsCaFilePath caFilePath").items():
        passed[key] = found.trust(path)
    if passed:
        found.files[".yarnrc.yml"] = yaml.safe_dump(passed)
    if url := variables.get("YARN_NPM_REGISTRY_SERVER"):
        found.env["YARN_NPM_REGISTRY_SERVER"] = server(url, top)
    found.env |= only(variables, "YARN_UNSAFE_HTTP_WHITELIST YARN_ENABLE_STRICT_SSL")


def _berry_header(found: Mirrors, table: Table) -> str:
    if token := table.get("npmAuthToken"):
        return f"Bearer {token}"
    pair = table.get("npmAuthIdent", "")
    user, _, password = (pair if ":" in pair else base64.b64decode(pair).decode()).partition(":")
    return found.basic(user, password) if pair else ""


def bun(found: Mirrors) -> None:
    files = (found.config_home / ".bunfig.toml", found.home / ".bunfig.toml")
    saved = next(filter(None, map(found.toml, files)), {}).get("install", {})

    def registry(entry: str | Table) -> str:
        table = {
            key: re.sub(r"\$\{?(\w+)\}?", lambda name: found.variables.get(name[1], ""), value)
            for key, value in ({"url": entry} if isinstance(entry, str) else entry).items()
        }
        header = f"Bearer {table['token']}" if table.get("token") else ""
        if table.get("password"):
            header = found.basic(table.get("username", ""), table["password"])
        return found.source("Bun", table.get("url", ""), header)

    passed: Table = {}
    if path := saved.get("cafile"):
        _trust(found, path)
    if url := registry(saved.get("registry", "")):
        passed["registry"] = url
    if scopes := {name: url for name, each in saved.get("scopes", {}).items() if (url := registry(each))}:
        passed["scopes"] = scopes
    if passed:
        found.files[".bunfig.toml"] = to_toml({"install": passed})
    if url := found.variables.get("BUN_CONFIG_REGISTRY", ""):
        entry = {"url": url, "token": found.variables.get("BUN_CONFIG_TOKEN", "")}
        found.env["BUN_CONFIG_REGISTRY"] = registry(entry)


def corepack(found: Mirrors) -> None:
    variables = found.variables
    if url := variables.get("COREPACK_NPM_REGISTRY"):
        header = f"Bearer {token}" if (token := variables.get("COREPACK_NPM_TOKEN")) else ""
        if password := variables.get("COREPACK_NPM_PASSWORD"):
            header = found.basic(variables.get("COREPACK_NPM_USERNAME", ""), password)
        found.env["COREPACK_NPM_REGISTRY"] = found.source("Corepack", url, header)
    found.env |= only(variables, "COREPACK_INTEGRITY_KEYS COREPACK_ENABLE_STRICT COREPACK_DEFAULT_TO_LATEST")
