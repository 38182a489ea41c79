"""Agents that misbehave, played by a script."""

import asyncio
import os
import sys
import time
import tracemalloc
from dataclasses import replace
from pathlib import Path

import pytest

from taskyard._support.limits import MIB
from taskyard_node.contract import AttemptFailed
from tests.node.agents.attempt import attempt, code_of, create
from tests.support.waiting import eventually

FAKE = Path(__file__).with_name("fake_claude.py")


def fake(**settings):
    return create({"kind": "claude", "command": [sys.executable, str(FAKE)], "readable": [FAKE], **settings})


async def test_silence_stalls_but_a_pause_does_not(tmp_path):
    async with attempt(tmp_path) as run:
        run.elapsed = lambda: 0
        turn = asyncio.create_task(fake(stall_seconds=0.2).turn(run, "be silent"))
        await eventually(lambda: len(run.logged("STDERR")) > 5 or turn.done())
        assert not turn.done()

        run.elapsed = time.monotonic
        with pytest.raises(AttemptFailed, match="stall_seconds") as caught:
            await turn
        assert code_of(caught.value) == "STALLED"


async def test_long_lines_take_bounded_memory(tmp_path):
    async with attempt(tmp_path) as run:
        tracemalloc.start()
        try:
            result = await fake().turn(run, "write long lines")
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        assert result.output == "half a pair: ?"
        assert [len(text) for text in run.logged("TOOL_RESULT")] == [9 * MIB]
        assert run.logged("NOTICE")[0].startswith("Skipped a line of over 16 MiB")
        assert run.logged("STDOUT") == ["not JSON \ufffd\n", "[1]\n"]
        assert peak < 64 * MIB


@pytest.mark.parametrize(
    ("prompt", "code", "words"),
    [
        ("fail as a success", "TRANSIENT", "Overloaded"),
        ("run out of turns", "EXECUTOR_FAILED", "error_max_turns"),
        ("leave early", "EXECUTOR_FAILED", "status 0 before it finished: Unauthorized change"),
        ("talk nonsense", "EXECUTOR_FAILED", "cannot read"),
    ],
)
async def test_exit_status_zero_is_not_success(tmp_path, prompt, code, words):
    async with attempt(tmp_path) as run:
        with pytest.raises(AttemptFailed, match=words) as caught:
            await fake().turn(run, prompt)
        assert code_of(caught.value) == code


@pytest.mark.parametrize("conversation", ["dead", "../../elsewhere"])
async def test_a_dead_conversation_gets_one_fresh_start_with_the_whole_task(tmp_path, conversation):
    async with attempt(tmp_path, prompt="The task") as run:
        run.assignment.amendments.append("An amendment")
        run.conversation.id, run.conversation.usage.input_tokens = conversation, 5000
        result = await fake().turn(run, "The checks failed")
        assert result.output == "The task\n\nAn amendment\n\nThe checks failed"
        assert (run.conversation.id, len(run.logged("NOTICE"))) == ("alive", 1)
        assert run.charged("input_tokens") == 1000


async def test_totals_that_carry_over_a_resume_are_charged_once(tmp_path):
    async with attempt(tmp_path) as run:
        await fake().turn(run, "one")
        await fake().turn(run, "two")
        assert (run.charged("input_tokens"), run.charged("cost_usd")) == (1800, pytest.approx(1.8))


async def test_an_amendment_that_the_agent_never_took_is_kept(tmp_path):
    async with attempt(tmp_path) as run:
        for text in ("one", "two"):
            run.amendments.put_nowait(text)
        with pytest.raises(AttemptFailed):
            await fake().turn(run, "ignore amendments")
        assert [run.amendments.get_nowait() for _ in range(run.amendments.qsize())] == ["one", "two"]


async def test_a_saved_conversation_has_whole_lines_and_follows_no_link(tmp_path):
    agent, saved, outside = (
        fake(env={"ANTHROPIC_API_KEY": "dummy-secret"}),
        tmp_path / "saved",
        tmp_path / "out",
    )
    outside.mkdir()
    (outside / "alive.jsonl").write_text("the operator's\n")
    async with attempt(tmp_path) as run:
        run.conversation.id = "alive"
        project = run.access.home / ".claude/projects/p"
        project.mkdir(parents=True)
        file = project / "alive.jsonl"
        file.write_text('"whole"\n{"half')
        assert await agent.save_conversation(run, saved)
        assert saved.read_text() == '"whole"\n'

        for plant in (lambda: file.symlink_to(outside / "alive.jsonl"), lambda: os.mkfifo(file)):
            file.unlink()
            plant()
            assert not await agent.save_conversation(run, saved)
        project.rename(run.access.home / "moved")
        project.symlink_to(outside)
        assert not await agent.save_conversation(run, saved)

        (run.access.home / ".claude").rename(run.access.home / "old")
        (run.access.home / ".claude").symlink_to(outside)
        with pytest.raises(OSError):
            await agent.restore_conversation(run, saved)
        with pytest.raises(AttemptFailed, match="Cannot configure"):
            await agent.turn(run, "go")
        assert [path.name for path in outside.iterdir()] == ["alive.jsonl"]


async def test_a_missing_program_is_named():
    assert (
        "no-such-agent was not found"
        in await create({"kind": "acp", "command": ["no-such-agent"]}).diagnose()
    )


async def test_a_failure_says_if_the_sandbox_blocks_the_model(tmp_path):
    for allowed, is_named in [([], True), (["127.0.0.1:81"], False)]:
        async with attempt(tmp_path) as run:
            run.access = replace(run.access, allow_hosts=[])
            with pytest.raises(AttemptFailed) as caught:
                await fake(base_url="http://127.0.0.1:81", allow_hosts=allowed).turn(run, "fail as a success")
        assert ('add "127.0.0.1:81" to allow_hosts' in caught.value.failure.message) == is_named
