"""The scheduler's settings. docs/configuration.md describes them."""

import math
from typing import Annotated

from pydantic import BaseModel, Field

from taskyard.home import DEFAULT_SCHEDULER_ADDRESS
from taskyard_scheduler.core.model.project import DAY
from taskyard_scheduler.core.model.state import Policy
from taskyard_scheduler.retention import Periods

Secret = Annotated[str, Field(min_length=32)]
Days = Annotated[float, Field(gt=0)]


class Settings(BaseModel):
    scheduler_listen: str = DEFAULT_SCHEDULER_ADDRESS
    database: str = ""
    link_token: Secret
    token: Secret | None = None
    node_token: Secret | None = None
    lease_seconds: float = Field(Policy.lease_seconds, ge=0.2, le=3600)
    max_backlog: int = Field(Policy.max_backlog, gt=0)
    keep_tasks_days: Days | None = None
    keep_logs_days: Days | None = None
    keep_artifacts_days: Days | None = None
    artifact_store: str = Field("", pattern=r"^(s3://[^/]+(/.*)?)?$")
    s3_endpoint: str = Field("", pattern=r"^(https?://.+)?$")

    @property
    def periods(self) -> Periods:
        days = (self.keep_tasks_days, self.keep_logs_days, self.keep_artifacts_days)
        return Periods(*(math.inf if each is None else each * DAY for each in days))

    @property
    def policy(self) -> Policy:
        return Policy(self.lease_seconds, self.max_backlog)
