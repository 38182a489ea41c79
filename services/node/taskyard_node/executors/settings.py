"""The settings that executors of several kinds share."""

import os
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, field_validator

from taskyard_common.addresses import AllowList


def _parsed(entries: list[str]) -> list[str]:
    AllowList(entries)
    return entries


AllowedHosts = Annotated[list[str], AfterValidator(_parsed)]


class ExecutorConfig(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    kind: str
    account: str = ""

    @field_validator("account")
    @classmethod
    def _has_no_slash(cls, account: str) -> str:
        if "/" in account:
            raise ValueError("the gateway refuses an account with a slash")
        return account


class ProcessConfig(ExecutorConfig):
    """For executors that start a process. Checks and the setup command get neither pass_env nor env."""

    pass_env: list[str] = []
    env: dict[str, str] = {}
    allow_hosts: AllowedHosts = []

    def environment(self) -> dict[str, str]:
        return {name: os.environ[name] for name in self.pass_env if name in os.environ} | self.env
