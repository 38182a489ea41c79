"""The gateway's settings. docs/configuration.md describes them."""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator, Field

from taskyard.home import DEFAULT_ADDRESS, DEFAULT_SCHEDULER_ADDRESS
from taskyard_gateway.meter import DEFAULT_CALLS_PER_SECOND


def _split(value: object) -> object:
    return [each.strip() for each in value.split(",")] if isinstance(value, str) else value


Names = Annotated[list[str], BeforeValidator(_split)]


class Settings(BaseModel):
    gateway_listen: str = DEFAULT_ADDRESS
    schedulers: Names = Field([DEFAULT_SCHEDULER_ADDRESS], min_length=1)
    link_token: str = Field(min_length=32)
    rate_limit: int = Field(DEFAULT_CALLS_PER_SECOND, ge=0)
