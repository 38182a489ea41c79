"""How a route maps onto an RPC: its URL, its body and its response. OpenAPI is generated from this."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from google.protobuf.message import Message

from taskyard._support.limits import MIB
from taskyard_gateway.http.plumbing.query import Parameters, parameters_of
from taskyard_gateway.http.plumbing.replies import BINARY, JSON

WHOLE = "*"
EXACT = "exact"

_SYNONYMS = {"project_id": ("project",), "task_id": ("id",), "id": ("task_id", "ids")}


@dataclass(frozen=True)
class RouteSpec:
    line: str  # "POST /api/tasks/{id}/cancel". A name in braces is a field of the request.
    # Its rule says who may call. None is open to all.
    request: type[Message] | None
    # The field of the response that is the answer, if not the whole.
    answer: str = ""
    # The field of the request that the body fills. Only POST, PUT and PATCH have a body.
    body: str = WHOLE
    status: int = 200
    # Fields of the request that the route decides, by dotted name.
    fixed: Mapping[str, Any] = field(default_factory=dict)
    # What is spared redaction: all of an answer to a node, or the field that shows a new secret once.
    exact: bool = False
    keep: str = ""
    # JSON takes up to six bytes for one of a spec's 2 MiB, and commonly three.
    max_bytes: int = 8 * MIB

    # The messages of its body and answer, where they are not the RPC's. `bytes` is a raw body.
    takes: type[Message] | type[bytes] | None = None
    gives: type[Message] | None = None
    media: tuple[str, ...] = (JSON,)
    # Query parameters that are no field of the request, with their descriptions.
    options: Mapping[str, str] = field(default_factory=dict)
    # The fields of the request that the query may set, if not all.
    queried: tuple[str, ...] | None = None
    about: str = ""

    @cached_property
    def method(self) -> str:
        return self.line.split()[0]

    @cached_property
    def path(self) -> str:
        return self.line.split()[1]

    @cached_property
    def has_body(self) -> bool:
        return self.method in ("POST", "PUT", "PATCH")

    @cached_property
    def for_nodes(self) -> bool:
        return self.path.startswith("/node/")

    @cached_property
    def all_options(self) -> Mapping[str, str]:
        if self.request is None or self.for_nodes or BINARY in self.media:
            return self.options
        return {**self.options, EXACT: "With true, tasks and plans are not redacted."}

    @cached_property
    def rpc(self) -> Any:
        assert self.request is not None
        descriptor: Any = self.request.DESCRIPTOR
        methods = (each for service in descriptor.file.services_by_name.values() for each in service.methods)
        return next(each for each in methods if each.input_type is descriptor)

    def field_of(self, path_parameter: str) -> str:
        """Paths call a task or a project by one name, where requests have several."""
        return next(
            name for name in (path_parameter, *_SYNONYMS.get(path_parameter, ())) if name in self._fields
        )

    @cached_property
    def path_parameters(self) -> list[str]:
        return re.findall(r"\{(\w+)", self.path)

    @cached_property
    def parameters(self) -> Parameters:
        """The fields that the query may set. Beside a body, that is only the project."""
        decided = {*map(self.field_of, self.path_parameters), *(name.split(".")[-1] for name in self.fixed)}
        wanted = ("project",) if self.queried is None and self.has_body else self.queried
        return {
            name: way
            for name, way in self._fields.items()
            if name not in decided and (wanted is None or name in wanted)
        }

    @cached_property
    def _fields(self) -> Parameters:
        return parameters_of(self.request.DESCRIPTOR) if self.request else {}
