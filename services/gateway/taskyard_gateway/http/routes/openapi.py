"""The OpenAPI document, made from the table of routes and the protos."""

import re
from collections.abc import Iterable
from importlib.metadata import version
from typing import Any

from taskyard._json_writer import is_map
from taskyard._support.enums import enum_word
from taskyard.v1.access_service_pb2 import Permission
from taskyard.v1.http_pb2 import ErrorBody
from taskyard_gateway.http.plumbing.query import parameters_of, short_names
from taskyard_gateway.http.plumbing.replies import BINARY, JSON
from taskyard_gateway.http.plumbing.route_spec import WHOLE, RouteSpec
from taskyard_gateway.http.routes.proto_comments import about
from taskyard_gateway.rules.table import RULES

Schema = dict[str, Any]

_WELL_KNOWN: dict[str, Schema] = {
    "google.protobuf.Timestamp": {"type": "string", "format": "date-time"},
    "google.protobuf.Duration": {
        "type": "string",
        "pattern": r"^-?[0-9]+(\.[0-9]{1,9})?s$",
        "examples": ["600s"],
    },
    "google.protobuf.Struct": {"type": "object"},
    "google.protobuf.Value": {},
}
_SCALARS: dict[str, Schema] = {
    "STRING": {"type": "string"},
    "BYTES": {"type": "string", "contentEncoding": "base64"},
    "BOOL": {"type": "boolean"},
    "DOUBLE": {"type": "number", "format": "double"},
    "INT32": {"type": "integer", "format": "int32"},
    "UINT32": {"type": "integer", "minimum": 0, "maximum": 2**32 - 1},
    "INT64": {"type": ["string", "integer"], "pattern": "^-?[0-9]+$"},
    "UINT64": {"type": ["string", "integer"], "pattern": "^[0-9]+$", "minimum": 0},
}
_SECURITY = {
    "bearer": {"type": "http", "scheme": "bearer", "description": "A token from `taskyard token create`."},
    "node": {"type": "apiKey", "in": "header", "name": "x-node-token", "description": "A node token."},
}


def document(routes: Iterable[RouteSpec]) -> Schema:
    schemas, paths = _Schemas(), dict[str, Schema]()
    for route in routes:
        paths.setdefault(route.path.replace(":path}", "}"), {})[route.method.lower()] = _operation(
            route, schemas
        )
    error = {
        "description": "A refusal.",
        "content": {JSON: {"schema": schemas.message(ErrorBody.DESCRIPTOR)}},
    }
    description = (
        "Bodies are protobuf JSON with the protos' field names. Answers hold 64-bit integers as strings."
    )
    return {
        "openapi": "3.1.0",
        "info": {"title": "Taskyard", "version": version("taskyard"), "description": description},
        "paths": paths,
        "components": {"schemas": schemas.named, "responses": {"Error": error}, "securitySchemes": _SECURITY},
    }


def _operation(route: RouteSpec, schemas: "_Schemas") -> Schema:
    rpc: Any = route.rpc if route.request else None
    description = route.about or about(rpc.containing_service, rpc.name)
    operation: Schema = {
        "operationId": "_".join(re.findall(r"[a-z]+", re.sub(r"/api|:path", "", route.line.lower()))),
        "tags": [rpc.containing_service.name.removesuffix("Service") if rpc else "Gateway"],
        "summary": description.partition(". ")[0].removesuffix("."),
        "description": " ".join([description, _who(route)]).strip(),
        "security": [{"node" if route.for_nodes else "bearer": []}] if rpc else [],
        "parameters": _parameters(route, schemas),
    }
    if route.takes is bytes:
        operation["requestBody"] = {"content": {BINARY: {}}}
    elif route.has_body:
        taken = getattr(route.takes, "DESCRIPTOR", None) or _part(rpc.input_type, route.body)
        operation["requestBody"] = {"content": {JSON: {"schema": schemas.message(taken)}}}
    given = route.gives.DESCRIPTOR if route.gives else rpc and _part(rpc.output_type, route.answer)
    content = {
        media: {"schema": schemas.message(given) if given else {"type": "object"}} if media == JSON else {}
        for media in route.media
    }
    operation["responses"] = {
        str(route.status): {
            "description": (JSON in content and given and about(given)) or "Done.",
            "content": content,
        },
        "default": {"$ref": "#/components/responses/Error"},
    }
    return operation


def _part(descriptor: Any, name: str) -> Any:
    return descriptor if name in ("", WHOLE) else descriptor.fields_by_name[name].message_type


def _who(route: RouteSpec) -> str:
    if route.request is None:
        return ""
    rule = RULES[route.request]
    names = " or ".join(enum_word(Permission.DESCRIPTOR, each) for each in rule.any_of)
    return "For system admins only." if rule.fleet_wide else f"Needs the permission {names}."


def _parameters(route: RouteSpec, schemas: "_Schemas") -> list[Schema]:
    def described(name: str, place: str, field: Any) -> Schema:
        text, schema = about(field.containing_type, field.name), schemas.field(field)
        if place == "path":
            schema = {"type": "string" if field.type == field.TYPE_STRING else "integer"}
        elif is_map(field):
            text, schema = (
                f"{text} Each is KEY=VALUE.",
                {"type": "array", "items": {"type": "string", "pattern": "="}},
            )
        elif field.enum_type:
            one = {"type": "string", "enum": list(short_names(field.enum_type))}
            schema = {"type": "array", "items": one} if field.is_repeated else one
        elif field.type == field.TYPE_UINT64:
            schema = {"type": "integer", "minimum": 0}
        return {"name": name, "in": place, "required": place == "path", "description": text, "schema": schema}

    fields = parameters_of(route.request.DESCRIPTOR) if route.request else {}
    return [
        *(described(name, "path", fields[route.field_of(name)][-1]) for name in route.path_parameters),
        *(described(name, "query", way[-1]) for name, way in route.parameters.items()),
        *(
            {"name": name, "in": "query", "description": text, "schema": {"type": "string"}}
            for name, text in route.all_options.items()
        ),
    ]


class _Schemas:
    def __init__(self) -> None:
        self.named: dict[str, Schema] = {}

    def message(self, descriptor: Any) -> Schema:
        if descriptor.full_name in _WELL_KNOWN:
            return _WELL_KNOWN[descriptor.full_name]
        if descriptor.name not in self.named:
            schema = self.named[descriptor.name] = {"type": "object", "description": about(descriptor)}
            schema["properties"] = {
                field.name: self.field(field) | {"description": about(descriptor, field.name)}
                for field in descriptor.fields
            }
        return {"$ref": f"#/components/schemas/{descriptor.name}"}

    def field(self, field: Any) -> Schema:
        if is_map(field):
            return {
                "type": "object",
                "additionalProperties": self.field(field.message_type.fields_by_name["value"]),
            }
        if field.message_type:
            one = self.message(field.message_type)
        elif field.enum_type:
            one = self._enum(field.enum_type)
        else:
            one = next(
                schema for name, schema in _SCALARS.items() if field.type == getattr(field, f"TYPE_{name}")
            )
        return {"type": "array", "items": one} if field.is_repeated else one

    def _enum(self, enum: Any) -> Schema:
        names = [value.name for value in enum.values]
        lines = [about(enum), "", *(f"- `{name}`: {about(enum, name)}" for name in names)]
        self.named[enum.name] = {"type": "string", "enum": names, "description": "\n".join(lines)}
        return {"$ref": f"#/components/schemas/{enum.name}"}
