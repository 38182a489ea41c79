"""Results as a node reports them, for tests that play one."""

from taskyard.v1 import task_pb2 as tasks
from taskyard.v1.task_pb2 import Result

START, BASE, COMMIT = "a" * 40, "b" * 40, "c" * 40


def checked(verdict, **fields):
    receipt = {"commit_sha": COMMIT, "rounds": 1, "checks": [{"command": "npm test"}], "verdict": verdict}
    if verdict == tasks.CHECK_VERDICT_CHECKS_CHANGED:
        receipt |= {
            "checks": [{"command": "npm test", "flaky": True}],
            "changed_check_files": ["test/sum.test.js"],
            "original_checks": [{"command": "npm test", "exit_code": 1, "output_tail": "expected 3, got 4"}],
            "start_sha": START,
        }
    if verdict == tasks.CHECK_VERDICT_UNCHECKED:
        del receipt["checks"]
    change = {"commit_sha": COMMIT, "base_sha": BASE, "files_changed": ["sum.js"], "summary": "Fixed the sum"}
    return Result(receipt=receipt, **change | fields)
