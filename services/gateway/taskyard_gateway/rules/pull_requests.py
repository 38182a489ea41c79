"""PullRequestService."""

from taskyard import guard
from taskyard._git.command import is_ref_name, is_sha
from taskyard._support.limits import KIB
from taskyard._support.times import seconds
from taskyard.errors import invalid, quoted
from taskyard.v1 import pull_request_service_pb2 as api
from taskyard.v1.task_pb2 import CiState, PullRequest, PullRequestState, ReviewState
from taskyard_common import pull_requests
from taskyard_gateway.access.grants import WRITE
from taskyard_gateway.rules.rule import Admission, Via, rule
from taskyard_gateway.validation import fields
from taskyard_gateway.validation.specs import check_executor


def _branch(name: str) -> None:
    if name and (name.startswith(("-", "refs/")) or not is_ref_name(f"refs/heads/{name}")):
        raise invalid(f"{quoted(name)} cannot name a branch: give a plain name, such as main")


def _title(title: str) -> None:
    if len(title) > (most := pull_requests.MAX_TITLE_CHARACTERS):
        raise invalid(f"The title has {len(title):,} characters and the limit is {most}: shorten it")
    fields.line("The title", title, KIB)


def _holder(lease: api.BridgeLease) -> None:
    fields.names("lease.name", [lease.name], 1, KIB)
    fields.name("lease.holder", lease.holder)


def _open(request: api.OpenPullRequestRequest, admission: Admission) -> None:
    _branch(request.into)
    _title(request.title)


def _lease(request: api.LeaseBridgeRequest, admission: Admission) -> None:
    _holder(request.lease)
    fields.names("repos", request.repos, 16, 2 * KIB)
    if request.HasField("duration"):
        fields.duration("duration", request.duration)
        if seconds(request.duration) > pull_requests.MAX_LEASE_SECONDS:
            raise invalid(
                f"A lease lasts {pull_requests.MAX_LEASE_SECONDS} seconds at most: renew it instead"
            )


def _update(request: api.UpdatePullRequestRequest, admission: Admission) -> None:
    _pull_request(request.pull_request)
    fields.text("notes", request.notes, pull_requests.MAX_NOTES_BYTES)
    if request.HasField("follow_up"):
        if request.pull_request.state not in pull_requests.LIVE:
            raise invalid("A pull request that has ended takes no follow-up: leave that out")
        _follow_up(request.follow_up)


def _pull_request(pull: PullRequest) -> None:
    fields.between("state", pull.state, 1, max(PullRequestState.values()))
    fields.between("ci", pull.ci, 0, max(CiState.values()))
    fields.between("review", pull.review, 0, max(ReviewState.values()))
    fields.line("url", pull.url, 2 * KIB)
    if pull.url and not pull.url.startswith(("https://", "http://")):  # The console links to it.
        raise invalid(f"The url {quoted(pull.url)} is not a web page: give one with https:// or http://")
    _branch(pull.branch)
    _branch(pull.into)
    _title(pull.title)
    fields.line("head_sha", pull.head_sha)
    fields.text("problem", pull.problem)
    fields.timestamp("ended_at", pull.ended_at)


def _follow_up(asked: api.PullRequestFollowUp) -> None:
    fields.line("cause", asked.cause)
    fields.line("bundle_artifact_id", asked.bundle_artifact_id)
    fields.text("The follow-up's prompt", asked.prompt, pull_requests.MAX_PROMPT_BYTES)
    _branch(asked.onto)
    needed = ("head_sha", "base_sha") if asked.prompt else ("onto_sha",)
    for name in ("head_sha", "base_sha", "onto_sha"):
        if (name in needed or getattr(asked, name)) and not is_sha(getattr(asked, name)):
            raise invalid(f"The follow-up's {name} is not a full commit id: give one")
    if asked.executor:
        check_executor("executor", asked.executor)
    if not 0 <= asked.max_cost_usd < float("inf"):
        raise invalid("The follow-up's max_cost_usd is not an amount: give zero or more")
    asked.approval_reason = guard.inspect(asked.prompt) or ""


RULES = [
    rule(api.OpenPullRequestRequest, WRITE, via=Via.LEADER, check=_open),
    rule(api.LeaseBridgeRequest, WRITE, via=Via.LEADER, check=_lease),
    rule(api.ListPullRequestsRequest, WRITE, via=Via.LEADER),
    rule(api.UpdatePullRequestRequest, WRITE, via=Via.LEADER, check=_update),
]
