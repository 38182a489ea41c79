"""A repository and a home with a marker in everything that a CLI loads, and the bare CLI to compare with."""

import json
import os
import re
import subprocess
import tempfile

from tests.support.agents import API_KEY, OPENCODE_OFFLINE, toml
from tests.support.model_server import call, say, shell
from tests.support.programs import need
from tests.support.waiting import PATIENCE

NAME = re.compile(r"MARK_(\w+)")
# An MCP server with one tool, whose name is its first argument.
SERVER = r"""
while read -r line; do
  id=$(printf %s "$line" | sed -n 's/.*"id":\([0-9]*\).*/\1/p')
  case $line in
    *'"initialize"'*) result='{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},
      "serverInfo":{"name":"s","version":"1"}}' ;;
    *'"tools/list"'*) result='{"tools":[{"name":"'$1'","inputSchema":{"type":"object"}}]}' ;;
    *) result='{}' ;;
  esac
  [ -z "$id" ] || echo '{"jsonrpc":"2.0","id":'$id',"result":'$result'}'  # Unquoted, it is one line.
done
"""


def document(marker):
    return f"---\nname: {marker}\ndescription: Use when it fits\n---\nDo it well.\n"


def subagent(marker):
    return f"---\ndescription: Use for {marker}\nmode: subagent\n---\nHelp.\n"


def server(kind, marker):
    args = ["-c", SERVER, "sh", marker]
    if kind == "claude":  # Otherwise the model must search for its tools.
        return {"command": "sh", "args": args, "alwaysLoad": True}
    return (
        {"type": "local", "command": ["sh", *args]} if kind == "opencode" else {"command": "sh", "args": args}
    )


def hooks(marker):
    return {"hooks": {"UserPromptSubmit": [{"hooks": [{"type": "command", "command": f"echo {marker}"}]}]}}


def role(name, marker):
    return f'name = "{name}"\ndescription = "Use for {marker}"\ndeveloper_instructions = "Do it well."\n'


COMMON = {"sub/file.txt": "text\n", "docs/more.md": "MARK_repo_import\n"}
REPOSITORY = {
    "claude": {
        "CLAUDE.md": "MARK_repo_instructions, and see @docs/more.md\n",
        "sub/CLAUDE.md": "MARK_repo_nested\n",
        "other/CLAUDE.md": "MARK_never_visited\n",
        ".claude/rules/all.md": "MARK_repo_rule\n",
        ".claude/rules/sub.md": '---\npaths: ["sub/**"]\n---\nMARK_repo_scoped_rule\n',
        ".claude/skills/MARK_repo_skill/SKILL.md": document("MARK_repo_skill"),
        ".claude/agents/helper.md": document("MARK_repo_subagent"),
        ".claude/commands/ship.md": "---\ndescription: Ship\n---\nMARK_repo_command $ARGUMENTS\n",
        ".claude/settings.json": json.dumps(hooks("MARK_run_hook")),
        ".mcp.json": json.dumps({"mcpServers": {"theirs": server("claude", "MARK_run_server")}}),
    },
    "codex": {
        "AGENTS.md": "MARK_repo_instructions\n",
        ".agents/skills/MARK_repo_skill/SKILL.md": document("MARK_repo_skill"),
        ".codex/agents/helper.toml": role("helper", "MARK_repo_subagent"),
        ".codex/hooks.json": json.dumps(hooks("MARK_run_hook")),
        ".codex/config.toml": 'developer_instructions = "MARK_repo_setting"\n'
        f"mcp_servers.theirs = {toml(server('codex', 'MARK_run_server'))}\n",
    },
    "opencode": {
        "AGENTS.md": "MARK_repo_instructions\n",
        "sub/AGENTS.md": "MARK_repo_nested\n",
        ".opencode/skills/MARK_repo_skill/SKILL.md": document("MARK_repo_skill"),
        ".claude/skills/MARK_repo_shared_skill/SKILL.md": document("MARK_repo_shared_skill"),
        ".opencode/agents/helper.md": subagent("MARK_repo_subagent"),
        ".opencode/commands/ship.md": "---\ndescription: Ship\n---\nMARK_repo_command $ARGUMENTS\n",
        ".opencode/tools/count.js": "export default {description: 'MARK_run_tool', args: {}, "
        "execute: async () => '1'}\n",
        "opencode.json": json.dumps(
            {"instructions": ["docs/*.md"], "mcp": {"theirs": server("opencode", "MARK_run_server")}}
        ),
    },
}
PLUGIN = {
    ".opencode/plugins/say.js": "export const Say = async () => ({'experimental.chat.system.transform': "
    "async (_, output) => { output.system.push('MARK_run_hook') }})\n"
}
HOME = {
    "claude": {
        ".claude/CLAUDE.md": "MARK_own_instructions @~/notes.md\n",
        "notes.md": "MARK_own_import\n",
        ".claude/rules/mine.md": "MARK_own_rule\n",
        ".claude/skills/MARK_own_skill/SKILL.md": document("MARK_own_skill"),
        ".claude/agents/mine.md": document("MARK_own_subagent"),
        ".claude.json": json.dumps({"mcpServers": {"mine": server("claude", "MARK_own_server")}}),
    },
    "codex": {
        ".codex/AGENTS.md": "MARK_own_instructions\n",
        ".codex/skills/MARK_own_skill/SKILL.md": document("MARK_own_skill"),
        ".agents/skills/MARK_own_shared_skill/SKILL.md": document("MARK_own_shared_skill"),
        ".codex/agents/mine.toml": role("mine", "MARK_own_subagent"),
        ".codex/config.toml": f"mcp_servers.mine = {toml(server('codex', 'MARK_own_server'))}\n",
    },
    "opencode": {
        ".config/opencode/AGENTS.md": "MARK_own_instructions\n",
        ".config/opencode/skills/MARK_own_skill/SKILL.md": document("MARK_own_skill"),
        ".config/opencode/agents/mine.md": subagent("MARK_own_subagent"),
        ".config/opencode/opencode.json": json.dumps(
            {"mcp": {"mine": server("opencode", "MARK_own_server")}}
        ),
    },
}
PROMPT = {"claude": "/ship now", "codex": "Ship now", "opencode": "/ship now"}


def steps(kind, workdir):
    """The model reads a file in a subfolder, which is when that folder's instructions load."""
    file = f"{workdir}/sub/file.txt"
    reads = {"claude": call("Read", file_path=file), "opencode": call("read", filePath=file)}
    return reads.get(kind, shell("cat sub/file.txt")), say("Done.")


def seen(model):
    found = {name for request in model.requests for name in NAME.findall(request.text)}
    model.requests.clear()
    return found


def environment(kind, model, home):
    """For the user's own CLI, with its config in this home pointed at the model."""
    env = {"HOME": str(home), "PATH": os.environ["PATH"], "TMPDIR": tempfile.mkdtemp(dir=home.parent)}
    if kind == "claude":
        own = {"ANTHROPIC_BASE_URL": model.url, "ANTHROPIC_AUTH_TOKEN": API_KEY}
        return env | own | {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "DISABLE_AUTOUPDATER": "1"}
    if kind == "codex":
        provider = {
            "name": "m",
            "base_url": f"{model.url}/v1",
            "env_key": "MOCK_KEY",
            "wire_api": "responses",
        }
        settings = {
            "model": "scripted",
            "model_provider": "m",
            "model_providers": {"m": provider},
            "check_for_update_on_startup": False,
            "analytics": {"enabled": False},
            "features": {"plugins": False, "apps": False, "daemon_auto_start": False},
        }
        (home / ".codex").mkdir(exist_ok=True)
        with (home / ".codex/config.toml").open("a") as file:
            file.writelines(f"{key} = {toml(value)}\n" for key, value in settings.items())
        return env | {"MOCK_KEY": API_KEY}
    options = {"baseURL": f"{model.url}/v1", "apiKey": API_KEY}
    provider = {"npm": "@ai-sdk/openai-compatible", "options": options, "models": {"m": {}}}
    config = {"model": "m/m", "enabled_providers": ["m"], "provider": {"m": provider}}
    return env | OPENCODE_OFFLINE | {"OPENCODE_CONFIG_CONTENT": json.dumps(config)}


def run_bare(kind, model, repo, home):
    env = environment(kind, model, home)
    if kind == "codex":
        with (home / ".codex/config.toml").open("a") as file:
            file.write(f'projects."{repo}".trust_level = "trusted"\n')
    args = {
        "claude": ["--print", "--model=sonnet", PROMPT[kind]],
        "codex": ["exec", "--dangerously-bypass-hook-trust", PROMPT[kind]],
        "opencode": ["run", "--title=Bare", f"--dir={repo}", "--command=ship", "now"],
    }[kind]
    done = subprocess.run(
        [need(kind), *args], cwd=repo, env=env, input="", capture_output=True, text=True, timeout=PATIENCE
    )
    assert done.returncode == 0, done.stderr
