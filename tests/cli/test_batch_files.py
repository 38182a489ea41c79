"""Batch files as people save them give the same specs as clean ones, or a message with the line."""

import json

import pytest
from google.protobuf.json_format import ParseDict
from hypothesis import given, settings
from hypothesis import strategies as st

from taskyard import TaskSpec, TaskyardError
from taskyard_cli.batch.load import load_batch

EXPECTED = [
    TaskSpec(
        name="api", executor="codex", prompt="Add the café, now", timeout={"seconds": 600}, approval=True
    ),
    TaskSpec(name="docs", executor="codex", prompt="One\nTwo", after=["api"], budget={"cost_usd": 2.5}),
]
YAML = """\
x-base: &base {executor: codex}
tasks:
  - <<: *base
    name: api
    prompt: Add the café, now  # The first step.
    timeout: 10m
    approval: yes
  - <<: *base
    name: docs
    prompt: |-
      One
      Two
    after: api
    budget: $2.50
"""
RECORDS = [
    {"name": "api", "executor": "codex", "prompt": "Add the café, now", "timeout": "10m", "approval": True},
    {"name": "docs", "executor": "codex", "prompt": "One\nTwo", "after": ["api"], "budget": {"costUsd": 2.5}},
]
CSV = """\
name,executor,prompt,timeout,approval,after,budget.cost_usd
api,codex,"Add the café, now",10m,true,,
docs,codex,"One
Two",,,api,2.5
"""
SPREADSHEET = """\
sep=;
Sprint 12;;;;;;;;
;;;;;;;;
;Name;Executor; Prompt ;Timeout;Approval;After;Budget.Cost USD;x-remarks
;api;codex ;Add the café, now;0:10:00;TRUE;;;ask first
;;;;;;;;
;docs;codex;"One
Two";;FALSE;api;2,50;
"""
FILES = {
    "a.yaml": YAML,
    "documents.yml": "".join(f"---\n{json.dumps(record)}\n" for record in RECORDS) + "---\n",
    "a.json": json.dumps(RECORDS, indent="\t"),
    "wrapped.json": json.dumps({"tasks": RECORDS}),
    "a.jsonl": "\n\n".join(map(json.dumps, RECORDS)),
    "a.csv": CSV,
    "sheet.csv": SPREADSHEET,
    "a.tsv": SPREADSHEET.removeprefix("sep=;\n").replace(";", "\t"),
}


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(name, text, **flags):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_batch(name, TaskSpec(**flags))

    return load


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_specs(load, name):
    assert load(name, FILES[name]).specs == EXPECTED
    assert load(name, "\ufeff" + FILES[name].replace("\n", "\r\n")).specs == EXPECTED
    assert load("unnamed", FILES[name]).specs == EXPECTED


def test_yaml_values_keep_the_type_of_their_field(load):
    text = """
        ref: 1.10
        prompt: no
        needs: [on, 010]
        labels: {country: no, version: 3.10}
        start_at: 2030-01-31 09:00:00+01:00
        backoff: linear
        payload: {count: 3, ratio: 0.5, deep: true, none: null, day: 2030-01-31, time: 12:30, code: "007"}
        output_schema: {type: object, minProperties: 1}
    """
    payload = {"count": 3, "ratio": 0.5, "deep": True, "none": None, "day": "2030-01-31", "time": "12:30"}
    expected = {
        "ref": "1.10",
        "prompt": "no",
        "needs": ["on", "010"],
        "labels": {"country": "no", "version": "3.10"},
        "start_at": "2030-01-31T08:00:00Z",
        "backoff": "BACKOFF_LINEAR",
        "payload": {**payload, "code": "007"},
        "output_schema": '{"type":"object","minProperties":1}',
    }
    assert load("a.yaml", text).specs == [ParseDict(expected, TaskSpec())]


def test_a_task_overrides_the_defaults_and_they_override_the_flags(load):
    text = """
        defaults: {executor: claude, needs: [gpu], labels: {b: file}}
        tasks:
          - {prompt: one}
          - {prompt: two, priority: 0, needs: [], labels: {a: own}}
    """
    one, two = load("a.yaml", text, executor="codex", priority=5, labels={"a": "flag"}).specs
    common = {"executor": "claude"}
    assert one == TaskSpec(
        **common, prompt="one", priority=5, needs=["gpu"], labels={"a": "flag", "b": "file"}
    )
    assert two == TaskSpec(**common, prompt="two", labels={"a": "own", "b": "file"})


BOMB = "x-0: &l0 [a, a, a, a, a, a, a, a, a]\n" + "".join(
    f"x-{n}: &l{n} [{', '.join([f'*l{n - 1}'] * 9)}]\n" for n in range(1, 12)
)
REFUSALS = [
    (
        "a.yaml",
        "- prompt: a\n- prompt: b\n  priorty: 1\n",
        "line 3: Unknown field 'priorty': did you mean 'priority'",
    ),
    (
        "a.json",
        '[{"prompt": "a"},\n{"prompt": "b",\n"executer": "x"}]',
        "line 3: Unknown field 'executer': did you",
    ),
    (
        "a.jsonl",
        '{"prompt": "a"}\n\n{"promt": "b"}\n',
        "line 3: Unknown field 'promt': did you mean 'prompt'",
    ),
    ("a.csv", "Plan\n\nexecutor,promt\na,b\n", "line 3: Unknown field 'promt': did you mean 'prompt'"),
    ("a.yaml", "prompt: a\nbudget:\n  token: 5\n", "line 3: Unknown field 'token': did you mean 'tokens'"),
    ("a.yaml", "task:\n  - prompt: a\n", "line 1: Unknown section 'task': did you mean 'tasks'"),
    ("a.yaml", "prompt: a\nexecutor: x\nprompt: b\n", "line 3: The key 'prompt' is also on line 1"),
    (
        "a.json",
        '[{"prompt": "a"},\n{"prompt": "a",\n"prompt": "b"}]',
        "line 3: The key 'prompt' appears twice",
    ),
    ("a.csv", "prompt,Prompt\na,b\n", "line 1: The column 'Prompt' repeats"),
    ("a.yaml", "prompt: é\nname: Fix issue #12\n", "line 2: The # after 'Fix issue' starts a comment"),
    ("a.yaml", "prompt: Fix this: now\n", "line 1: Not valid YAML"),
    ("a.yaml", "tasks:\n\t- prompt: a\n", "line 2: .*spaces, not tabs"),
    ("a.yaml", "prompt: !!python/name:os.getcwd a\n", "line 1: YAML tags are not read"),
    ("a.yaml", "payload:\n  version: 1.10\n", 'line 2: .*write "1.10" or 1.1'),
    ("a.yaml", "payload:\n  country: no\n", 'line 2: .*write "no" or false'),
    ("a.yaml", "payload:\n  id: 9007199254740993\n", "line 2: payload.id is too large an integer"),
    ("a.json", '{"payload":\n{"id": 9007199254740993}}', "line 2: payload.id is too large an integer"),
    ("a.yaml", "prompt: a\nMax Attempts: -1\n", "line 2: max_attempts cannot be '-1'"),
    ("a.yaml", "prompt: a\ntimeout: soon\n", "line 2: timeout: 'soon' is not a duration"),
    ("a.csv", "prompt,start_at\na,01/02/2030\n", "line 2: start_at: '01/02/2030' is not a time"),
    ("a.csv", "prompt;priority\na;1.500\n", "line 2: priority: '1.500' could be thousands"),
    ("a.csv", "executor,prompt\nx,Fix a, then b\n", "line 2: 'then b' is in a column with no heading"),
    ("a.csv", 'executor,prompt\nx,"Fix a\nx,Fix b\n', "line 2: The quotes in this row do not pair up"),
    ("a.csv", "prompt,priority\na,1\nTotal,1\n", "line 3: This row is a total"),
    ("a.csv", "prompt,priority\na,1\nExported on Monday\n", "line 3: This row has fewer cells"),
    ("a.json", '[\n{"prompt": "a"},\n]', "line 3: Not valid JSON.*comma before a closing bracket"),
    ("a.json", '["Fix it"]', "line 1: 'Fix it' is not a task"),
    ("a.csv", "prompt\ncafé\n".encode("cp1252"), r"not UTF-8 text \(line 2\)"),
    ("a.csv", "executor,prompt\n", "holds no tasks"),
    ("a.yaml", "\n", "is empty"),
    ("a.yaml", BOMB, "line 7: With its aliases written out"),
    ("a.yaml", "payload: &self {a: *self}", "The alias 'self' is unknown"),
    ("a.yaml", "payload: " + "[" * 100_000, "(levels deep|nesting depth)"),
    ("a.yaml", "payload: " + "[" * 40 + "]" * 40, "over 20 levels deep"),
    ("a.json", "[" * 100_000, "nested too deeply"),
    ("a.csv", "prompt\n" + "a\n" * 20_001, "holds 20,001 tasks"),
]


@pytest.mark.parametrize(("name", "text", "message"), REFUSALS, ids=[case[2] for case in REFUSALS])
def test_a_bad_file_gets_its_cause_and_line(load, name, text, message):
    with pytest.raises(TaskyardError, match=f"^{name}.*{message}") as refusal:
        load(name, text)
    assert "\n" not in refusal.value.message


def test_a_damaged_file_is_read_or_refused_and_never_crashes(load):
    @settings(max_examples=300, derandomize=True, deadline=None, database=None)
    @given(
        st.sampled_from(list(FILES)),
        st.integers(0, 300),
        st.integers(0, 9),
        st.text('"\\[]{}:,;-*&!\n\t\0 é1.'),
    )
    def check(name, start, length, junk):
        try:
            batch = load(name, FILES[name][:start] + junk + FILES[name][start + length :])
            assert batch.place_of(len(batch.specs) - 1).startswith(f"{name}, line ")
        except TaskyardError as error:
            assert error.message.startswith(name)

    check()
