"""A project's secrets: keeping them, and giving them to attempts on the granted repositories."""

import hmac
from collections import Counter

from taskyard._git.repos import is_granted
from taskyard._support.times import timestamp
from taskyard.errors import failed_precondition, invalid, not_found, quoted
from taskyard.v1 import secret_service_pb2 as api
from taskyard_common.internal.v1.link_pb2 import Caller
from taskyard_common.internal.v1.secrets_pb2 import StoredSecret
from taskyard_scheduler.core.model.record import PROCESSING
from taskyard_scheduler.core.model.state import Kind, State
from taskyard_scheduler.core.shared import audit, reads, sealing
from taskyard_scheduler.core.shared.feature import Feature
from taskyard_scheduler.core.shared.paging import page
from taskyard_scheduler.core.shared.sealing import Keys

SECRETS = Kind("secret", StoredSecret)

_MOST_IN_PROJECT = 100


def _of_project(state: State, project: str) -> dict[str, StoredSecret]:
    every = state.documents(SECRETS).values()
    return {each.secret.name: each for each in every if each.secret.project == project}


def _view(state: State, stored: StoredSecret) -> api.Secret:
    view = api.Secret(locked=sealing.unseal(state.extension(Keys).ring, stored) is None)
    view.MergeFrom(stored.secret)
    return view


def set_secret(state: State, request: api.SetSecretRequest, caller: Caller) -> api.SetSecretResponse:
    key, stored = f"{request.project}/{request.name}", StoredSecret()
    if earlier := state.documents(SECRETS).get(key):
        stored.CopyFrom(earlier)
    elif not request.value or not request.repos:
        raise invalid(f"{request.name} is a new secret: give its value, and the repositories that may use it")
    elif len(_of_project(state, request.project)) >= _MOST_IN_PROJECT:
        raise invalid(f"A project has at most {_MOST_IN_PROJECT} secrets: delete one")
    secret = stored.secret
    secret.name, secret.project, secret.updated_by = request.name, request.project, caller.actor
    secret.scope = request.scope or secret.scope or api.SECRET_SCOPE_SETUP
    secret.updated_at.CopyFrom(timestamp(state.now))
    if request.repos:
        secret.repos[:] = request.repos
    if request.value:
        stored.sealed.CopyFrom(sealing.seal(state, stored, request.value.encode()))
        stored.version = state.entropy(8).hex()
    state.save(SECRETS, key, stored)
    scope = "the setup" if secret.scope == api.SECRET_SCOPE_SETUP else "whole tasks"
    detail = f"{'new value; ' if request.value else ''}for {scope} on {', '.join(secret.repos)}"
    audit.record(state, caller, "secret.set", key, detail, [request.project])
    return api.SetSecretResponse(secret=_view(state, stored))


def list_secrets(state: State, request: api.ListSecretsRequest, caller: Caller) -> api.ListSecretsResponse:
    found, token = page(_of_project(state, request.project), request, lambda each: each.secret.ByteSize())
    return api.ListSecretsResponse(secrets=[_view(state, each) for each in found], next_page_token=token)


def delete(state: State, request: api.DeleteSecretRequest, caller: Caller) -> api.DeleteSecretResponse:
    if (key := f"{request.project}/{request.name}") not in state.documents(SECRETS):
        raise not_found(
            f"No secret {quoted(request.name)} in project {request.project}: see `taskyard secret list`"
        )
    state.delete(SECRETS, key)
    audit.record(state, caller, "secret.delete", key, projects=[request.project])
    return api.DeleteSecretResponse()


def get_encryption(
    state: State, request: api.GetEncryptionRequest, caller: Caller
) -> api.GetEncryptionResponse:
    keys, in_use = state.extension(Keys), sealing.key_in_use(state)
    by_key = Counter(stored.sealed.key_id for _, _, stored in sealing.sealable(state))
    missing = sorted(by_key.keys() - {"", *keys.ring.ids})
    return api.GetEncryptionResponse(
        key_id=in_use,
        next_key_id=next((id for id in keys.ring.ids[:1] if id != in_use), ""),
        waiting_for=keys.waiting_for,
        encrypted=sum(by_key[id] for id in keys.ring.ids),
        plain=by_key[""],
        locked=sum(by_key[id] for id in missing),
        missing_key_ids=missing,
    )


def fetch(state: State, request: api.FetchSecretsRequest, caller: Caller) -> api.FetchSecretsResponse:
    """The repository is the one in the stored spec, whatever the node says."""
    task = reads.match(state, request.task_id, None)
    if not (
        task
        and task.status == PROCESSING
        and hmac.compare_digest(task.token.encode(), request.attempt_token.encode())
        and (not caller.projects or task.project.name in caller.projects)
    ):
        raise failed_precondition("That attempt is not running: only a running one gets secrets")
    response, repos = api.FetchSecretsResponse(), task.scheduling.requirement.repos
    for name in request.names:
        stored = state.documents(SECRETS).get(f"{task.project.name}/{name}")
        if stored is None:
            response.withheld[name] = f"project {task.project.name} has no such secret"
        elif not any(is_granted(stored.secret.repos, repo) for repo in repos):
            response.withheld[name] = "it is not granted to this repository"
        elif (value := sealing.unseal(state.extension(Keys).ring, stored)) is None:
            response.withheld[name] = f"the scheduler lacks the key {stored.sealed.key_id}, which opens it"
        else:
            scope = stored.secret.scope
            response.secrets.add(name=name, value=value.decode(), scope=scope, version=stored.version)
    return response


FEATURE = Feature(
    commands={
        api.SetSecretRequest: set_secret,
        api.ListSecretsRequest: list_secrets,
        api.DeleteSecretRequest: delete,
        api.GetEncryptionRequest: get_encryption,
        api.FetchSecretsRequest: fetch,
    },
    sealed_kinds=[SECRETS],
)
