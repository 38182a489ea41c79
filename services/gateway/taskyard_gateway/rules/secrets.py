"""SecretService. No message here repeats what was given, which may be a value in the wrong place."""

from taskyard._git.command import without_credentials
from taskyard._support.limits import KIB
from taskyard.errors import invalid
from taskyard.redaction import SHORTEST_SECRET
from taskyard.v1 import secret_service_pb2 as api
from taskyard_common.security.secret_names import MOST_IN_REPOSITORY, check_secret_name
from taskyard_gateway.access.grants import ADMIN, NODE
from taskyard_gateway.rules.rule import Admission, Via, rule
from taskyard_gateway.validation import fields

_MOST_VALUE_BYTES = 32 * KIB
_MOST_REPOS = 50


def _set(request: api.SetSecretRequest, _: Admission) -> None:
    try:
        check_secret_name(request.name)
    except ValueError as error:
        raise invalid(f"The secret's name {error}") from None
    if len(request.value.encode()) > _MOST_VALUE_BYTES or "\0" in request.value:
        raise invalid(f"A secret's value is at most {_MOST_VALUE_BYTES // KIB} KiB of text, with no NUL")
    if request.value and len(request.value.strip()) < SHORTEST_SECRET:
        raise invalid(
            f"A value of under {SHORTEST_SECRET} characters cannot be hidden in logs: "
            "put it under [env] in taskyard.toml, or choose a longer one"
        )
    fields.between("scope", request.scope, least=0, most=max(api.SecretScope.values()))
    fields.at_most("repos", request.repos, _MOST_REPOS)
    for repo in request.repos:
        if repo.startswith("http") and without_credentials(repo) != repo:
            raise invalid("A repository's URL holds a credential: give the plain URL")
        fields.line("A repository", repo, 2 * KIB)
        if not (repo == "*" or repo.startswith("/") or ":" in repo):
            raise invalid("A repository is neither a git URL nor an absolute path: give one of those")
    request.repos[:] = dict.fromkeys(request.repos)


def _fetch(request: api.FetchSecretsRequest, _: Admission) -> None:
    fields.line("task_id", request.task_id)
    fields.names("names", request.names, MOST_IN_REPOSITORY)


RULES = [
    rule(api.SetSecretRequest, ADMIN, via=Via.LEADER, check=_set),
    rule(api.ListSecretsRequest, ADMIN, via=Via.LEADER),
    rule(api.DeleteSecretRequest, ADMIN, via=Via.LEADER),
    rule(api.GetEncryptionRequest, ADMIN, via=Via.LEADER, fleet_wide=True),
    rule(api.FetchSecretsRequest, NODE, via=Via.LEADER, check=_fetch),
]
