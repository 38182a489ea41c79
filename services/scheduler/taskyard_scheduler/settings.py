"""The scheduler's settings. docs/configuration.md describes them."""

from typing import Annotated

from pydantic import BaseModel, Field

from taskyard.home import DEFAULT_SCHEDULER_ADDRESS
from taskyard_scheduler.core.state import Policy

Secret = Annotated[str, Field(min_length=32)]


class Settings(BaseModel):
    scheduler_listen: str = DEFAULT_SCHEDULER_ADDRESS
    database: str = ""
    link_token: Secret
    token: Secret | None = None
    node_token: Secret | None = None
    lease_seconds: float = Field(Policy.lease_seconds, ge=0.2, le=3600)
    max_backlog: int = Field(Policy.max_backlog, gt=0)

    @property
    def policy(self) -> Policy:
        return Policy(self.lease_seconds, self.max_backlog)
