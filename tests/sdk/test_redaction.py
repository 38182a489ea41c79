import base64
import json

import pytest
from google.protobuf.struct_pb2 import Struct
from hypothesis import given, settings
from hypothesis import strategies as st

from taskyard._support.protojson import to_dict
from taskyard.errors import quoted
from taskyard.redaction import Redactor
from taskyard.v1.node_service_pb2 import AttemptResult
from taskyard.v1.task_pb2 import TaskSpec

KNOWN = 'kn0wn/"value"+here'
REDACTOR = Redactor([KNOWN, "true", ""])
BODY = "a1B2c3D4" * 5
KEY = "-----BEGIN OPENSSH PRIVATE KEY-----{0}" + f"{BODY}{BODY}{{0}}" * 3 + "dGFpbA=={0}"
KEY_END = "-----END OPENSSH PRIVATE KEY-----"

# Each secret stands between « and ».
SECRETS = [
    f"x«{KNOWN}»y",
    f'"«{json.dumps(KNOWN)[1:-1]}»"',
    "?q=«kn0wn%2F%22value%22%2Bhere»",
    f"«{base64.b64encode(KNOWN.encode()).decode()}»",
    *(
        f"use «{prefix}{BODY}» now"
        for prefix in ("opr_", "ghp_", "github_pat_", "sk-ant-api03-", "xoxb-", "AIza")
    ),
    f"\x1b[31m«glpat-{BODY}»\x1b[0m",
    f'"line\\n«sk-{BODY}»"',
    "id «AKIA" + "IOSFODNN7EXAMPLE».",
    f"«eyJ{BODY}.eyJ{BODY}.{BODY}»",
    f"('authorization', 'Bearer «{BODY}»')",
    "postgresql://yard:«p@ss:w0rd»@db:5432/yard",
    f"https://«{BODY}»@git.example.com/a.git",
    '{"api_key": "«abc»", "password":"«two \\" words»", "input_tokens": 12}',
    '{"accessToken": "«abc»", "pin_secret": «123456»}',
    '{"text": "{\\"token\\": \\"«abc»\\"}"}',
    "{'client_secret': '«abc»'}",
    "export OPENAI_API_KEY=«abc» DB_PASSWORD='«a b»' STRIPE_KEY=«plain»",
    "DB_PASSWORD=«aB(3x[9»",
    "password=«correcthorse»",
    "password: «hunter2»",
    "--password «Xk9=pQ2vL8zRw» --password «Xk9pQ2vL8zR.wq» --token «X7K9_PQ2VL8ZR4» now",
    "psql --user app --password «hunter2» --api-key '«k3y-Ab12!x»' --port 5432",
    "--token=«abc» --verbose",
    "GET /a?access_token=«abc»&page=2",
    "Authorization: Basic «dXNlcjpwYXNz»",
    "curl -H 'X-Api-Key: «abcdef»' -v",
    "Cookie: «session=abc; theme=dark»",
    'İİİ password = "«hunter2»"',
    f'"secret": "«{"long " * 100}»"',
    KEY.format("\n").replace("KEY-----", "KEY-----«") + KEY_END + "»",
    KEY.format("\\n").replace("KEY-----", "KEY-----«") + KEY_END + "»",
    KEY.format("\n+ ").replace("KEY-----", "KEY-----«") + KEY_END + "»",
]
ORDINARY = [
    "token = next(tokens)",
    "Give --password too, or --token TOKEN --secret $S3_NAME --key id_ed25519.pem --token --port8080x",
    "--max-tokens 100k2000 --page-token a1b2c3d4e5 --private-key ./keys/deploy2",
    "--secret id=aws,src=creds2 --secret my-app-v2 --private-key deploy2.pem --api-key OPENAI_KEY2",
    "def login(user: str, password: str, token: Token | None = None):",
    "client = Client(api_key=api_key, token=self.token, secret=load())",
    'password = input("Password: ") or os.environ["PASSWORD"]',
    "rows.sort(key=lambda row: row.key)",
    'if token == "end": key = "name"',
    "const token = await getToken();",
    "private_key: PKCS7PrivateKeyTypes,",
    'API_KEY=$API_KEY TOKEN="${TOKEN}" SECRET=$(cat file)',
    "token: ${{ secrets.GITHUB_TOKEN }}",
    '{"input_tokens": 120000, "next_page_token": "a1b2c3d4e5f6", "idempotency_key": "order-1234567890"}',
    '{"key": "colour", "token": null, "secret": true}',
    "task-1234567890-1234567890-1234567890 sk-learn-compatible-estimators",
    "ssh://git@example.com:22/a.git http://localhost:8080/a@b",
    "commit 0123456789abcdef0123456789abcdef01234567",
]


def plain(marked):
    return marked.replace("«", "").replace("»", "")


def hidden(marked):
    pieces = marked.replace("»", "«").split("«")
    return "[REDACTED]".join(pieces[::2])


def streamed(chunks):
    stream = REDACTOR.stream()
    return "".join(map(stream.feed, chunks)) + stream.flush()


@pytest.mark.parametrize("marked", SECRETS + ORDINARY, ids=range(len(SECRETS + ORDINARY)))
def test_only_the_secret_goes_however_the_text_is_cut(marked):
    text, expected = plain(marked), hidden(marked)
    assert REDACTOR.text(text) == expected
    assert REDACTOR.text(expected) == expected
    assert streamed(text) == expected
    for cut in range(len(text)):
        assert streamed([text[:cut], text[cut:]]) == expected


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.sampled_from(SECRETS + ORDINARY), max_size=8), st.sampled_from("\n \t"), st.integers(1, 90)
)
def test_a_stream_gives_what_the_whole_text_gives(lines, separator, size):
    text = plain(separator.join(lines))
    assert streamed(text[at : at + size] for at in range(0, len(text), size)) == REDACTOR.text(text)


def test_a_stream_holds_back_only_what_may_become_a_secret():
    stream = REDACTOR.stream()
    for chunk in ("Collecting ", ".", ".", " 45%\r", "-" * 20, "\nPassword: \n", "see http://a.b/c"):
        assert stream.feed(chunk) == chunk
    assert stream.feed(" kn0") == " "
    assert stream.feed("t ") == "kn0t "


def test_a_key_that_is_cut_short_is_hidden_and_a_mention_hides_nothing():
    assert BODY not in streamed(KEY.format("\n"))
    text = "Keys start with -----BEGIN RSA PRIVATE KEY-----, you know.\n" + "More text.\n" * 40
    assert REDACTOR.stream().feed(text) == text


def test_a_known_value_is_found_in_a_form():
    assert Redactor(["open sesame"]).text("say=open+sesame&n=1") == "say=[REDACTED]&n=1"


def test_messages_are_redacted_in_place_and_stay_usable():
    report = AttemptResult(task_id="token=abc123456", attempt_token=f"opr_{BODY}", usage={"input_tokens": 5})
    report.result.output = f"the value is {KNOWN}"
    report.result.evidence.notes.extend(["fine", KNOWN])
    report.result.receipt.checks.add(output_tail="API_KEY=abc")
    data = {
        "apiKey": "a",
        "rows": [{"password": 1234, "input_tokens": 7}],
        "secret": {"inner": ["b"]},
        KNOWN: 1,
    }
    report.result.data.struct_value.update(data | {"page_token": "next", "has_token": True})
    REDACTOR.message(report)

    assert (report.task_id, report.attempt_token) == ("token=abc123456", f"opr_{BODY}")
    assert report.usage.input_tokens == 5
    assert report.result.output == "the value is [REDACTED]"
    assert report.result.evidence.notes == ["fine", "[REDACTED]"]
    assert report.result.receipt.checks[0].output_tail == "API_KEY=[REDACTED]"
    assert report.result.data.struct_value == {
        "apiKey": "[REDACTED]",
        "rows": [{"password": "[REDACTED]", "input_tokens": 7}],
        "secret": {"inner": ["[REDACTED]"]},
        "[REDACTED]": 1,
        "page_token": "next",
        "has_token": True,
    }

    spec = TaskSpec(idempotency_key="key=a1b2c3d4e5f6a7b8c9", concurrency_key="main", labels={"a": KNOWN})
    REDACTOR.message(spec)
    assert (spec.idempotency_key, spec.concurrency_key) == ("key=a1b2c3d4e5f6a7b8c9", "main")
    assert spec.labels == {"a": "[REDACTED]"}


def test_without_guessing_only_known_values_are_hidden():
    exact, text = Redactor(["hunter2-staging"], guess=False), "postgres://test:testpass@db token=a1b2c3d4e5 "
    assert exact.text(f"{text}hunter2-staging") == f"{text}[REDACTED]"
    stream = exact.stream()
    assert "".join(map(stream.feed, f"{text}hunter2-staging")) + stream.flush() == f"{text}[REDACTED]"


@pytest.mark.parametrize("secret", ["Zx9\\'q-long-known-value-0123456789", "ghp_" + "a1B2" * 9])
def test_a_message_that_shortens_a_text_keeps_no_piece_of_a_secret(secret):
    redactor = Redactor([secret] if secret[0] == "Z" else [])
    for padding in range(30, 80):
        shown = redactor.text(f"The file {quoted('/' * padding + secret + '.txt' * 20)} was left out")
        assert secret[:4] not in shown and secret[6:12] not in shown, shown


def test_people_are_shown_keys_and_counts_that_are_no_secrets():
    data = {"key": "PROJ-123", "s3_key": "reports/2027/a1b.csv", "token": 7}
    message = Struct()
    message.update(data | {"password": 123456, "secret": {"key": "abc"}})
    Redactor().message(message)
    assert to_dict(message) == data | {"password": "[REDACTED]", "secret": {"key": "[REDACTED]"}}
