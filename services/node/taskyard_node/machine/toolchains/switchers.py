"""rustup, Go and Corepack, which switch versions by themselves and would download what they lack."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from taskyard_node.machine.toolchains import versions
from taskyard_node.machine.toolchains.files import folder, home, json_table, names_in, text_of, toml
from taskyard_node.machine.toolchains.managers import GoDownloads
from taskyard_node.machine.toolchains.pins import Pin
from taskyard_node.machine.toolchains.shell import Shell, not_installed


def rustup_home() -> Path:
    return folder("RUSTUP_HOME", home() / ".rustup")


def rust(shell: Shell, pins: Sequence[Pin], checkout: Path | None) -> list[Path]:
    """Returns the compiler that rustup will run."""
    root = Path(shell.env.get("RUSTUP_HOME") or rustup_home())
    if not (installed := names_in(root / "toolchains")):
        return []

    def find(channel: str) -> str | None:
        pattern = re.compile(rf"{re.escape(channel)}(-[a-z].*)?")
        return next(filter(pattern.fullmatch, installed), None)

    settings = text_of(root / "settings.toml")
    overrides = toml(settings, "overrides")
    chosen = default = find(str(toml(settings).get("default_toolchain")))
    pin = next((each for each in pins if each.tool == "rust"), None)
    # An override outranks a file in its own folder, but not one that is nearer.
    places = [] if not checkout else [checkout] if pin else [checkout, *checkout.parents]
    if forced := os.environ.get("RUSTUP_TOOLCHAIN"):
        chosen = find(forced)
    elif named := next((overrides[str(each)] for each in places if str(each) in overrides), None):
        chosen = shell.env["RUSTUP_TOOLCHAIN"] = find(named) or named
    elif pin:
        if not (chosen := find(pin.versions[0])):
            shell.notes.append(not_installed(pin, pin.versions[0], default))
        # It also keeps rustup from trying to add the file's components to a toolchain that is read-only.
        if chosen := chosen or default:
            shell.env["RUSTUP_TOOLCHAIN"] = chosen
    return [root / "toolchains" / chosen / "bin/rustc"] if chosen else []


def go(shell: Shell, module: str, mode: str) -> None:
    """`module` is go.work or go.mod, and `mode` is GOTOOLCHAIN. A setup downloads what is not here."""
    named = re.findall(r"(?m)^(?:go[ \t]+|toolchain[ \t]+go)(1[\d.]{0,20}\w{0,9})", module)
    wanted = max(named, key=versions.numbers, default="")
    if fixed := re.fullmatch(r"go(1[\w.]+)", mode):
        wanted = fixed[1]
    elif mode == "local" or versions.numbers(wanted) <= versions.numbers(shell.version("go")):
        return
    for manager in shell.managers:
        installed = manager.installed("go") if isinstance(manager, GoDownloads) else {}
        if found := installed.get(wanted) or installed.get(f"{wanted}.0"):
            shell.first.insert(0, str(found / "bin"))
            shell.env["GOROOT"] = str(found)


def corepack(shell: Shell, package: str, programs: Sequence[str]) -> list[Path]:
    """Returns the manager that Corepack will run, if the operator has it. A setup downloads any other."""
    cache = folder("COREPACK_HOME", folder("XDG_CACHE_HOME", home() / ".cache") / "node/corepack")
    for name in ("pnpm", "yarn"):
        if name in programs and "/corepack/" in os.path.realpath(shell.which(name) or "/"):
            shell.env |= {"COREPACK_ENABLE_DOWNLOAD_PROMPT": "0", "COREPACK_ENABLE_AUTO_PIN": "0"}
            declared, _, version = str(json_table(package).get("packageManager", "")).partition("@")
            if declared != name:
                version = str(json_table(text_of(cache / "lastKnownGood.json")).get(name, ""))
            if (version := version.partition("+")[0]) in names_in(cache / "v1" / name):
                shell.env["COREPACK_HOME"] = str(cache)
                return [cache / "v1" / name / version / ".corepack"]
    return []
