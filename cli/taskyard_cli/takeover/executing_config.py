"""Changes that would run by themselves once an agent, a shell or an editor opens a worktree."""

import posixpath
import re

from taskyard._git.command import Git

_CONFIG = re.compile(
    r"(^|/)(\.(claude|claude-plugin|codex|opencode|agents|husky|githooks)(/|$)"
    r"|(\.mcp\.json|(opencode|tui)\.jsonc?|bunfig\.toml|\.envrc|\.env(\.local)?|\.?mise(\.local)?\.toml"
    r"|\.pre-commit-config\.yaml|\.?lefthook(-local)?\.\w+|\.vscode/(tasks|settings)\.json)$)",
    re.IGNORECASE,
)
# Only ever read as text.
_PROSE = re.compile(r"(^|/)\.claude/(CLAUDE|rules/.*)\.md$")
_LINK = "120000"
_MOST_READ = 500


async def changed(git: Git, start: str, commit: str) -> list[str]:
    """The config that differs between two commits, with the files that config names or links to."""
    paths = await git.fields(
        "diff", "-z", "--name-only", "--no-renames", "--diff-filter=d", start, commit, "--"
    )
    texts, targets = [], []
    entries = (entry.partition("\t") for entry in await git.fields("ls-tree", "-rz", "--full-tree", commit))
    configs = [(facts.split(), path) for facts, _, path in entries if _CONFIG.search(path)]
    read = [
        each for each in configs if each[0][0] == _LINK or (each[0][1] == "blob" and each[1][-3:] != ".md")
    ]
    for (mode, _, blob), path in sorted(read, key=lambda each: each[1].count("/"))[:_MOST_READ]:
        text = await git.text("cat-file", "blob", blob)
        if mode == _LINK:
            targets.append(posixpath.normpath(posixpath.join(posixpath.dirname(path), text)))
        else:
            texts.append(text)
    words = {word for text in texts for word in re.findall(r"[\w.@+-]+(?:/[\w.@+-]+)*", text)}
    # A script is often named under a variable, as in $CLAUDE_PROJECT_DIR/scripts/lint.sh.
    named = {
        "/".join(parts[at:]) for parts in (word.split("/") for word in words) for at in range(len(parts))
    }
    return [
        path
        for path in paths
        if (_CONFIG.search(path) and not _PROSE.search(path))
        or path in named
        or any(f"{path}/".startswith(f"{target}/") for target in targets)
    ]


async def patch(git: Git, start: str, commit: str, paths: list[str]) -> str:
    options = ("--no-color", "--no-ext-diff", "--no-textconv", "--no-renames", "--text")
    shown = await git.with_env(GIT_LITERAL_PATHSPECS="1").run("diff", *options, start, commit, "--", *paths)
    return shown.decode(errors="replace").rstrip("\n")
