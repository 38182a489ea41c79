"""What Claude Code loads.

It reads a repository's own files only where they may run programs and its settings hold nothing but what
is allowed here. Otherwise the node copies what is allowed into the attempt's home.
"""

import glob
import re
from pathlib import Path, PurePath

from taskyard_common import front_matter
from taskyard_node.agents.loadout.loadout import Fields, Filter, Loadout
from taskyard_node.agents.loadout.sources import Source
from taskyard_node.agents.loadout.terms import EXECUTORS_CHOICE, PERSONAL_PROGRAMS, Terms, inner, read_table
from taskyard_node.agents.settings import merged

_HOME = PurePath(".claude")
_SERVERS = _HOME / "servers.json"
_PLAIN_FIELDS = (
    *("name", "description", "when_to_use", "argument-hint", "arguments", "license", "metadata", "version"),
    *("tools", "disallowedTools", "skills", "model", "effort", "color", "maxTurns", "paths", "context"),
    *("agent", "disable-model-invocation", "user-invocable", "keep-coding-instructions"),
)
_PLAIN_SETTINGS = ("$schema", "attribution", "includeCoAuthoredBy", "outputStyle", "language", "permissions")
_RUNNING_SETTINGS = (
    *("hooks", "env", "enabledPlugins", "extraKnownMarketplaces", "claudeMdExcludes"),
    *("enableAllProjectMcpServers", "enabledMcpjsonServers", "disabledMcpjsonServers"),
)
# What chooses the provider or the way to it, or changes Claude Code's own process.
_GUARDED_VARIABLE = re.compile(
    r"(ANTHROPIC|_?CLAUDE|AWS|AZURE|GOOGLE|GCLOUD|CLOUD_ML|VERTEX|OTEL|BUN|LD|DYLD|SSL|XDG)_\w*"
    r"|\w*_PROXY|NODE_(OPTIONS|EXTRA_CA_CERTS|TLS_\w+)|HOME|IS_SANDBOX",
    re.IGNORECASE,
)
_VARIABLE = re.compile(r"\$\{(\w+)(?::-[^}]*)?\}")
_ROOT_FILES = ("CLAUDE.md", ".claude/CLAUDE.md", "CLAUDE.local.md")


def gather(terms: Terms, personal: Path, state_file: Path) -> Loadout:
    """`personal` is the operator's ~/.claude, and `state_file` their ~/.claude.json."""
    loadout, repository, guidance = Loadout(), terms.repository, terms.run.assignment.guidance
    settings, is_whole = _settings(loadout, terms)
    # On the host it would also read the folders above the workdir, the operator's home among them.
    in_place = is_whole and not terms.no_programs and terms.run.confinement.isolation != "host"
    if not any((repository.root / name).exists() for name in _ROOT_FILES):
        in_place &= not (repository.root / "AGENTS.md").exists()  # Not every version falls back to that.
    if not in_place:
        loadout.settings = settings

    _repositorys_instructions(loadout, repository, in_place)
    keep = _plain(loadout, repository, terms.no_programs) if terms.no_programs else _everything
    _folder(loadout, repository, repository.root / _HOME, "", None if in_place else keep)
    loadout.add_project_instructions(guidance, imports=True)
    loadout.add_project_skills(guidance, _HOME / "skills")
    operator, refusal = terms.operator, terms.no_personal_files
    loadout.instruct(
        "operator", loadout.instructions(operator, personal / "CLAUDE.md", refusal, imports=True)
    )
    _folder(loadout, operator, personal, refusal, _plain(loadout, operator, PERSONAL_PROGRAMS))
    loadout.put_instructions(_HOME / "CLAUDE.md")
    own = read_table(loadout, operator, personal / "settings.json")
    for kind, key in (("hook", "hooks"), ("plugin", "enabledPlugins")):
        for name in inner(own, key):
            loadout.leave_out("operator", kind, name, PERSONAL_PROGRAMS)

    _servers(loadout, terms, state_file, settings.get("disabledMcpjsonServers") or ())
    if terms.no_programs:
        loadout.settings["disableSkillShellExecution"] = True
    loadout.args += [f"--setting-sources=user{',project,local' if in_place else ''}", "--strict-mcp-config"]
    loadout.commands = loadout.loaded("skill") | {
        name.replace("/", ":") for name in loadout.loaded("command")
    }
    return loadout


def _settings(loadout: Loadout, terms: Terms) -> tuple[Fields, bool]:
    """The repository's settings that hold, and whether those are all that it has."""
    source, result, is_whole = terms.repository, Fields(), True
    for name in (".claude/settings.json", ".claude/settings.local.json"):
        given = read_table(loadout, source, source.root / name)
        kept = loadout.only(
            "repository", name, given, (*_PLAIN_SETTINGS, *_RUNNING_SETTINGS), EXECUTORS_CHOICE
        )
        for kind, key in (("hook", "hooks"), ("plugin", "enabledPlugins")):
            for each in inner(kept, key):
                loadout.admit("repository", kind, each, terms.no_programs)
        if terms.no_programs:
            kept = {key: value for key, value in kept.items() if key not in ("hooks", "enabledPlugins")}
            kept = loadout.only("repository", name, kept, _PLAIN_SETTINGS, terms.no_programs)
        if "env" in kept:
            free = [each for each in inner(kept, "env") if not _GUARDED_VARIABLE.fullmatch(each)]
            kept["env"] = loadout.only("repository", name, inner(kept, "env"), free, EXECUTORS_CHOICE)
        if "permissions" in kept:
            allowed = ("deny",) if terms.no_programs else ("deny", "allow")
            rules = inner(kept, "permissions")
            kept["permissions"] = loadout.only("repository", name, rules, allowed, EXECUTORS_CHOICE)
        is_whole &= kept == given and (bool(given) or not (source.root / name).exists())
        result = merged(result, kept)
    return result, is_whole


def _repositorys_instructions(loadout: Loadout, source: Source, in_place: bool) -> None:
    root = source.root
    names = [name for name in _ROOT_FILES if (root / name).exists()]
    for name in names or ["AGENTS.md"]:
        text = loadout.instructions(source, root / name, imports=True)
        if not in_place:
            loadout.instruct("repository", text)
    nested = "CLAUDE.md" if names else "AGENTS.md"
    for number, path in enumerate(source.walk(root, hidden=False)):
        is_nested = path.name in ("CLAUDE.md", nested) and path.parent != root
        if is_nested and (text := loadout.instructions(source, path, imports=True)) and not in_place:
            # As a rule for its folder, it too is read only once the agent gets there.
            scope = {"paths": [f"{glob.escape(source.label(path.parent))}/**"]}
            loadout.put(_HOME / f"rules/nested/{number}.md", front_matter.join(scope, text))


def _folder(loadout: Loadout, source: Source, folder: Path, refusal: str, keep: Filter | None) -> None:
    """A .claude folder. With no `keep`, Claude Code reads it where it is."""
    loadout.add_skills(source, folder / "skills", _HOME / "skills" if keep else None, refusal, keep)
    for kind, place in (("subagent", "agents"), ("command", "commands"), ("output style", "output-styles")):
        for name, text in loadout.documents(source, folder / place, kind, refusal):
            if keep:
                loadout.put_document(_HOME / place / f"{name}.md", name, text, keep)
    for path in source.walk(folder / "rules", hidden=False):
        if (
            path.suffix == ".md"
            and (text := loadout.instructions(source, path, refusal, imports=True))
            and keep
        ):
            loadout.put(_HOME / "rules" / source.origin / path.relative_to(folder / "rules"), text)


def _servers(loadout: Loadout, terms: Terms, state_file: Path, disabled: list[str] | tuple[()]) -> None:
    state = read_table(loadout, terms.operator, state_file)
    own = inner(state, "mcpServers") | inner(state, "projects", terms.run.assignment.spec.repo, "mcpServers")
    personal = terms.filled(terms.personal_servers(loadout, own), _VARIABLE)
    loadout.private.append(personal)
    theirs = inner(read_table(loadout, terms.repository, terms.repository.root / ".mcp.json"), "mcpServers")
    wanted = {name: server for name, server in theirs.items() if name not in disabled}
    if servers := personal | terms.repositorys_servers(loadout, wanted):
        loadout.put_json(_SERVERS, {"mcpServers": servers})
        loadout.args.append(f"--mcp-config={terms.run.access.inside(terms.run.access.home / _SERVERS)}")


def _everything(name: str, fields: Fields) -> Fields:
    return fields


def _plain(loadout: Loadout, source: Source, reason: str) -> Filter:
    """Front matter can also hold hooks, MCP servers and permissions."""
    return lambda name, fields: loadout.only(source.origin, name, fields, _PLAIN_FIELDS, reason)
