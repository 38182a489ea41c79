"""The settings of agent executors."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field, field_validator

from taskyard.v1.task_pb2 import Usage
from taskyard_node.contract import ExecutorConfig, Permissions, ProcessConfig

Price = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Names = Annotated[list[Annotated[str, Field(pattern=r"^\S{1,255}$")]], Field(max_length=100)]
BaseUrl = Annotated[str, Field(pattern=r"^https?://\S+$")]


class Prices(BaseModel):
    """US dollars for a million tokens."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    input: Price
    output: Price
    cached_input: Price | None = None

    def cost(self, usage: Usage) -> float:
        cached = usage.cached_input_tokens
        cached_price = self.input if self.cached_input is None else self.cached_input
        read = (usage.input_tokens - cached) * self.input + cached * cached_price
        return (read + usage.output_tokens * self.output) / 1e6


class ModelConfig(ExecutorConfig):
    usual_efforts: ClassVar[Sequence[str]] = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
    #: Whether the agent may know what a call costs without `prices`.
    reports_cost: ClassVar[bool] = True

    model: str = ""
    prices: Prices | None = None
    models: Names | None = None
    efforts: Names | None = None
    model_prices: dict[str, Prices] = Field(default={}, max_length=100)
    # Longer than the ten minutes for which an agent may wait on one quiet command.
    stall_seconds: float = Field(default=900, gt=0, allow_inf_nan=False)

    def allowed_models(self) -> Sequence[str]:
        """An operator who has given prices counts on them, so by default a task cannot get around them."""
        unlisted = [] if self.prices or self.model_prices else ["*"]
        listed = unlisted if self.models is None else self.models
        return list(dict.fromkeys(filter(None, [self.model, *self.model_prices, *listed])))

    def allowed_efforts(self) -> Sequence[str]:
        return self.usual_efforts if self.efforts is None else self.efforts

    def prices_for(self, asked: str) -> Prices | None:
        model = asked or self.model
        return self.model_prices.get(model, self.prices if model == self.model else None)


class AgentConfig(ModelConfig, ProcessConfig):
    command: list[str] = Field(min_length=1)
    args: list[str] = Field(default=[])
    readable: list[Path] = Field(default=[])
    own_sandbox: bool = True
    expose_key: bool = False
    resume: bool = True

    def permissions(self) -> Permissions:
        return Permissions(self.pass_env, self.allow_hosts, self.readable)


class CliConfig(AgentConfig):
    login_name: ClassVar[str] = "auth.json"

    base_url: BaseUrl | None = None
    login: Path | None = None
    retries: int = Field(default=2, ge=0, le=10)
    #: None allows them in a sandbox or a container, if the model's key is kept outside.
    repository_plugins: bool | None = None
    personal_files: bool = False
    personal_mcp_servers: list[str] = Field(default=[])
    settings: dict[str, Any] = Field(default={})

    @field_validator("login")
    @classmethod
    def _is_the_clis_own(cls, file: Path | None) -> Path | None:
        if file and file.name != cls.login_name:
            raise ValueError(f"name the {cls.login_name} that the CLI wrote; it renews no other file")
        return file


def merged(*tables: dict[str, Any]) -> dict[str, Any]:
    """Nested tables laid over each other; the last wins."""
    result: dict[str, Any] = {}
    for table in tables:
        for key, value in table.items():
            both = isinstance(value, dict) and isinstance(result.get(key), dict)
            result[key] = merged(result[key], value) if both else value
    return result
