"""The calls, deadlines and hooks of workspaces, projects, members, tokens, sessions and the audit log."""

from taskyard.v1 import access_service_pb2, join_service_pb2, project_service_pb2, session_service_pb2
from taskyard_common.internal.v1 import directory_pb2, sessions_pb2
from taskyard_scheduler.core.features.access import (
    audit_log,
    invitations,
    members,
    principals,
    projects,
    recall,
    rechecks,
    revoking,
    sessions,
    sign_in,
    tokens,
)
from taskyard_scheduler.core.shared.feature import Feature

FEATURE = Feature(
    commands={
        access_service_pb2.ListAuditEntriesRequest: audit_log.list_audit_entries,
        access_service_pb2.SetMemberRequest: members.set_member,
        access_service_pb2.RemoveMemberRequest: members.remove_member,
        access_service_pb2.ListMembersRequest: members.list_members,
        access_service_pb2.SetPrincipalRequest: members.set_principal,
        access_service_pb2.ListPrincipalsRequest: members.list_principals,
        project_service_pb2.CreateWorkspaceRequest: projects.create_workspace,
        project_service_pb2.ListWorkspacesRequest: projects.list_workspaces,
        project_service_pb2.CreateProjectRequest: projects.create,
        project_service_pb2.UpdateProjectRequest: projects.update,
        project_service_pb2.ListProjectsRequest: projects.list_projects,
        session_service_pb2.CreateSignInCodeRequest: sessions.create_code,
        sessions_pb2.AdmitPerson: sign_in.admit,
        sessions_pb2.ClaimLogin: sign_in.claim,
        sessions_pb2.TakeRechecks: rechecks.take,
        sessions_pb2.ReportRecheck: rechecks.report,
        sessions_pb2.OpenSession: sessions.open_session,
        sessions_pb2.CloseSession: sessions.close_session,
        sessions_pb2.FindSessions: sessions.find_sessions,
        access_service_pb2.CreateTokenRequest: tokens.create,
        access_service_pb2.ListTokensRequest: tokens.list_tokens,
        access_service_pb2.RevokeTokenRequest: revoking.revoke,
        join_service_pb2.InviteNodeRequest: invitations.invite,
        join_service_pb2.JoinNodeRequest: invitations.join,
        directory_pb2.TokenUse: tokens.note_use,
        directory_pb2.Recall: recall.recall,
    },
    deadlines={
        "sessions": sessions.sweep,
    },
    on_restore=[projects.add_default_workspace, principals.add_version, sessions.sweep],
)
