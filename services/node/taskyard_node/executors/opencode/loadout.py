"""What OpenCode loads.

Its project config stays off, since that can choose the provider, and since OpenCode writes into the folders
that it takes config from. What is allowed of it is copied into the attempt's home.
"""

import os
import re
from importlib import resources
from itertools import islice
from pathlib import Path, PurePath

from taskyard_common import front_matter
from taskyard_node.agents.loadout.loadout import UNREADABLE, Fields, Loadout
from taskyard_node.agents.loadout.sources import Source
from taskyard_node.agents.loadout.terms import EXECUTORS_CHOICE, PERSONAL_PROGRAMS, Terms, inner, read_table
from taskyard_node.agents.repository_config import refuse_plugins
from taskyard_node.agents.settings import merged

_HOME = PurePath(".config/opencode")
_COPY = _HOME / "repository"
_MOST_SCRIPTS = 500
_IMPORTS_SDK = re.compile(rb"import (?!type )[^;\"']{0,500}[\"']@opencode-ai/plugin")
_NAMES = ("opencode.json", "opencode.jsonc")
_RUNNING = ("formatter", "lsp", "plugin")
_SETTINGS = ("$schema", "instructions", "agent", "command", "mcp", "skills", "permission", "tools", *_RUNNING)
_AGENT = (
    "description",
    "mode",
    "temperature",
    "top_p",
    "steps",
    "hidden",
    "color",
    "disable",
    "permission",
    "tools",
)
_COMMAND = ("description", "agent", "subtask")
_FILE = re.compile(r"\{file:([^}]+)\}")
_VARIABLE = re.compile(r"\{env:([^}]+)\}")
# A command's template may run a shell command, or take in any file.
_ACTS = re.compile(r"!`|(?<![\w`])@")


def gather(terms: Terms, personal: Path, provider: str) -> Loadout:
    """`personal` is the operator's ~/.config/opencode, and `provider` the one that the executor uses."""
    loadout, repository, guidance = Loadout(), terms.repository, terms.run.assignment.guidance
    root, operator, refusal = repository.root, terms.operator, terms.no_personal_files
    if terms.no_programs:
        refuse_plugins(root, ["opencode"])
    config = _config(
        loadout, repository, [root / each / name for each in (".", ".opencode") for name in _NAMES]
    )
    config = loadout.only("repository", "opencode.json", config, _SETTINGS, EXECUTORS_CHOICE)
    own = _config(loadout, operator, [personal / name for name in ("config.json", *_NAMES)])

    _instructions(loadout, repository, [root / "AGENTS.md", root / "CLAUDE.md"], config, "")
    for folder in (".agents/skills", ".claude/skills"):
        loadout.add_skills(repository, root / folder, None)
    for folder in (".opencode/skill", ".opencode/skills", *_strings(inner(config, "skills").get("paths"))):
        loadout.add_skills(repository, root / folder, _HOME / "skills")
    _agents(loadout, repository, root / ".opencode", config, "", provider)
    _commands(loadout, repository, root / ".opencode", config, "", terms.no_programs)
    loadout.add_project_instructions(guidance)
    loadout.add_project_skills(guidance, _HOME / "skills")
    _instructions(
        loadout, operator, [personal / "AGENTS.md", operator.root / ".claude/CLAUDE.md"], own, refusal
    )
    for place in (
        personal / "skill",
        personal / "skills",
        *(operator.root / each / "skills" for each in (".agents", ".claude")),
    ):
        loadout.add_skills(operator, place, _HOME / "skills", refusal)
    _agents(loadout, operator, personal, own, refusal, provider)
    _commands(loadout, operator, personal, own, refusal, "")
    loadout.put_instructions(_HOME / "AGENTS.md")

    for name in _plugins(operator, personal, own):
        loadout.leave_out("operator", "plugin", name, PERSONAL_PROGRAMS)
    servers = terms.filled(terms.personal_servers(loadout, inner(own, "mcp")), _VARIABLE)
    loadout.private.append(servers)
    if servers := servers | terms.repositorys_servers(loadout, inner(config, "mcp")):
        loadout.settings["mcp"] = servers
    if not terms.no_programs:  # These can name a file or a variable to be filled in.
        loadout.settings |= _restrictions(config)
    _programs(loadout, terms, config)
    loadout.commands = loadout.loaded("command")
    return loadout


def _config(loadout: Loadout, source: Source, paths: list[Path]) -> Fields:
    def with_files(value: object, folder: Path) -> object:
        if isinstance(value, dict):
            return {key: with_files(each, folder) for key, each in value.items()}
        if not isinstance(value, str):
            return value
        return _FILE.sub(lambda found: (source.text(folder / _expanded(found[1])) or "").strip(), value)

    tables = ((read_table(loadout, source, path), path.parent) for path in paths)
    return merged(
        *({key: with_files(each, folder) for key, each in table.items()} for table, folder in tables)
    )


def _instructions(loadout: Loadout, source: Source, usual: list[Path], config: Fields, refusal: str) -> None:
    paths = [path for path in usual if path.exists()][:1]
    for pattern in _strings(config.get("instructions")):
        whole = usual[0].parent / _expanded(pattern)
        if "://" in pattern:
            loadout.leave_out(source.origin, "instructions", pattern, "the node fetches no URL")
        elif source.origin == "repository" and not Path(os.path.normpath(whole)).is_relative_to(source.root):
            loadout.leave_out(source.origin, "instructions", pattern, UNREADABLE)
        else:
            paths += sorted(islice(Path("/").glob(os.path.normpath(whole).lstrip("/")), 100))
    for path in paths:
        loadout.instruct(source.origin, loadout.instructions(source, path, refusal))


def _definitions(
    loadout: Loadout, source: Source, folder: Path, config: Fields, key: str, body: str
) -> dict[str, Fields]:
    """The agents or commands of a folder and a config, with their texts under `body`."""
    found = {name: dict(each) for name, each in inner(config, key).items() if isinstance(each, dict)}
    for place in (folder / key, folder / f"{key}s"):
        for path in source.walk(place, hidden=False):
            name = str(path.relative_to(place).with_suffix(""))
            if path.suffix == ".md" and (text := source.text(path)) is not None:
                fields, rest = front_matter.split(text)
                found[name] = found.get(name, {}) | fields | {body: rest}
            elif path.suffix == ".md":
                loadout.leave_out(source.origin, "file", source.label(path), UNREADABLE)
    return {name: each for name, each in found.items() if re.fullmatch(r"\w[\w. -]*(/\w[\w. -]*)*", name)}


def _agents(
    loadout: Loadout, source: Source, folder: Path, config: Fields, refusal: str, provider: str
) -> None:
    for name, fields in _definitions(loadout, source, folder, config, "agent", "prompt").items():
        if fields.keys() != {"model"} and loadout.admit(source.origin, "subagent", name, refusal):
            prompt = str(fields.pop("prompt", ""))
            is_ours = name != "build" and str(fields.get("model")).startswith(f"{provider}/")
            allowed = (*_AGENT, "model") if is_ours else _AGENT
            kept = loadout.only(source.origin, name, fields, allowed, EXECUTORS_CHOICE)
            kept = {key: each for key, each in kept.items() if key not in ("permission", "tools")}
            loadout.put(_HOME / f"agents/{name}.md", front_matter.join(kept | _restrictions(fields), prompt))


def _commands(
    loadout: Loadout, source: Source, folder: Path, config: Fields, refusal: str, inert: str
) -> None:
    for name, fields in _definitions(loadout, source, folder, config, "command", "template").items():
        template = str(fields.pop("template", ""))
        if loadout.admit(
            source.origin, "command", name, refusal or (inert if _ACTS.search(template) else "")
        ):
            kept = loadout.only(source.origin, name, fields, _COMMAND, EXECUTORS_CHOICE)
            loadout.put(_HOME / f"commands/{name}.md", front_matter.join(kept, template))


def _restrictions(table: Fields) -> Fields:
    """Config may take a tool away, but not give one that the executor withholds."""
    permission: Fields = {}
    for tool, rule in inner(table, "permission").items():
        denied = {key: each for key, each in rule.items() if each == "deny"} if isinstance(rule, dict) else {}
        # Without its exceptions, a rule for everything would deny more than it was meant to.
        if rule == "deny" and tool != "*":
            permission[tool] = rule
        elif denied and tool not in ("bash", "webfetch", "external_directory") and "*" not in denied:
            permission[tool] = denied
    tools = {name: False for name, is_on in inner(table, "tools").items() if is_on is False and name != "*"}
    return {key: each for key, each in (("permission", permission), ("tools", tools)) if each}


def _programs(loadout: Loadout, terms: Terms, config: Fields) -> None:
    source, refusal = terms.repository, terms.no_programs
    folder, access = source.root / ".opencode", terms.run.access
    for key in ("formatter", "lsp"):
        if config.get(key) and loadout.admit("repository", "setting", key, refusal):
            loadout.settings[key] = config[key]
    tools = [
        each
        for each in _scripts(source, folder, "tool")
        if loadout.admit("repository", "tool", each.stem, refusal)
    ]
    plugins = []
    for name in _plugins(source, folder, config):
        if loadout.admit("repository", "plugin", name, refusal):
            path = Path(os.path.normpath(source.root / name))
            if not name.startswith("."):
                plugins.append(name)  # A package, or a URL.
            elif path.is_relative_to(folder) or (path := folder / name).exists():
                plugins.append(access.inside(access.home / _COPY / path.relative_to(folder)).as_uri())
            else:
                plugins.append((access.inside(access.cwd) / name).as_uri())
    if plugins:
        loadout.settings["plugin"] = plugins
    if tools:
        loadout.put(
            _HOME / "plugins/tools.js", resources.files(__package__).joinpath("tools.js").read_text("utf-8")
        )
    if tools or plugins:
        _copy_scripts(loadout, source, folder)


def _copy_scripts(loadout: Loadout, source: Source, folder: Path) -> None:
    """They go below OpenCode's own folder, where it installs the packages that they import."""
    needs_packages = False
    for path in islice(source.walk(folder, hidden=False), _MOST_SCRIPTS):
        if path.suffix != ".md" and (file := source.read(path)) and not loadout.is_full:
            loadout.put(_COPY / path.relative_to(folder), file)
            needs_packages |= path.name == "package.json" or bool(_IMPORTS_SDK.search(file.data))
    if needs_packages:
        loadout.put(_HOME / "package.json", source.text(folder / "package.json") or "{}")
        loadout.put(_HOME / "package-lock.json", "{}")


def _scripts(source: Source, folder: Path, kind: str) -> list[Path]:
    return [
        path
        for place in (folder / kind, folder / f"{kind}s")
        for path in source.walk(place, hidden=False)
        if path.parent == place and path.suffix in (".js", ".ts")
    ]


def _plugins(source: Source, folder: Path, config: Fields) -> list[str]:
    return [*_strings(config.get("plugin")), *map(source.label, _scripts(source, folder, "plugin"))]


def _strings(value: object) -> list[str]:
    return (
        [each for each in value if isinstance(each, str) and "\0" not in each]
        if isinstance(value, list)
        else []
    )


def _expanded(path: str) -> str:
    return str(Path.home() / path[2:]) if path.startswith("~/") else path
