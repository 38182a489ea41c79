"""Who may call each RPC in the cast's project. Written from docs/reference/access.md, not from the rules.

A row is the roles that get through, and the fields of a sound request beside `project`. TASK stands
for the cast's task. Other protocols can look a row up by the RPC that their route maps onto.
"""

import importlib
import pkgutil
from uuid import uuid4

from google.protobuf.json_format import ParseDict
from google.protobuf.message_factory import GetMessageClass

import taskyard.v1

SYSTEM = {"system admin"}
MANAGERS = SYSTEM | {"owner", "admin", "admin token"}
WRITERS = MANAGERS | {"write token", "writer", "approver"}
APPROVERS = MANAGERS | {"approve token", "approver"}
READERS = WRITERS | APPROVERS | {"member", "read token", "participant", "other participant"}
ASSIGNEE = SYSTEM | {"participant"}
NODE = {"node"}
# These get through only calls that name no project, and are then shown only what is their own.
OUTSIDERS = {"sibling's owner", "other tenant's admin"}
NODES = NODE | {"other tenant's node"}
STRANGERS = {"no token", "wrong token", "revoked"}
ROLES = READERS | OUTSIDERS | NODES | STRANGERS

TASK, PROJECT, FRESH = "$task", "$project", "$fresh"
ABSENT = {"id": "ffffffff"}
SPEC = {"executor": "nowhere", "prompt": "Wait"}
HOOK = {"name": "absent"}
REGISTER = {"protocol_version": 1, "offer": {"id": FRESH, "slots": 1}}

TABLE = {
    "SubmitTask": (WRITERS, {"spec": SPEC}),
    "SubmitTasks": (WRITERS, {"specs": [SPEC]}),
    "StreamSubmissions": (WRITERS, {"request_id": "one", "specs": [SPEC]}),
    "GetTask": (READERS, {"id": TASK}),
    "WaitTask": (READERS, {"id": TASK, "timeout": "0.001s"}),
    "WatchTask": (READERS, {"id": TASK}),
    "ListTasks": (READERS, {}),
    "ExportTasks": (READERS, {}),
    "ExplainTask": (READERS, {"id": TASK}),
    "ListEvents": (READERS, {"task_id": TASK}),
    "WatchEvents": (READERS, {}),
    "ReadLogs": (READERS, {"id": TASK}),
    "CancelTask": (WRITERS, ABSENT),
    "ApproveTask": (APPROVERS, ABSENT),
    "RejectTask": (APPROVERS, ABSENT),
    "CancelTasks": (WRITERS, {"ids": ["ffffffff"]}),
    "ApproveTasks": (APPROVERS, {"ids": ["ffffffff"]}),
    "RejectTasks": (APPROVERS, {"filter": {"search": "absent"}}),
    "RetryTasks": (WRITERS, {"ids": [TASK]}),
    "AmendTask": (WRITERS, {**ABSENT, "text": "More"}),
    "AnswerTask": (WRITERS, {**ABSENT, "text": "Yes"}),
    "AssignTask": (WRITERS, ABSENT),
    "CompareCandidates": (READERS, {"id": TASK}),
    "PickCandidate": (WRITERS, ABSENT),
    "ListInbox": (READERS, {}),
    "DismissWork": (WRITERS | APPROVERS, {"ids": ["ffffffff"]}),
    "GetLine": (READERS, {"id": TASK}),
    "OpenPullRequest": (WRITERS, ABSENT),
    "LeaseBridge": (WRITERS, {"lease": {"name": "absent", "holder": "one"}}),
    "ListPullRequests": (WRITERS, {}),
    "UpdatePullRequest": (WRITERS, {"pull_request": {"state": "PULL_REQUEST_STATE_OPEN"}}),
    "CreateSchedule": (WRITERS, {"schedule": {"name": "yearly", "cron": "0 0 29 2 *", "spec": SPEC}}),
    "ListSchedules": (READERS, {}),
    "GetSchedule": (READERS, {"name": "absent"}),
    "UpdateSchedule": (WRITERS, {"name": "absent"}),
    "RunSchedule": (WRITERS, {"name": "absent"}),
    "PauseSchedule": (WRITERS, {"name": "absent"}),
    "DeleteSchedule": (WRITERS, {"name": "absent"}),
    "GetGuidance": (READERS, {}),
    "SetInstructions": (MANAGERS, {}),
    "SetSkill": (MANAGERS, {"skill": {"name": "notes", "description": "Take notes"}}),
    "DeleteSkill": (MANAGERS, {"name": "absent"}),
    "FetchGuidance": (NODES, {"task_id": TASK}),
    "GetStatus": (READERS, {}),
    "GetStats": (READERS, {}),
    "ListNodes": (READERS, {}),
    "ListRepositories": (READERS, {}),
    "SetNodeMode": (SYSTEM, {"node": "absent", "mode": "NODE_MODE_ACTIVE"}),
    "RemoveNode": (SYSTEM, {"node": "absent"}),
    "UpdateAccount": (SYSTEM, {"name": "absent"}),
    "Connect": (NODES, {"register": REGISTER}),
    "AppendLogs": (NODES, {}),
    "ListDependencies": (NODES, {"task_id": TASK}),
    "UploadArtifact": (WRITERS, {"name": "source.bundle"}),
    "DownloadArtifact": (READERS | NODE, {"id": "absent"}),
    "ListArtifacts": (READERS, {"task_id": TASK}),
    "CreateWorkspace": (SYSTEM, {"name": "default"}),
    "ListWorkspaces": (READERS | OUTSIDERS, {}),
    "CreateProject": (SYSTEM, {"name": "default"}),
    "UpdateProject": (MANAGERS, {"settings": {"max_running": 5}}),
    "ListProjects": (READERS | OUTSIDERS, {}),
    "CreateToken": (MANAGERS, {"permissions": ["PERMISSION_READ"], "projects": [PROJECT]}),
    "ListTokens": (MANAGERS | OUTSIDERS, {}),
    "RevokeToken": (MANAGERS | OUTSIDERS, {"id": "absent"}),
    "GetIdentity": (READERS | OUTSIDERS, {}),
    "SetMember": (MANAGERS, {"principal": "newcomer", "role": "ROLE_MEMBER"}),
    "RemoveMember": (MANAGERS, {"principal": "absent"}),
    "ListMembers": (READERS, {}),
    "SetPrincipal": (SYSTEM, {"name": "absent", "is_active": True}),
    "ListPrincipals": (SYSTEM, {}),
    "ListAuditEntries": (MANAGERS, {}),
    "CreateParticipant": (MANAGERS, {"id": "agent", "settings": {"executor": "nowhere"}}),
    "UpdateParticipant": (MANAGERS, {"id": "absent"}),
    "DeleteParticipant": (MANAGERS, {"id": "absent"}),
    "ListParticipants": (READERS, {}),
    "AssignWorkItem": (WRITERS, {"participant_id": "agent", "work_item_id": "1"}),
    "OpenVote": (WRITERS, {"proposal_id": "1"}),
    "AssignParticipant": (WRITERS, {"id": TASK, "participant_id": "agent"}),
    "CompleteTask": (ASSIGNEE, {"id": TASK}),
    "FailTask": (ASSIGNEE, {"id": TASK}),
    "ReportProgress": (ASSIGNEE, {"id": TASK}),
    "CreateWebhook": (MANAGERS, {"name": "unused", "url": "http://127.0.0.1:1/", "events": ["amended"]}),
    "UpdateWebhook": (MANAGERS, HOOK),
    "DeleteWebhook": (MANAGERS, HOOK),
    "ListWebhooks": (MANAGERS, {}),
    "PingWebhook": (MANAGERS, HOOK),
    "ListDeliveries": (MANAGERS, HOOK),
    "Redeliver": (MANAGERS, HOOK),
    "SetSecret": (MANAGERS, {"name": "TOKEN", "value": "a long value", "repos": ["/nowhere"]}),
    "ListSecrets": (MANAGERS, {}),
    "DeleteSecret": (MANAGERS, {"name": "ABSENT"}),
    "GetEncryption": (SYSTEM, {}),
    "FetchSecrets": (NODES, {"task_id": TASK}),
    "ReportDeliveries": (NODES, {}),
    "InviteNode": (MANAGERS, {}),
    "JoinNode": (set(), {"name": "laptop"}),
    "IssueNodeCertificate": (NODES, {}),
    "CreateSignInCode": (READERS | OUTSIDERS, {}),
    "CreatePipeline": (WRITERS, {"spec": {"goal": "Wait", "executor": "nowhere"}}),
    "GetPipeline": (READERS, ABSENT),
    "ListPipelines": (READERS, {}),
    "ListExchanges": (READERS, ABSENT),
    "ListPipelineArtifacts": (READERS, ABSENT),
    "EditPlan": (WRITERS, ABSENT),
    "ApprovePlan": (APPROVERS, ABSENT),
    "MergeTask": (WRITERS, {**ABSENT, "into": "main", "commit_sha": "0" * 40}),
    "RebaseTask": (WRITERS, ABSENT),
    "DeclarePool": (SYSTEM, {"pool": {"name": PROJECT, "executors": ["nowhere"], "projects": [PROJECT]}}),
    "ListPools": (READERS, {}),
    "GetDemand": (READERS | OUTSIDERS | NODES, {}),
    "DeletePool": (SYSTEM, {"name": PROJECT}),
}


def public_rpcs():
    """The descriptor of every method in taskyard.v1, by its name."""
    names = [each.name for each in pkgutil.iter_modules(taskyard.v1.__path__) if each.name.endswith("_pb2")]
    files = [importlib.import_module(f"taskyard.v1.{name}").DESCRIPTOR for name in names]
    methods = [
        each for file in files for service in file.services_by_name.values() for each in service.methods
    ]
    by_name = {each.name: each for each in methods}
    assert len(by_name) == len(methods), "two services have a method of one name"
    return by_name


def request_for(method, cast):
    def filled(value):
        if isinstance(value, dict):
            return {key: filled(each) for key, each in value.items()}
        if isinstance(value, list):
            return list(map(filled, value))
        return {TASK: cast.task_id, PROJECT: cast.project, FRESH: uuid4().hex}.get(value, value)

    request = ParseDict(filled(TABLE[method.name][1]), GetMessageClass(method.input_type)())
    if "project" in method.input_type.fields_by_name:
        request.project = cast.project
    return request


def expected(name, role):
    """What the role gets: "allowed", or the name of the status code that refuses it."""
    if role in STRANGERS:
        return "UNAUTHENTICATED"
    return "allowed" if role in TABLE[name][0] else "PERMISSION_DENIED"
