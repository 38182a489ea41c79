"""The top level of the node's config file."""

import socket
from typing import Annotated, Literal

from pydantic import BaseModel, ByteSize, ConfigDict, Field

from taskyard_node.config.limits import LimitsConfig
from taskyard_node.config.repositories import RepositoryConfig
from taskyard_node.contract import AllowedHosts, ExecutorConfig

IsolationMode = Literal["sandbox", "container", "host"]


class NodeConfig(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    name: str = Field(default_factory=socket.gethostname, min_length=1)
    machine: str = Field(default_factory=socket.gethostname, min_length=1)
    slots: int = Field(default=4, ge=1, le=10_000)
    capabilities: list[str] = []
    cost: float = Field(default=1.0, ge=0)
    repos: list[str] = []
    isolation: IsolationMode = "sandbox"
    free_form_checks: bool | None = None
    checkpoint_seconds: float = Field(default=300, gt=0)
    question_grace_seconds: float = Field(default=30, ge=0, le=3600)
    drain_seconds: float = Field(default=20, ge=0)
    allow_hosts: AllowedHosts = []
    open_network: Literal["asked", "never", "always"] = "asked"
    disk_budget: ByteSize | None = None
    limits: LimitsConfig = LimitsConfig()
    checks: dict[str, Annotated[str | list[str], Field(min_length=1)]] = {}
    executors: dict[str, ExecutorConfig] = {}
    repositories: dict[str, RepositoryConfig] = {}

    @property
    def runs_any_check(self) -> bool:
        """A free-form check is a shell for the submitter, which a host node gives only if told to."""
        return self.isolation != "host" if self.free_form_checks is None else self.free_form_checks
