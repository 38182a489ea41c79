"""Reads a `setup` that somebody wrote, and gives it what it takes for granted."""

import re
import shlex
from collections.abc import Sequence

from taskyard_node.environment.detect import python
from taskyard_node.environment.detect.project import TOOLS_PATH, Project, in_work, unique
from taskyard_node.environment.detect.tree import Tree
from taskyard_node.environment.source.paths import inside, join

_ASSIGNMENT = re.compile(r"(CI|HUSKY|NODE_ENV|PYTHONUNBUFFERED|[A-Z_]+_SKIP_[A-Z_]+)=[\w.-]*")


def commands(setup: str) -> list[tuple[str, list[str]]] | None:
    """Each command with the folder that it runs in. None if only a shell could tell."""
    text = re.sub(r"(?m)^\s*#.*", "", setup).replace("\\\n", "")
    unquoted = re.sub(r"'[^']*'|\"[^\"$`\\]*\"", "", text)
    if re.search(r"[$`*?~<>|{}#\\]|(?<!&)&(?!&)", unquoted):
        return None
    lexer = shlex.shlex(f"{text}\n", posix=True, punctuation_chars="();&\n")
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t", True, ""
    try:
        tokens = list(lexer)
    except ValueError:
        return None
    found: list[tuple[str, list[str]]] = []
    folders = [""]
    words: list[str] = []
    for token in tokens:
        if token.strip("();&\n") or not token:
            if words not in ([], ["export"]) or not _ASSIGNMENT.fullmatch(token):
                words.append(token)
            continue
        if len(words) == 2 and words[0] == "cd":
            folders[-1] = join(folders[-1], words[1])
        elif words and words[0] not in ("set", "echo", "true") and words != ["export"]:
            found.append((folders[-1], words))
        words = []
        for mark in token:
            if mark == "(":
                folders.append(folders[-1])
            elif mark == ")":
                folders.pop()
            if not folders or not inside(folders[-1]):
                return None
    return found


def runs(setup: str, program: str) -> bool:
    """Whether a command in the text starts with this, as far as can be told without a shell."""
    start = r"(?:^|[;&|({\n]|\b(?:then|else|do)\s)\s*(?:\w+=\S*\s+)*"
    return re.search(rf"{start}(?:{program})(?![\w./-])", setup) is not None


def access_policy(setup: str, tree: Tree, projects: Sequence[Project]) -> Project:
    """Steps to run first, so that the managers are there and what they install is kept."""
    around = Project("", "sh")
    needed = {each.manager: each.bootstrap for each in reversed(projects) if runs(setup, each.manager)}
    around.steps = [line for line in unique(needed.values()) if line and line.split("||")[0] not in setup]
    if runs(setup, r"npm\s(?!.*--prefix)[^\n;&|]*(-g|--global)"):
        around.env["npm_config_prefix"] = "{home}/.local"
        around.path.append(TOOLS_PATH)

    pip = runs(setup, r"(uv\s+|python[\d.]*\s+-m\s+)?pip[\d.]*\s+(-\S+\s+)*(install|sync)")
    if pip and "--user" in setup:
        # The user is HOME, which is this environment's alone.
        around.env["PIP_BREAK_SYSTEM_PACKAGES"] = "1"
        around.path.append(TOOLS_PATH)
        around.tools.append("python3")
    elif re.search(r"\b(venv|virtualenv)\s", setup):
        pass
    elif pip:
        # It would go to the node's own Python, which is read-only or shared.
        around.steps.insert(0, " &&\n".join(python.make_venv(tree, "")))
        around.path.append(in_work("", ".venv/bin"))
        around.portable.append("/.venv")
        around.tools.append("python3")
    elif any("python3" in each.tools for each in projects) and runs(
        setup, r"make|just|(ba)?sh|\.?[\w.-]+/\S+"
    ):
        # So might a script's. This one is out of the way of a script that makes .venv itself.
        around.steps.insert(0, "python3 -m venv ~/.venv")
        around.path.append("{home}/.venv/bin")
    return around
