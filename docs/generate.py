"""Writes the reference pages that come from the code. `make docs` runs it."""

from pathlib import Path

from taskyard_cli.reference import markdown
from taskyard_common.settings import Settings, usage_of

REFERENCE = Path(__file__).with_name("reference")
NOTICE = "<!-- Written by `make docs`. Edit the code, not this page. -->\n\n"

COMMANDS_INTRODUCTION = """# Commands

This is the text of `--help`. [The command line](cli.md) has what all commands share.

"""
SETTINGS_INTRODUCTION = """# Settings

A setting named `tls_ca` comes from a command's flag, or else `$TASKYARD_TLS_CA`, or else the key `tls_ca` in
`config.toml`, or else the file `secrets/tls_ca`. The two files are in the [home](cli.md#the-home).
In a variable, a list has commas. A switch is `true`, `yes`, `on` or `1`, or their opposites. A relative path
starts from the working directory. An unknown key, or a value that is not understood, stops a service.
What a node can run is in [its own file](nodes.md).
"""


def settings_page() -> str:
    sections: dict[str, list[str]] = {}
    for name, field in Settings.model_fields.items():
        default = usage_of(name).default_text or _shown(field.default)
        sections.setdefault(_section(name), []).append(f"| `{name}` | {default} | {field.description} |\n")
    return SETTINGS_INTRODUCTION + "".join(
        f"\n## {title}\n\n| Setting | Default | Meaning |\n|---|---|---|\n{''.join(rows)}"
        for title, rows in sections.items()
    )


def _section(name: str) -> str:
    processes = usage_of(name).processes
    if name.startswith("tls") or name == "allow_plaintext":
        return "TLS"
    if "client" in processes:
        return "Clients"
    if name.startswith("node_"):
        return "Node"
    return processes[0].capitalize() if len(processes) == 1 else "Several services"


def _shown(default: object) -> str:
    match default:
        case bool():
            return f"`{str(default).lower()}`"
        case int() | float():
            return f"{default:,}".removesuffix(".0")
        case None | "" | []:
            return "none"
        case list():
            return f"`{','.join(default)}`"
    return f"`{default}`"


def pages() -> dict[Path, str]:
    texts = {"commands.md": COMMANDS_INTRODUCTION + markdown(), "settings.md": settings_page()}
    return {REFERENCE / name: NOTICE + text for name, text in texts.items()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
