"""Holds the stand-in, and what the bridge asks of it, to the descriptions that GitHub publishes on npm.

The stand-in gives only the fields that the bridge reads, so an answer may lack required ones. Each that it
gives must exist, with that type.
"""

import json
import re
import subprocess
from functools import cache
from pathlib import Path

from jsonschema import Draft4Validator

from tests.support.programs import TOOLS, missing, need

PACKAGES = TOOLS / "node_modules"


@cache
def _description():
    if not (file := PACKAGES / "@octokit/openapi/generated/api.github.com.json").exists():
        missing("@octokit/openapi is not installed")
    return json.loads(file.read_bytes())


def _resolved(part):
    while "$ref" in part:
        _, _, kind, name = part["$ref"].split("/")
        part = _description()["components"][kind][name]
    return part


def _strict(schema, value, is_request):
    """As JSON Schema, and as deep as the value goes, with no room for fields that are not described."""
    schema = _resolved(schema)
    if value is None and schema.get("nullable"):
        return {}
    own = {key: schema[key] for key in ("type", "enum", *["required"] * is_request) if key in schema}
    for key in {"oneOf", "anyOf"} & schema.keys():
        own["anyOf"] = [_strict(each, value, is_request) for each in schema[key]]
    if isinstance(value, dict) and (described := schema.get("properties")):
        known = {
            key: _strict(described[key], each, is_request) for key, each in value.items() if key in described
        }
        own |= {"properties": known, "additionalProperties": False}
    if isinstance(value, list) and value and "items" in schema:
        own["items"] = [_strict(schema["items"], each, is_request) for each in value]
    return own


def _faults_in(described, value, is_request):
    schema = _resolved(described)["content"]["application/json"]["schema"]
    errors = Draft4Validator(_strict(schema, value, is_request)).iter_errors(value)
    return [f"{error.json_path}: {error.message}" for error in errors]


@cache
def _operation(method, path):
    def fits(template):
        parts = zip(template.split("/"), path.split("/"), strict=False)
        same = all(wanted.startswith("{") or wanted == given for wanted, given in parts)
        return same and template.count("/") == path.count("/") and method in _description()["paths"][template]

    template = min(filter(fits, _description()["paths"]), key=lambda each: each.count("{"), default=None)
    return template and _description()["paths"][template][method]


def rest_faults(request, status, value):
    if not (operation := _operation(request.method.lower(), request.path.removeprefix("/api/v3"))):
        return ["There is no such operation"]
    parameters = {each["name"]: each["schema"] for each in map(_resolved, operation["parameters"])}
    faults = [
        f"The parameter {name}={given} is not described"
        for name, given in request.query.items()
        if name not in parameters or given not in _resolved(parameters[name]).get("enum", [given])
    ]
    if request.body:
        faults += _faults_in(operation["requestBody"], request.json, is_request=True)
    if status not in (304, 401, 403, 404):  # GitHub's guides describe these for all operations at once.
        if str(status) not in operation["responses"]:
            faults.append(f"The status {status} is not described")
        elif value is not None:
            faults += _faults_in(operation["responses"][str(status)], value, is_request=False)
    return faults


def graphql_faults(exchanges):
    """Each query must be valid, and running it on its answer must give that answer again."""
    if not (PACKAGES / "@octokit/graphql-schema").exists():
        missing("@octokit/graphql-schema is not installed")
    command = [need("node"), Path(__file__).with_name("github_graphql.cjs"), PACKAGES]
    done = subprocess.run(command, input=json.dumps(exchanges), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def faults(exchanges):
    """Of a stand-in's `exchanges`. Of those that differ only in their numbers, one is checked."""
    unlike = {
        re.sub(r"\d+", "", f"{request.method} {request.path} {request.query} {request.body} {value}"): (
            request,
            status,
            value,
        )
        for request, status, value in exchanges
    }
    queries, found = [], []
    for request, status, value in unlike.values():
        if request.route == "graphql":
            queries += [request.json | {"data": value["data"]}] if status == 200 else []
        elif request.path.startswith("/api/"):
            found += [
                f"{request.method} {request.path}: {each}" for each in rest_faults(request, status, value)
            ]
    return found + graphql_faults(queries)
