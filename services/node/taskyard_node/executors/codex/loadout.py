"""What Codex loads.

It finds a repository's AGENTS.md and skills itself. The repository is never marked as trusted: what is
allowed of its .codex folder is copied into the attempt's home, so the rest can choose nothing.
"""

import json
import os
import tomllib
from collections.abc import Sequence
from pathlib import Path, PurePath

from taskyard_node.agents.loadout.loadout import Fields, Loadout
from taskyard_node.agents.loadout.sources import Source
from taskyard_node.agents.loadout.terms import EXECUTORS_CHOICE, PERSONAL_PROGRAMS, Terms, inner, read_table
from taskyard_node.executors.codex.toml_text import document

_HOME = PurePath(".codex")
_TEXTS = (
    "developer_instructions",
    "compact_prompt",
    "project_doc_max_bytes",
    "project_doc_fallback_filenames",
)
_ROLE = (
    "name",
    "description",
    "nickname_candidates",
    "model",
    "model_reasoning_effort",
    "model_verbosity",
    "developer_instructions",
)
_INSTRUCTIONS = ("AGENTS.override.md", "AGENTS.md")
HOOKS = _HOME / "hooks.json"


def gather(terms: Terms, personal: Path) -> Loadout:
    """`personal` is the operator's ~/.codex."""
    loadout, repository, guidance = Loadout(), terms.repository, terms.run.assignment.guidance
    root, operator, refusal = repository.root, terms.operator, terms.no_personal_files
    config = read_table(loadout, repository, root / ".codex/config.toml")
    loadout.only(
        "repository",
        ".codex/config.toml",
        config,
        (*_TEXTS, "mcp_servers", "hooks", "agents"),
        EXECUTORS_CHOICE,
    )
    own = read_table(loadout, operator, personal / "config.toml")
    for source, table, reason in ((repository, config, ""), (operator, own, refusal)):
        for key in filter(table.__contains__, _TEXTS):
            if loadout.admit(source.origin, "setting", key, reason):
                loadout.settings[key] = table[key]

    _repositorys_instructions(loadout, repository)
    for folder in (".agents/skills", ".codex/skills"):
        loadout.add_skills(repository, root / folder, None)
    _roles(loadout, repository, root / ".codex", config, "")
    loadout.add_project_instructions(guidance)
    loadout.add_project_skills(guidance, _HOME / "skills")
    loadout.instruct("operator", loadout.instructions(operator, _first(personal), refusal))
    for place in (personal / "skills", operator.root / ".agents/skills"):
        loadout.add_skills(operator, place, _HOME / "skills", refusal)
    _roles(loadout, operator, personal, own, refusal)
    loadout.put_instructions(_HOME / "AGENTS.md")

    for event in _hooks(loadout, operator, personal, own):
        loadout.leave_out("operator", "hook", event, PERSONAL_PROGRAMS)
    hooks = _hooks(loadout, repository, root / ".codex", config)
    if hooks := {
        name: each
        for name, each in hooks.items()
        if loadout.admit("repository", "hook", name, terms.no_programs)
    }:
        loadout.put_json(HOOKS, {"hooks": hooks})
    for name, text in loadout.documents(
        repository, root / ".codex/rules", "rule", terms.no_programs, ".rules"
    ):
        loadout.put(_HOME / f"rules/{name}.rules", text)

    servers = {
        name: _filled(each, terms)
        for name, each in terms.personal_servers(loadout, inner(own, "mcp_servers")).items()
    }
    loadout.private.append(servers)
    if servers := servers | terms.repositorys_servers(loadout, inner(config, "mcp_servers")):
        loadout.settings["mcp_servers"] = servers
    if terms.no_programs:  # A skill may name MCP servers that it needs.
        loadout.settings["features"] = {"skill_mcp_dependency_install": False}
    return loadout


def _first(folder: Path, more: Sequence[object] = ()) -> Path:
    paths = (folder / str(name) for name in (*_INSTRUCTIONS, *more))
    return next(filter(os.path.lexists, paths), folder / "AGENTS.md")


def _repositorys_instructions(loadout: Loadout, source: Source) -> None:
    """Codex reads the file itself, and would follow a link to anywhere."""
    others = loadout.settings.get("project_doc_fallback_filenames")
    others = others if isinstance(others, list) else []
    loadout.instructions(source, _first(source.root, others))
    paths = (source.root / str(name) for name in (*_INSTRUCTIONS, *others))
    if any(os.path.lexists(path) and source.read(path) is None for path in paths):
        loadout.settings["project_doc_max_bytes"] = 0


def _hooks(loadout: Loadout, source: Source, folder: Path, config: Fields) -> Fields:
    hooks: Fields = {}
    for table in (read_table(loadout, source, folder / "hooks.json"), config):
        for event, groups in inner(table, "hooks").items():
            if isinstance(groups, list):
                hooks[event] = [*hooks.get(event, ()), *json.loads(json.dumps(groups, default=str))]
    return hooks


def _roles(loadout: Loadout, source: Source, folder: Path, config: Fields, refusal: str) -> None:
    """A subagent's file is a whole config, which could name another provider."""
    roles, declared = {}, set()
    for name, role in inner(config, "agents").items():
        if isinstance(role, dict) and loadout.admit(source.origin, "subagent", name, refusal):
            declared.add(file := folder / str(role.get("config_file", "")))
            rest = {key: value for key, value in role.items() if key != "config_file"}
            roles[name] = (
                (read_table(loadout, source, file) if file != folder else {}) | rest | {"name": name}
            )
    for name, text in loadout.documents(source, folder / "agents", "subagent", refusal, ".toml"):
        try:
            if folder / f"agents/{name}.toml" not in declared:
                roles[name] = tomllib.loads(text)
        except (ValueError, RecursionError) as error:
            loadout.leave_out(source.origin, "subagent", name, f"it is not valid TOML: {error}")
    for number, (name, role) in enumerate(roles.items()):
        kept = loadout.only(source.origin, name, role, _ROLE, EXECUTORS_CHOICE)
        kept.setdefault("developer_instructions", kept.get("description", name))
        loadout.put(_HOME / f"agents/{source.origin}-{number}.toml", document(kept))


def _filled(server: Fields, terms: Terms) -> Fields:
    """With values in place of the names of the operator's variables, as a task has none of them."""
    env, server = os.environ | terms.config.environment(), dict(server)
    if passed := {
        name: env[name] for name in server.pop("env_vars", ()) if isinstance(name, str) and name in env
    }:
        server["env"] = passed | inner(server, "env")
    headers = {
        header: env[name] for header, name in server.pop("env_http_headers", {}).items() if name in env
    }
    if token := env.get(server.pop("bearer_token_env_var", "")):
        headers["Authorization"] = f"Bearer {token}"
    return server | {"http_headers": inner(server, "http_headers") | headers} if headers else server
