"""The protos' comments. Descriptors at run time have none, but the typing stubs beside them do."""

import ast
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import taskyard


def about(descriptor: Any, member: str = "") -> str:
    """The comment on a message, enum or service, or on one of its fields, values or methods."""
    if not descriptor.full_name.startswith("taskyard."):
        return ""
    is_service = hasattr(descriptor, "methods")
    stub = descriptor.file.name.removesuffix(".proto") + ("_pb2_grpc.pyi" if is_service else "_pb2.pyi")
    comments, name = _comments_in(stub), descriptor.name + ("Servicer" if is_service else "")
    # An enum's values also stand at the top of the module.
    return comments.get((name, member)) or comments.get(("", member), "")


@cache
def _comments_in(stub: str) -> dict[tuple[str, str], str]:
    module = ast.parse((Path(taskyard.__file__).parent.parent / stub).read_bytes())
    found = {("", name): text for name, text in _members(module.body).items()}
    for node in module.body:
        if isinstance(node, ast.ClassDef):
            found[node.name, ""] = ast.get_docstring(node) or ""
            found |= {(node.name, name): text for name, text in _members(node.body).items()}
    return {key: " ".join(text.split()) for key, text in found.items()}


def _members(body: list[ast.stmt]) -> dict[str, str]:
    found = {node.name: ast.get_docstring(node) or "" for node in body if isinstance(node, ast.FunctionDef)}
    for node, following in pairwise(body):
        match node, following:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                found[name] = text
    return found
