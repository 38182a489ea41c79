"""What the scheduler, bridges and clients agree on about pull requests."""

import re
import shlex
from collections.abc import Iterable

from taskyard._support.enums import enum_word
from taskyard._support.limits import KIB
from taskyard.v1 import event_pb2 as events
from taskyard.v1 import task_pb2 as tasks
from taskyard.v1.task_pb2 import CiState, PullRequest, PullRequestState, ReviewState, TaskSpec
from taskyard_common.internal.v1.stored_pb2 import SchedulingFields

# With the value "merged", it finds the task that each merged pull request was asked for.
LABEL = "taskyard/pull-request"
LIVE = (tasks.PULL_REQUEST_STATE_REQUESTED, tasks.PULL_REQUEST_STATE_OPEN)
EVENTS = (
    events.EVENT_TYPE_PULL_REQUEST_READY,
    events.EVENT_TYPE_PULL_REQUEST_STUCK,
    events.EVENT_TYPE_PULL_REQUEST_MERGED,
    events.EVENT_TYPE_PULL_REQUEST_CHANGED,
)
NO_BRIDGE, LEASE_LOST = "NO_BRIDGE", "LEASE_LOST"
MAX_NOTES_BYTES = MAX_PROMPT_BYTES = 256 * KIB
MAX_TITLE_CHARACTERS = 200
MAX_LEASE_SECONDS = 300
# About what a large model costs in an agent's work, where most tokens come from the cache.
_USD_PER_UNPRICED_TOKEN = 1e-6

_URL = re.compile(r"([a-z+]+)://(?:[^/]*@)?([^/]*?)(?::(?:22|80|443))?(/.*)", re.IGNORECASE)


def address(location: str) -> str:
    """The same for a repository's HTTPS and SSH URLs: HOST/OWNER/NAME. A path stays a path."""
    location = location.removeprefix("file://").rstrip("/").removesuffix(".git")
    if location.startswith("/"):
        return location
    if url := _URL.fullmatch(location):
        return f"{url[2]}{url[3]}".lower()
    host, _, path = location.partition(":")
    return f"{host.rpartition('@')[2]}/{path.lstrip('/')}".lower()


def addresses(locations: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(address(each) for each in locations if each))


def addresses_of(spec: TaskSpec | SchedulingFields) -> list[str]:
    return addresses((spec.repo, spec.source.origin, spec.source.remote))


def no_bridge(repos: Iterable[str], project: str) -> str:
    """The cause and the remedy. `repos` are addresses."""
    repos = list(repos)
    hosted = next((each for each in repos if not each.startswith("/")), "")
    host, _, path = hosted.partition("/")
    name = shlex.quote("/".join(path.split("/")[-2:]))
    if not hosted:
        command = f"github OWNER/NAME --repo {shlex.quote(repos[0])}"
    elif host == "github.com":
        command = f"github {name}"
    else:
        command = f"{'github' if host.endswith('.ghe.com') else 'gitea'} {name} --url https://{host}"
    flag = "" if project == "default" else f" --project {project}"
    return (
        f"No bridge serves {hosted or repos[0]}, and only a bridge opens and follows pull requests: "
        f"start one, as with `taskyard bridge {command}{flag}`"
    )


def state_name(pull: PullRequest) -> str:
    return enum_word(PullRequestState.DESCRIPTOR, pull.state).replace("_", " ")


def standing(pull: PullRequest) -> str:
    """As in "open, CI failing, changes requested"."""
    words = [state_name(pull)]
    if pull.state == tasks.PULL_REQUEST_STATE_OPEN:
        words += [
            "CI " + enum_word(CiState.DESCRIPTOR, pull.ci) if pull.ci else "",
            enum_word(ReviewState.DESCRIPTOR, pull.review) if pull.review else "not reviewed",
            "conflicts" if pull.conflict else "",
        ]
    elif pull.state == tasks.PULL_REQUEST_STATE_NOT_OPENED and not pull.problem:
        words.append("as the work changed nothing")
    return ", ".join(filter(None, words)).replace("_", " ")


def capped_cost(usage: tasks.Usage) -> float:
    """What a follow-up counts for against its pull request's cap."""
    return usage.cost_usd + usage.unpriced_tokens * _USD_PER_UNPRICED_TOKEN
