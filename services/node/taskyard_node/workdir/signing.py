"""How a node signs the commits that it lands."""

from pydantic import BaseModel, ConfigDict


class Signing(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)
