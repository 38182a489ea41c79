"""The flags that every forge's bridge has."""

import math
import re
from dataclasses import dataclass
from typing import Any, Self

from taskyard.errors import invalid, quoted
from taskyard_integrations.bridge.http import base_url
from taskyard_integrations.contract import BridgeContext, Flag

FLAGS = [
    Flag("--issue-label", "NAME", "The label that asks for a task; taskyard if absent.", default="taskyard"),
    Flag("--pipeline-label", "NAME", "The label that asks for a pipeline; ISSUE_LABEL:pipeline if absent."),
    Flag("--push-url", "URL", "Where to push, if not the repository's HTTPS URL.", default=""),
    Flag("--allow-workflows", "", "Also push commits that change CI workflows.", bool),
    Flag("--max-rounds", "N", "The most follow-ups that one pull request causes; 10 if absent.", int, 10),
    Flag("--max-cost", "USD", "The most that those may cost together; 20 if absent.", default="20"),
]


@dataclass(frozen=True)
class Settings:
    url: str
    repository: str
    # Whether each label asks for a pipeline. The first is that for a task.
    labels: dict[str, bool]
    push_url: str
    allow_workflows: bool
    max_rounds: int
    max_cost: float
    poll: float
    console_url: str
    # For issues, and for the pull requests of tasks that ran a command.
    executor: str

    @classmethod
    def of(cls, context: BridgeContext, url: str, repository: str, **flags: Any) -> Self:
        url, repository, label = base_url(url), repository.removesuffix(".git"), flags["issue_label"]
        if not re.fullmatch(r"(?!\.+/)[\w.-]{1,40}/(?!\.+$)[\w.-]{1,100}", repository, re.ASCII):
            raise invalid(f"{quoted(repository)} is not a repository: write it as OWNER/NAME")
        labels = {label: False, flags["pipeline_label"] or f"{label}:pipeline": True}
        if len({name.casefold() for name in labels if name.strip() and "," not in name}) < 2:
            raise invalid("The two labels will not do: give each a name of its own, without commas")
        if flags["max_rounds"] < 0:
            raise invalid("--max-rounds is below zero: give 0 to only open and watch pull requests")
        return cls(
            url=url,
            repository=repository,
            labels=labels,
            push_url=flags["push_url"] or f"{url}/{repository}.git",
            allow_workflows=flags["allow_workflows"],
            max_rounds=flags["max_rounds"],
            max_cost=_dollars(flags["max_cost"]),
            poll=context.poll_seconds,
            console_url=context.console_url,
            executor=context.template.executor,
        )

    @property
    def address(self) -> str:
        return f"{self.url.partition('://')[2]}/{self.repository}".lower()

    @property
    def clone_url(self) -> str:
        return f"{self.url}/{self.repository}.git"


def _dollars(text: str) -> float:
    try:
        amount = float(text.removeprefix("$"))
    except ValueError:
        amount = math.nan
    if not 0 < amount < math.inf:
        raise invalid(f"--max-cost {quoted(text)} is not an amount: give US dollars above zero, such as 20")
    return amount
