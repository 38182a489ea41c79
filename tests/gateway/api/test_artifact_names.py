import pytest

from taskyard.errors import TaskyardError
from taskyard.v1.artifact_service_pb2 import UploadArtifactRequest
from taskyard.v1.project_service_pb2 import Project
from taskyard_gateway.access.grants import WRITE, Grant
from taskyard_gateway.rules.rule import Admission
from taskyard_gateway.rules.table import RULES


def test_a_name_must_fit_an_index_in_bytes_as_well_as_in_characters():
    writer = Admission(Grant(None, 0, frozenset([WRITE]), {}, {}, None), Project())
    check = RULES[UploadArtifactRequest].check
    check(UploadArtifactRequest(name="x" * 1024), writer)
    with pytest.raises(TaskyardError, match="3,072 bytes"):
        check(UploadArtifactRequest(name="漢" * 1024), writer)
