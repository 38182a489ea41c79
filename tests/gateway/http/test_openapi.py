"""The OpenAPI document, and schemathesis against it."""

import os
import subprocess
import sys

from jsonschema import Draft202012Validator

from tests.gateway.http.support import ok, submit
from tests.support.waiting import PATIENCE

# A longer run: FUZZ_EXAMPLES=100 FUZZ_SEED=7 pytest tests/gateway/http/test_openapi.py --timeout 0
EXAMPLES, SEED = os.environ.get("FUZZ_EXAMPLES", "2"), os.environ.get("FUZZ_SEED", "1")
# These wait by design. The tests of events and nodes cover them.
ENDLESS = r"^/api/events$|^/node/poll$|/(watch|wait|logs)$"


async def test_the_document_has_the_protos_comments_and_fits_the_answers(api, stranger):
    document = ok(await stranger.get("/api/openapi.json"))
    operations = [each for methods in document["paths"].values() for each in methods.values()]
    assert len({each["operationId"] for each in operations}) == len(operations)
    assert document["paths"]["/api/tasks"]["post"]["summary"] == "Stores one task"
    schemas = document["components"]["schemas"]
    parts = [
        *operations,
        *schemas.values(),
        *(each for operation in operations for each in operation["parameters"]),
    ]
    parts += [each for schema in schemas.values() for each in schema.get("properties", {}).values()]
    assert all(each["description"] for each in parts)
    assert "Higher runs first" in schemas["TaskSpec"]["properties"]["priority"]["description"]
    task = await submit(api, timeout="90s", budget={"tokens": 5}, payload={"a": [1]}, labels={"b": "c"})
    Draft202012Validator({**document, "$ref": "#/components/schemas/Task"}).validate(task)


def test_schemathesis_finds_no_5xx(new_yard):
    """On a yard of its own, with no node, so no webhook that it makes up is ever called."""
    yard = new_yard().start()
    token = yard.cli("token", "create", "--permission", "admin", "--all-workspaces").stdout.strip()
    (yard.folder / "schemathesis.toml").write_text(
        f"""
        [auth.openapi.bearer]
        bearer = "{token}"
        [auth.openapi.node]
        api_key = "{yard.node_token}"
        """
    )
    checks = "not_a_server_error,response_schema_conformance,content_type_conformance"
    arguments = ["--checks", checks, "--max-examples", EXAMPLES, "--seed", SEED, "--mode", "all"]
    arguments += ["--phases", "fuzzing" if int(EXAMPLES) < 10 else "coverage,fuzzing", "--no-shrink"]
    arguments += ["--exclude-path-regex", ENDLESS, "--suppress-health-check", "all", "--warnings", "off"]
    done = subprocess.run(
        [
            sys.executable,
            "-m",
            "schemathesis.cli",
            "run",
            f"http://{yard.http_address}/api/openapi.json",
            *arguments,
        ],
        cwd=yard.folder,
        env=yard.env,
        capture_output=True,
        text=True,
        timeout=2 * PATIENCE * int(EXAMPLES),
    )
    print(done.stdout[-20_000:], done.stderr[-3000:])
    assert done.returncode == 0
    assert "Traceback" not in yard.gateway.output() + yard.scheduler.output()
