"""Lists filter by the phase that the server computes."""

import pytest

from taskyard import TaskFilter, TaskPhase, TaskyardError
from tests.gateway.http.support import ok, refusal, submit


async def test_lists_filter_by_phase(api):
    queued, held = await submit(api), await submit(api, approval=True)
    pipeline = ok(await api.post("/api/pipeline", json={"goal": "Add export", "executor": "codex"}), 201)

    async def listed(query):
        return {task["id"]: task["phase"] for task in ok(await api.get(f"/api/tasks?{query}"))["tasks"]}

    assert await listed("phase=running") == {pipeline["id"]: "TASK_PHASE_RUNNING"}
    assert await listed("phase=queued,awaiting_approval&executor=echo") == {
        queued["id"]: "TASK_PHASE_QUEUED",
        held["id"]: "TASK_PHASE_AWAITING_APPROVAL",
    }
    for url in ("/api/pipeline", "/api/export"):
        assert pipeline["id"] in (await api.get(f"{url}?phase=running")).text
        assert pipeline["id"] not in (await api.get(f"{url}?phase=failed")).text
        refusal(await api.get(f"{url}?phase=TASK_PHASE_UNSPECIFIED"), 400)


async def test_openapi_lists_the_phases(api):
    paths = ok(await api.get("/api/openapi.json"))["paths"]
    for path in ("/api/tasks", "/api/pipeline", "/api/export"):
        (phase,) = (each for each in paths[path]["get"]["parameters"] if each["name"] == "phase")
        assert {"running", "awaiting_approval"} < set(phase["schema"]["items"]["enum"])


async def test_a_phase_that_does_not_exist_is_refused(client):
    with pytest.raises(TaskyardError, match=r"filter\.phases"):
        await anext(client.list_tasks(TaskFilter(phases=[max(TaskPhase.values()) + 1])))
