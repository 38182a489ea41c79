"""Stored messages whose layout depends on another's."""

from taskyard.v1 import project_service_pb2
from taskyard.v1.task_pb2 import TaskSpec, TaskStatus
from taskyard_common.internal.v1.stored_pb2 import Present, ProjectTotals, SchedulingFields
from taskyard_scheduler.core.model.project import Project


def type_of(field):
    """Each map has an entry type of its own."""
    type = field.message_type
    is_map = type and type.GetOptions().map_entry
    return [(each.type, each.message_type) for each in type.fields] if is_map else type


def test_a_spec_parses_as_its_scheduling_fields():
    for field in SchedulingFields.DESCRIPTOR.fields:
        original = TaskSpec.DESCRIPTOR.fields_by_number[field.number]
        for part in ("name", "type", "is_repeated", "enum_type"):
            assert getattr(field, part) == getattr(original, part), field.name
        assert type_of(field) in (type_of(original), Present.DESCRIPTOR), field.name


def test_totals_from_before_a_status_existed_count_it_as_zero():
    project = Project(project_service_pb2.Project(name="old"), ProjectTotals(counts=[0, 7, 2]))
    counts = [project.counts[status] for status in TaskStatus.values()]
    assert counts[:3] == [0, 7, 2] and not any(counts[3:])
