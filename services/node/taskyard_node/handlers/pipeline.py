"""The handlers of a pipeline's plan, review and merge stages."""

import json
import re
from contextlib import AsyncExitStack

from taskyard._support.limits import KIB
from taskyard.v1.task_pb2 import (
    FAILURE_CODE_INVALID_OUTPUT,
    FAILURE_CODE_MERGE_CONFLICT,
    Result,
)
from taskyard_node.contract import AttemptFailed
from taskyard_node.handlers.task import Handler
from taskyard_node.landing.branch import check_destination
from taskyard_node.task_io import prompts
from taskyard_node.task_io.results import set_data, storable
from taskyard_node.workdir.repository import RepositoryWorkdir

_DIFF_BYTES = 96 * KIB
_FENCED = re.compile(r"```\w*\s(.*)```", re.DOTALL)


class PlanHandler(Handler):
    async def run(self, dependency_summary: str, cleanup: AsyncExitStack) -> None:
        if self._spec.step.into and isinstance(self._workdir, RepositoryWorkdir):
            await check_destination(self._workdir, self._spec)
        await super().run(dependency_summary, cleanup)


class ReviewHandler(Handler):
    async def _first_prompt(self, dependency_summary: str) -> str:
        workdir, base = self._workdir, self._spec.step.base_sha
        if base and isinstance(workdir, RepositoryWorkdir):
            patch, whole = await workdir.patch_since(base, _DIFF_BYTES)
            dependency_summary += prompts.change(patch, "" if whole else base)
            if not whole:
                self._attempt.note(f"The reviewer was shown the first {_DIFF_BYTES // KIB} KiB of the diff")
        return await super()._first_prompt(dependency_summary)

    async def _commit_and_check(self, rounds: int) -> None:
        """JSON amid prose may be a quotation, or a verdict that the prose goes on to withdraw."""
        if not self._answer.HasField("data"):
            text = self._answer.output.strip().removeprefix("\ufeff")
            text = (fenced[1] if (fenced := _FENCED.fullmatch(text)) else text).strip()
            try:
                json.loads(text)
            except (ValueError, RecursionError):
                message = "The verdict is not one JSON object with nothing around it"
                raise AttemptFailed(FAILURE_CODE_INVALID_OUTPUT, message) from None
        await super()._commit_and_check(rounds)


class MergeHandler(Handler):
    """The workdir opens with the commits merged, so the executor is needed only if that went wrong."""

    _asked = False
    _conflicts: list[str]

    async def _first_prompt(self, dependency_summary: str) -> str:
        self._asked, self._conflicts = True, [storable(path) for path in self._workdir.conflicts[:50]]
        if self._spec.step.round > 1:  # Its reviewer wants changes.
            return await super()._first_prompt(dependency_summary)
        try:
            await self._commit_and_check(rounds=1)
        except AttemptFailed as failed:
            if not (request := self._request_for_repair(failed)):
                raise
            prompt = await super()._first_prompt(dependency_summary)
            told = failed.failure.code == FAILURE_CODE_MERGE_CONFLICT
            return prompt if told else prompts.joined(prompt, request)
        # A checkpoint holds what the executor did in an earlier attempt.
        self._asked = bool(self._attempt.assignment.checkpoint.commit_sha)
        how = "were merged and fixed" if self._asked else "merged cleanly"
        self._answer = Result(output=f"The subtasks' commits {how}.")
        return ""

    async def wrap_up(self) -> None:
        """If the executor had a hand in it, tell the scheduler what git alone made, for the reviewer."""
        await super().wrap_up()
        result = self._attempt.report.result
        result.ClearField("data")
        if self._asked and isinstance(workdir := self._workdir, RepositoryWorkdir):
            # A commit with conflict markers is not in the outcome's history.
            merged = "" if workdir.start.conflicted_parents else workdir.start.base
            set_data(result, {"merged_sha": merged, "conflicts": self._conflicts})

    async def _save_checkpoint(self, ending: str, published: Result | None = None) -> None:
        """The result is measured from the pipeline's start, and a checkpoint must be from this task's."""
        await super()._save_checkpoint(ending)
