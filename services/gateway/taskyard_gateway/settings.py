"""The gateway's settings. docs/configuration.md describes them."""

from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field

from taskyard.home import DEFAULT_ADDRESS, DEFAULT_HTTP_ADDRESS, DEFAULT_SCHEDULER_ADDRESS
from taskyard_gateway.meter import DEFAULT_CALLS_PER_SECOND


def _split(value: object) -> object:
    return [each.strip() for each in value.split(",")] if isinstance(value, str) else value


def _without_path(url: str) -> str:
    if urlsplit(url).path.rstrip("/") not in ("", "/panel"):
        raise ValueError("give a scheme and a host with no path, such as https://yard.example.com")
    return url


Names = Annotated[list[str], BeforeValidator(_split)]


class Settings(BaseModel):
    gateway_listen: str = DEFAULT_ADDRESS
    http_listen: str = DEFAULT_HTTP_ADDRESS
    http_hosts: Names = []
    http_url: Annotated[str, AfterValidator(_without_path)] = ""
    drain_seconds: float = Field(0, ge=0, le=3600)
    schedulers: Names = Field([DEFAULT_SCHEDULER_ADDRESS], min_length=1)
    link_token: str = Field(min_length=32)
    rate_limit: int = Field(DEFAULT_CALLS_PER_SECOND, ge=0)
