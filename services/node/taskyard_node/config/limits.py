"""The `[limits]` table of the node's config file."""

from typing import Annotated

from pydantic import BaseModel, ByteSize, ConfigDict, Field

# Below these, not even a shell starts under its supervisor.
Size = Annotated[ByteSize, Field(ge=16 * 10**6)]


class LimitsConfig(BaseModel):
    """Caps for each attempt."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    memory: Size | None = None
    processes: int | None = Field(default=None, ge=8, le=4_000_000)
    disk: Annotated[ByteSize, Field(gt=0)] | None = None
    wrap_up_seconds: float = Field(default=60, gt=0)
