"""The tools' parameters, with the descriptions that the model reads."""

from typing import Annotated, Literal

from pydantic import Field

TaskId = Annotated[str, Field(description="The id of a task or pipeline, or a unique prefix of it.")]
Executor = Annotated[str, Field(description="What runs it, such as codex. `status` lists them.")]
Repo = Annotated[str, Field(description="A git URL or local path. Without one it runs in an empty folder.")]
Ref = Annotated[str, Field(description="The branch, tag or commit to start from. The default is HEAD.")]
Verify = Annotated[list[str] | None, Field(description="Shell commands that must pass on the result.")]
Key = Annotated[str, Field(description="An idempotency key: calling again with it gives the first task.")]
Dollars = Annotated[float, Field(ge=0, description="The most to spend, in US dollars. 0 is no limit.")]
Pr = Annotated[bool, Field(description="Open a pull request with the work, and follow it until it merges.")]
NoQuestions = Annotated[bool, Field(description="Nobody will answer: the agent must decide or give up.")]
Offset = Annotated[int, Field(ge=0, le=2**40, description="The next_offset of the call before.")]
Model = Annotated[str, Field(description="The executor's model. The default is its own.")]
Effort = Annotated[str, Field(description="How hard the model thinks, such as low or high.")]
Attach = Annotated[list[str] | None, Field(description="Paths of screenshots or documents for the agent.")]
Uncommitted = Annotated[bool, Field(description="Start from the local repository's working tree as it is.")]
Status = Literal["pending", "processing", "completed", "failed", "cancelled"]
Phase = Literal[
    "awaiting_approval",
    "needs_input",
    "awaiting_pick",
    "blocked",
    "scheduled",
    "retrying",
    "queued",
    "running",
    "completed",
    "failed",
    "cancelled",
]
