"""Retention must know every place where an artifact's id can be stored."""

import importlib
import pkgutil

import taskyard.v1
import taskyard_common.internal.v1
import taskyard_scheduler.core
from taskyard.v1.task_pb2 import Task
from taskyard_common.internal.v1.pipelines_pb2 import StoredPipeline
from taskyard_scheduler.core.model.state import Kind
from taskyard_scheduler.retention.artifact_fields import (
    ARTIFACT_ID_FIELDS,
    TEMPLATE_KINDS,
    artifact_ids,
    can_name_artifacts,
)

KINDS_THAT_NEED_NO_ARTIFACT = {
    "preview_pair": "holds only a sequence number",
}


def modules(package):
    found = pkgutil.walk_packages(package.__path__, f"{package.__name__}.")
    return [importlib.import_module(each.name) for each in found]


def fields(messages):
    for message in messages:
        yield from message.fields
        yield from fields(message.nested_types)


def test_every_artifact_id_field_of_the_protos_is_known():
    protos = [*modules(taskyard.v1), *modules(taskyard_common.internal.v1)]
    files = [each.DESCRIPTOR for each in protos if each.__name__.endswith("_pb2")]
    found = {
        field.full_name
        for file in files
        for field in fields(file.message_types_by_name.values())
        if field.type == field.TYPE_STRING and ("artifact" in field.name or "bundle" in field.name)
    }
    assert found == ARTIFACT_ID_FIELDS


def test_every_kind_of_document_that_can_name_an_artifact_is_known():
    values = [value for module in modules(taskyard_scheduler.core) for value in vars(module).values()]
    found = {
        each.name for each in values if isinstance(each, Kind) and can_name_artifacts(each.type.DESCRIPTOR)
    }
    assert found == {kind.name for kind in TEMPLATE_KINDS} | KINDS_THAT_NEED_NO_ARTIFACT.keys()


def test_ids_are_found_at_any_depth_and_only_in_their_fields():
    task = Task(
        spec={"prompt": "0" * 32, "labels": {"a": "b"}, "source": {"bundle_artifact_id": "source"}},
        result={"line": {"patch_artifact_id": "line"}},
    )
    assert set(artifact_ids(task)) == {"source", "line"}
    subtasks = [{"chain": {"output": {"checkpoint": {"bundle_artifact_id": id}}}} for id in "ab"]
    assert list(artifact_ids(StoredPipeline(subtasks=subtasks))) == ["a", "b"]
