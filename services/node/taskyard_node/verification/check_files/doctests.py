"""Puts back the docstrings of a Python module that hold examples."""

import ast
from collections.abc import Iterator

from taskyard_node.verification.check_files.change import encode

_Scope = ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef


def restore(old: str | None, new: str | None) -> str | None:
    if old is None or ">>>" not in old:
        return new
    if new is None:
        return old
    before = {
        name: text for name, node in _scopes(ast.parse(encode(old))) if ">>>" in (text := _docstring(node))
    }
    module = ast.parse(encode(new))
    after = dict(_scopes(module))
    if not before.keys() <= after.keys():
        return old  # An example has lost its function.
    stale = [name for name, text in before.items() if _docstring(after[name]) != text]
    for name in stale:
        body = after[name].body
        body[: bool(_docstring(after[name]))] = [ast.Expr(ast.Constant(before[name]))]
    return ast.unparse(module) + "\n" if stale else new


def _docstring(node: _Scope) -> str:
    return ast.get_docstring(node, clean=False) or ""


def _scopes(node: _Scope, name: str = "") -> Iterator[tuple[str, _Scope]]:
    yield name, node
    for child in node.body:
        if isinstance(child, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
            yield from _scopes(child, f"{name}.{child.name}")
