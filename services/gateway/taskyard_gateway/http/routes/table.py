"""Every route. A row with no `serve` is one unary RPC, and its request's rule says who may call it."""

from functools import cache, partial

from google.protobuf.struct_pb2 import Struct
from starlette.responses import Response

from taskyard._support.limits import KIB, MAX_REQUEST_BYTES
from taskyard._support.protojson import dumps
from taskyard.v1 import access_service_pb2 as access
from taskyard.v1 import artifact_service_pb2 as artifact
from taskyard.v1 import demand_service_pb2 as demand
from taskyard.v1 import fleet_service_pb2 as fleet
from taskyard.v1 import guidance_service_pb2 as guidance
from taskyard.v1 import http_pb2 as http
from taskyard.v1 import join_service_pb2 as join
from taskyard.v1 import node_service_pb2 as node
from taskyard.v1 import participant_service_pb2 as participant
from taskyard.v1 import pipeline_service_pb2 as pipeline
from taskyard.v1 import project_service_pb2 as project
from taskyard.v1 import pull_request_service_pb2 as pull
from taskyard.v1 import review_service_pb2 as review
from taskyard.v1 import schedule_service_pb2 as schedule
from taskyard.v1 import secret_service_pb2 as secret
from taskyard.v1 import session_service_pb2 as session
from taskyard.v1 import stats_service_pb2 as stats
from taskyard.v1 import task_service_pb2 as task
from taskyard.v1 import webhook_service_pb2 as webhook
from taskyard_gateway.http.plumbing.exchange import Exchange
from taskyard_gateway.http.plumbing.replies import BINARY, JSON, json_response, offload, reply
from taskyard_gateway.http.plumbing.route import Route
from taskyard_gateway.http.plumbing.streams import SSE
from taskyard_gateway.http.routes import (
    ai_tasks,
    console,
    events,
    exports,
    files,
    nodes,
    oidc,
    openapi,
    plans,
    sign_in,
    tasks,
)

HEALTH = "/healthz"

_AI_TASKS = "/api/projects/{project_id}/ai-tasks"
_UPLOADED = ("project", "name", "media_type")

_export = partial(Route, media=exports.MEDIA, options={"format": "jsonl, the default, or csv."})
_download = partial(Route, request=artifact.DownloadArtifactRequest, media=(BINARY,), queried=("project",))
_upload = partial(Route, request=artifact.UploadArtifactRequest, answer="artifact", status=201, takes=bytes)
_ai_task = partial(Route, gives=http.AiTask)
_node_call = partial(Route, request=node.ConnectRequest, takes=http.NodeCall, exact=True)


async def _health(exchange: Exchange) -> Response:
    ready = exchange.shared.lifecycle.ready
    return await reply(http.Health(status="SERVING" if ready else "NOT_SERVING"), 200 if ready else 503)


@cache
def _document() -> str:
    return dumps(openapi.document(ROUTES))


async def _describe(exchange: Exchange) -> Response:
    return json_response(await offload(MAX_REQUEST_BYTES, _document))


# fmt: off
ROUTES: list[Route] = [
    Route("POST /api/tasks", task.SubmitTaskRequest, "task", body="spec", status=201, serve=tasks.submit),
    Route("GET /api/tasks", task.ListTasksRequest, serve=tasks.list_page),
    Route("POST /api/tasks/batch", task.SubmitTasksRequest, status=201, max_bytes=MAX_REQUEST_BYTES),
    Route("POST /api/tasks/cancel", task.CancelTasksRequest),
    Route("POST /api/tasks/approve", task.ApproveTasksRequest),
    Route("POST /api/tasks/reject", task.RejectTasksRequest),
    Route("POST /api/tasks/retry", task.RetryTasksRequest),
    Route("GET /api/tasks/{id}", task.GetTaskRequest, "task"),
    Route("GET /api/tasks/{id}/wait", task.WaitTaskRequest, "task", serve=tasks.wait,
          about="Answers when the task has finished, or after the timeout, which here is 25 s by default."),
    Route("GET /api/tasks/{id}/watch", task.WatchTaskRequest, serve=tasks.watch, media=(SSE,)),
    Route("GET /api/tasks/{id}/explain", task.ExplainTaskRequest),
    Route("GET /api/tasks/{id}/events", task.ListEventsRequest),
    Route("GET /api/tasks/{id}/logs", task.ReadLogsRequest, serve=tasks.logs, gives=http.LogPage,
          media=(JSON, SSE), options={"page_token": "Where to start: a token of a page, or an event's id."}),
    Route("GET /api/tasks/{id}/artifacts", artifact.ListArtifactsRequest),
    Route("GET /api/tasks/{id}/diff", task.GetTaskRequest, serve=files.diff, media=(BINARY,),
          about="Sends the task's change as a patch. 409 if it has made no commit."),
    Route("POST /api/tasks/{id}/cancel", task.CancelTaskRequest, "task"),
    Route("POST /api/tasks/{id}/approve", task.ApproveTaskRequest, "task"),
    Route("POST /api/tasks/{id}/reject", task.RejectTaskRequest, "task"),
    Route("POST /api/tasks/{id}/retry", task.RetryTasksRequest),
    Route("POST /api/tasks/{id}/amend", task.AmendTaskRequest),
    Route("POST /api/tasks/{id}/answer", task.AnswerTaskRequest),
    Route("GET /api/tasks/{id}/compare", task.CompareCandidatesRequest),
    Route("POST /api/tasks/{id}/pick", task.PickCandidateRequest, "task"),
    Route("POST /api/tasks/{id}/merge", pipeline.MergeTaskRequest, "task", status=201),
    Route("POST /api/tasks/{id}/rebase", pipeline.RebaseTaskRequest, "task", status=201),
    Route("POST /api/tasks/{id}/pull-request", pull.OpenPullRequestRequest, "task"),
    Route("POST /api/bridges/lease", pull.LeaseBridgeRequest),
    Route("POST /api/bridges/pull-requests/list", pull.ListPullRequestsRequest),
    Route("POST /api/bridges/pull-requests/update", pull.UpdatePullRequestRequest, "record"),
    Route("POST /api/tasks/{id}/assign", task.AssignTaskRequest, "task"),
    Route("POST /api/tasks/{id}/participant", participant.AssignParticipantRequest, "task"),
    Route("POST /api/tasks/{id}/complete", participant.CompleteTaskRequest, "task"),
    Route("POST /api/tasks/{id}/fail", participant.FailTaskRequest, "task"),
    Route("POST /api/tasks/{id}/progress", participant.ReportProgressRequest, "task"),
    Route("POST /api/assign", task.AssignTaskRequest, "task", serve=tasks.assign, takes=http.Assignee,
          about="Gives a pending task to a node or to a participant."),
    Route("GET /api/inbox", review.ListInboxRequest),
    Route("POST /api/inbox/dismiss", review.DismissWorkRequest),
    Route("GET /api/tasks/{id}/line", review.GetLineRequest),
    Route("GET /api/deadletter", task.ListTasksRequest, fixed={"filter.dead_letter": True},
          serve=tasks.list_page, about="Lists the tasks that failed by themselves, newest first."),
    Route("GET /api/events", task.WatchEventsRequest, serve=events.watch_project, media=(SSE,)),
    Route("GET /api/events/history", task.ListEventsRequest),
    _export("GET /api/export", task.ExportTasksRequest, serve=exports.tasks),
    _export("GET /api/export/events", task.ListEventsRequest, serve=exports.events,
            queried=("project", "task_id"), about="Sends every event so far, oldest first."),
    _upload("POST /api/artifacts", serve=files.upload, queried=_UPLOADED,
            about="Stores a source bundle or an attachment."),
    _download("GET /api/artifacts/{id}", serve=files.artifact),

    Route("POST /api/pipeline", pipeline.CreatePipelineRequest, "task", body="spec", status=201),
    Route("GET /api/pipeline", pipeline.ListPipelinesRequest),
    Route("GET /api/pipeline/{id}", pipeline.GetPipelineRequest, "pipeline"),
    Route("GET /api/pipeline/{id}/exchanges", pipeline.ListExchangesRequest),
    Route("GET /api/pipeline/{id}/artifacts", pipeline.ListPipelineArtifactsRequest),
    Route("PUT /api/pipeline/{id}/plan", pipeline.EditPlanRequest, "manifest", body="manifest",
          serve=plans.edit),
    Route("POST /api/pipeline/{id}/plan/approve", pipeline.ApprovePlanRequest, "task"),
    Route("GET /api/pools", pipeline.ListPoolsRequest),
    Route("POST /api/pools", pipeline.DeclarePoolRequest, "pool", body="pool"),
    Route("DELETE /api/pools/{name}", pipeline.DeletePoolRequest),

    Route("GET /api/status", fleet.GetStatusRequest),
    Route("GET /api/stats", stats.GetStatsRequest),
    Route("GET /api/demand", demand.GetDemandRequest),
    Route("POST /api/nodes/invitations", join.InviteNodeRequest, status=201, keep="code"),
    Route("GET /api/nodes", fleet.ListNodesRequest),
    Route("GET /api/repositories", fleet.ListRepositoriesRequest),
    Route("POST /api/nodes/{node}/mode", fleet.SetNodeModeRequest, "node"),
    Route("DELETE /api/nodes/{node}", fleet.RemoveNodeRequest, "node"),
    Route("PATCH /api/accounts/{name:path}", fleet.UpdateAccountRequest, "account"),

    Route("GET /api/schedules", schedule.ListSchedulesRequest),
    Route("POST /api/schedules", schedule.CreateScheduleRequest, "schedule", body="schedule", status=201),
    Route("GET /api/schedules/{name}", schedule.GetScheduleRequest, "schedule"),
    Route("PATCH /api/schedules/{name}", schedule.UpdateScheduleRequest, "schedule"),
    Route("POST /api/schedules/{name}/pause", schedule.PauseScheduleRequest, "schedule"),
    Route("POST /api/schedules/{name}/run", schedule.RunScheduleRequest, "task", status=201),
    Route("DELETE /api/schedules/{name}", schedule.DeleteScheduleRequest),

    Route("GET /api/guidance", guidance.GetGuidanceRequest, "guidance"),
    Route("PUT /api/guidance/instructions", guidance.SetInstructionsRequest),
    Route("POST /api/guidance/skills", guidance.SetSkillRequest, body="skill"),
    Route("DELETE /api/guidance/skills/{name}", guidance.DeleteSkillRequest),

    Route("GET /api/workspaces", project.ListWorkspacesRequest),
    Route("POST /api/workspaces", project.CreateWorkspaceRequest, "workspace", status=201),
    Route("GET /api/projects", project.ListProjectsRequest),
    Route("POST /api/projects", project.CreateProjectRequest, "project", status=201),
    Route("PATCH /api/projects/{project_id}", project.UpdateProjectRequest, "project"),

    Route("GET /api/identity", access.GetIdentityRequest),
    Route("GET /api/tokens", access.ListTokensRequest),
    Route("POST /api/tokens", access.CreateTokenRequest, status=201, keep="secret"),
    Route("DELETE /api/tokens/{id}", access.RevokeTokenRequest, "token"),
    Route("POST /api/tokens/{id}/revoke", access.RevokeTokenRequest),
    Route("GET /api/members", access.ListMembersRequest),
    Route("PUT /api/members/{principal:path}", access.SetMemberRequest, "member"),
    Route("DELETE /api/members/{principal:path}", access.RemoveMemberRequest),
    Route("GET /api/principals", access.ListPrincipalsRequest),
    Route("PUT /api/principals/{name}", access.SetPrincipalRequest, "principal"),
    Route("GET /api/audit", access.ListAuditEntriesRequest),

    Route("GET /api/participants", participant.ListParticipantsRequest),
    Route("POST /api/participants", participant.CreateParticipantRequest, status=201, keep="webhook_secret"),
    Route("PATCH /api/participants/{id}", participant.UpdateParticipantRequest, keep="webhook_secret"),
    Route("DELETE /api/participants/{id}", participant.DeleteParticipantRequest),
    Route("POST /api/work-items", participant.AssignWorkItemRequest, "task"),
    Route("POST /api/votes", participant.OpenVoteRequest),

    _ai_task(f"POST {_AI_TASKS}", task.SubmitTaskRequest, status=201, serve=ai_tasks.create,
             takes=http.NewAiTask, about="Makes a task for an AI participant. 409 for a used key."),
    Route(f"GET {_AI_TASKS}", task.ListTasksRequest, serve=ai_tasks.list_all, gives=http.AiTaskPage),
    _ai_task(f"GET {_AI_TASKS}/{{task_id}}", task.GetTaskRequest, serve=ai_tasks.get),
    _ai_task(f"POST {_AI_TASKS}/{{task_id}}/complete", participant.CompleteTaskRequest,
             serve=ai_tasks.complete, takes=Struct,
             about="Completes the task. The body, less its attempt_token, becomes the result."),
    _ai_task(f"POST {_AI_TASKS}/{{task_id}}/fail", participant.FailTaskRequest,
             serve=ai_tasks.fail, takes=http.AiTaskFailure),
    _ai_task(f"POST {_AI_TASKS}/{{task_id}}/progress", participant.ReportProgressRequest,
             serve=ai_tasks.progress, takes=http.AiTaskProgress),

    Route("GET /api/secrets", secret.ListSecretsRequest),
    Route("PUT /api/secrets/{name}", secret.SetSecretRequest, "secret"),
    Route("DELETE /api/secrets/{name}", secret.DeleteSecretRequest),
    Route("GET /api/encryption", secret.GetEncryptionRequest),

    Route("GET /api/webhooks", webhook.ListWebhooksRequest),
    Route("POST /api/webhooks", webhook.CreateWebhookRequest, status=201, keep="secret"),
    Route("PATCH /api/webhooks/{name}", webhook.UpdateWebhookRequest, keep="secret"),
    Route("DELETE /api/webhooks/{name}", webhook.DeleteWebhookRequest),
    Route("POST /api/webhooks/{name}/ping", webhook.PingWebhookRequest, "delivery"),
    Route("GET /api/webhooks/{name}/deliveries", webhook.ListDeliveriesRequest),
    Route("POST /api/webhooks/{name}/deliveries/{number}/redeliver", webhook.RedeliverRequest, "delivery"),

    _node_call("POST /node/register", serve=nodes.register, about="Introduces a node that has started."),
    _node_call("POST /node/heartbeat", serve=nodes.report, about="Renews the node's lease of 30 s."),
    _node_call("POST /node/poll", serve=nodes.poll, about="Waits up to 25 s for an assignment."),
    _node_call("POST /node/result", serve=nodes.report, about="Ends attempts."),
    Route("POST /node/logs", node.AppendLogsRequest, serve=nodes.append_logs, exact=True),
    Route("POST /node/dependencies", node.ListDependenciesRequest, exact=True),
    Route("POST /node/secrets", secret.FetchSecretsRequest, exact=True),
    Route("POST /node/guidance", guidance.FetchGuidanceRequest, exact=True),
    Route("POST /node/join", join.JoinNodeRequest, exact=True),
    Route("POST /node/certificate", join.IssueNodeCertificateRequest, exact=True),
    Route("POST /node/deliveries", webhook.ReportDeliveriesRequest),
    _upload("POST /node/artifacts", serve=files.upload,
            queried=(*_UPLOADED, "task_id", "attempt_token", "kind"), about="Stores a file of an attempt."),
    _download("GET /node/artifacts/{id}", serve=files.artifact),

    Route("POST /api/session", None, serve=sign_in.begin, takes=http.SignIn, max_bytes=4 * KIB,
          gives=access.GetIdentityResponse, about="Signs a browser in, and sets its cookie."),
    Route("GET /api/session", access.GetIdentityRequest, about="Says who is signed in."),
    Route("DELETE /api/session", None, serve=sign_in.end, about="Signs a browser out."),
    Route("GET /api/session/methods", None, serve=oidc.methods, gives=http.SignInMethods,
          about="Says how people sign in."),
    Route("POST /api/session/login", None, serve=oidc.claim, takes=http.LoginProof, gives=http.Login,
          max_bytes=4 * KIB, keep="secret", about="Gives a program the token of a sign-in that it began."),
    Route("POST /api/session/codes", session.CreateSignInCodeRequest, status=201, keep="code"),
    Route(f"GET {HEALTH}", None, serve=_health, gives=http.Health, about="503 if it cannot serve."),
    Route("GET /api/openapi.json", None, serve=_describe, about="Gives this document."),
]
# fmt: on

PAGES = [
    Route("GET /", None, serve=console.home),
    Route(f"GET {oidc.START}", None, serve=oidc.start),
    Route(f"GET {oidc.CALLBACK}", None, serve=oidc.finish),
    Route("GET /panel", None, serve=console.page),
    Route("GET /panel/{file:path}", None, serve=console.page),
]
