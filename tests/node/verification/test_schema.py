import json
import socket
import subprocess
import sys

import pytest

from taskyard_node.verification.output_schema import worker
from taskyard_node.verification.output_schema.worker import judge

SCHEMA = json.dumps({"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]})


@pytest.mark.parametrize(
    "answer",
    [
        ' {"n": 2}\n',
        'Here it is:\r\n```json\r\n{"n": 2}\r\n```\r\nI left out {"n": 9}.',
        'See [1] and {this}. At first {"n": 1}, but in the end {"n": 2} [2].',
    ],
)
def test_json_is_found_among_prose_and_fences(answer):
    assert judge(SCHEMA, answer) == {"value": {"n": 2}}


@pytest.mark.parametrize(
    ("answer", "complaint"),
    [
        ("No.", "no valid JSON"),
        ('{"n": NaN}', "no valid JSON"),
        ('{"inner": {"n": 2}, "cut off', "no valid JSON"),
        ("[" * 100_000, "no valid JSON"),
        ('{"n": "2"}', "$.n: '2' is not of type 'integer'"),
    ],
    ids=lambda value: value[:20],
)
def test_a_wrong_answer_is_explained(answer, complaint):
    assert complaint in judge(SCHEMA, answer)["errors"][0]


@pytest.mark.parametrize("schema", ["{", '{"type": "thing"}', '{"$ref": "#"}'])
def test_a_broken_schema_is_told_from_a_wrong_answer(schema):
    assert "unusable" in judge(schema, "{}")


def test_a_remote_reference_is_not_fetched():
    with socket.create_server(("127.0.0.1", 0)) as server:
        schema = json.dumps({"$ref": f"http://127.0.0.1:{server.getsockname()[1]}/schema"})
        assert "nothing is fetched" in judge(schema, "{}")["unusable"]
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_a_validator_whose_node_has_gone_ends_without_a_word():
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-P", worker.__file__], **pipes) as process:
        process.stdout.close()
        process.stdin.write(b'{"schema": "{}"}\n')
        process.stdin.close()
        assert process.stderr.read() == b""
