"""The part of a log that an agent gets, and its replies."""

import pytest

from taskyard_integrations.forge.logs import telling_part
from taskyard_integrations.forge.prompts import split_replies

NOISE = "".join(f"tests/test_errors.py::test_case_{number} PASSED\n" for number in range(5000))


@pytest.mark.parametrize(
    "cause",
    [
        "E       assert 3 == 4",
        "Traceback (most recent call last):",
        "error[E0308]: mismatched types",
        "--- FAIL: TestSum (0.00s)",
        "src/sum.ts(3,7): error TS2322: Type 'string' is not assignable to type 'number'.",
        "  ● sum › adds",  # noqa: RUF001
        "[ERROR] /src/Sum.java:[3,7] cannot find symbol",
        "src/sum.py:3:7: F821 Undefined name `x`",
    ],
)
def test_a_cause_far_from_the_end_is_kept_with_the_end(cause):
    part = telling_part(f"{NOISE}{cause}\nits detail\n{NOISE}the last line\n")
    assert f"{cause}\nits detail" in part and part.endswith("the last line") and len(part) < 3000


def test_what_only_a_terminal_or_the_runner_needs_is_dropped():
    lines = [
        "\x1b[31mred\x1b[0m",
        "10%\r100%",
        f"token ghp_{'a1B2' * 9}",
        "##[error]Exit code 1",
        "Post job cleanup",
    ]
    part = telling_part("\ufeff" + "".join(f"2030-01-01T00:00:00.0000000Z {line}\r\n" for line in lines))
    assert part == "red\n100%\ntoken [REDACTED]\n##[error]Exit code 1"


def test_a_flood_of_errors_is_cut():
    assert len(telling_part(f"error: {'x' * 5000}\n" * 800)) < 8200


def test_replies_go_by_their_numbers():
    answer = "Done, see a[1].\n\n- **[2]** Renamed.\nTwice.\n[1]: No."
    assert split_replies(answer) == ("Done, see a[1].", {2: "Renamed.\nTwice.", 1: "No."})
