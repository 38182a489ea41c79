"""The JSON and export formats that the command line shares with REST."""

import csv
import io
import json

import pytest

from taskyard import Event, Task, TaskSpec, TaskyardError
from taskyard._support.protojson import from_json, to_dict, to_json
from taskyard.v1.task_pb2 import Usage
from taskyard.v1.task_service_pb2 import SubmitTasksRequest
from taskyard_common import export


def test_json_has_proto_names_and_zero_values_and_reads_back():
    task = Task(id="a", spec=TaskSpec(prompt="é\x1b\x9b\u202e", max_attempts=2, payload={"n": [1, None]}))
    data = to_dict(task)
    assert (data["attempts"], data["status"], data["spec"]["max_attempts"]) == (
        0,
        "TASK_STATUS_UNSPECIFIED",
        2,
    )
    assert to_json(task).isprintable()
    assert from_json(to_json(task), Task()) == task


@pytest.mark.parametrize(
    ("spec", "field", "message"),
    [
        ('{"promt": "a"}', "promt", "did you mean 'prompt'"),
        ('{"max_attempts": 1, "maxAttempts": 2}', "maxAttempts", "given twice"),
        ('{"priority": 1e10}', "priority", "a whole number within"),
        ('{"needs": "gpu"}', "needs", "a list, each item a string"),
        ('{"labels": {"a": 1}}', "labels", "values are each a string"),
        ('{"timeout": 5}', "timeout", '"600s"'),
        ('{"backoff": "fast"}', "backoff", "one of BACKOFF_EXPONENTIAL, BACKOFF_LINEAR"),
        ('{"budget": {"tokens": "many"}}', "budget.tokens", "a whole number"),
        ('{"budget": 5}', "budget", "must be an object"),
        ('{"payload": {"n": [9007199254740993]}}', "payload.n[0]", "too large an integer"),
        ('{"payload": {"n": NaN}}', "payload.n", "not a finite number"),
        ('{"prompt": "\\ud83d"}', "prompt", "surrogate"),
        ('{"payload": {"n": ' + "[" * 20 + "]" * 20 + "}}", "payload.n[0]", "over 20 levels"),
    ],
)
def test_bad_json_names_the_field(spec, field, message):
    with pytest.raises(TaskyardError, match=message) as refusal:
        from_json(f'{{"specs": [{{}}, {spec}]}}', SubmitTasksRequest())
    assert refusal.value.metadata["field"].startswith(f"specs[1].{field}")


def test_csv_keeps_formulas_as_text_and_numbers_as_numbers():
    prompts = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", " =1", 'a;=1,"b"\nc']
    tasks = [Task(spec=TaskSpec(prompt=prompt, priority=-2, labels={"a": "b"})) for prompt in prompts]
    text = export.header(Task, "csv") + export.rows(tasks, "csv")
    rows = list(csv.DictReader(io.StringIO(text.removeprefix("\ufeff"))))
    assert [row["spec.prompt"] for row in rows] == [f"'{prompt}" for prompt in prompts[:-1]] + prompts[-1:]
    assert (rows[0]["spec.priority"], rows[0]["spec.labels"], rows[0]["failure.code"]) == (
        "-2",
        '{"a":"b"}',
        "",
    )


def test_own_usage_counts_each_dollar_once():
    spent = Usage(cost_usd=2)
    tasks = [
        Task(spec=TaskSpec(executor="taskyard/pipeline"), usage=spent),
        Task(spec=TaskSpec(executor="codex", best_of=2), candidates={"task_ids": ["a"]}, usage=spent),
        Task(spec=TaskSpec(executor="codex"), usage=spent),
    ]
    rows = csv.DictReader(io.StringIO(export.header(Task, "csv") + export.rows(tasks, "csv")))
    assert [float(row["own_usage.cost_usd"] or 0) for row in rows] == [0, 0, 2]


def test_json_lines_are_exact():
    text = export.header(Event, "jsonl") + export.rows([Event(message="=a\nb\u2028c")] * 2, "jsonl")
    assert [json.loads(line)["message"] for line in text.splitlines()] == ["=a\nb\u2028c"] * 2
