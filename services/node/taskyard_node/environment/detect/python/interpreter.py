"""Which Python a project wants."""

import re

from taskyard_node.environment.detect.tree import Tree
from taskyard_node.environment.detect.values import string
from taskyard_node.environment.source.paths import ancestry

# The minor versions of Python 3 that are worth looking for.
_OLDEST, _NEWEST = 8, 16


def make_venv(tree: Tree, folder: str) -> list[str]:
    low, high = _bounds(tree, folder)
    pin = pinned(tree, folder)
    # Every maintained system's python3 is at least 3.9.
    if not pin and low <= 9 and high == _NEWEST:
        return ["python3 -m venv .venv"]
    others = [name for name in (f"python3.{minor}" for minor in range(low, high + 1)) if name != pin]
    names = " ".join(filter(None, [pin, "python3", *others, "python3"]))
    fits = f"{low} <= sys.version_info[1]" + (f" <= {high}" if high < _NEWEST else "")
    return [
        f"for python in {names}; do\n"
        f"  if $python -c 'import sys; assert {fits}' 2>/dev/null; then break; fi; done",
        "$python -m venv .venv",
    ]


def pinned(tree: Tree, folder: str) -> str:
    nearest = next((above for above in ancestry(folder) if tree.has(above, ".python-version")), "")
    found = re.search(r"(?m)^(?:cpython[-@]|python)?(3\.\d{1,2})\b", tree.text(nearest, ".python-version"))
    return f"python{found[1]}" if found else ""


def _bounds(tree: Tree, folder: str) -> tuple[int, int]:
    pyproject = tree.toml(folder, "pyproject.toml")
    in_script = re.search(r"""python_requires\s*=\s*["']([^"']*)""", tree.text(folder, "setup.py"))
    wanted = (
        string(pyproject, "project", "requires-python")
        or string(pyproject, "tool", "poetry", "dependencies", "python")
        or string(tree.ini(folder, "setup.cfg"), "options", "python_requires")
        or (in_script[1] if in_script else "")
    )
    low, high = _OLDEST, _NEWEST
    clauses = re.findall(r"([<>=!~^]*)\s*(?<![\d.])3\.(\d{1,2})(\.[\d*]+)?", wanted)
    for operator, digits, patch in [] if "|" in wanted else clauses:
        minor = int(digits)
        if operator not in ("<", "<=", "!="):
            low = max(low, minor)
        if operator == "<" and patch in ("", ".0"):
            high = min(high, minor - 1)
        elif operator in ("<", "<=", "==", "~", "") or (operator == "~=" and patch):
            high = min(high, minor)
    return low, high
