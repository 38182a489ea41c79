"""Any agent that speaks the Agent Client Protocol on its standard streams."""

import json
from pathlib import Path
from typing import Annotated, Any, cast

import acp
from acp import schema
from pydantic import Field

from taskyard.v1.task_pb2 import (
    FAILURE_CODE_CREDENTIAL_REJECTED,
    FAILURE_CODE_EXECUTOR_FAILED,
    FAILURE_CODE_QUOTA_EXCEEDED,
)
from taskyard_node.agents import history
from taskyard_node.agents.agent import Agent, Invocation
from taskyard_node.agents.channel import Channel
from taskyard_node.agents.failures import model_failure
from taskyard_node.agents.keys.cover import Cover
from taskyard_node.agents.logins.login import Login
from taskyard_node.agents.logins.renewer import Renewal
from taskyard_node.agents.repository_config import agents_behind, refuse_plugins
from taskyard_node.agents.settings import AgentConfig
from taskyard_node.agents.task_options import asked
from taskyard_node.agents.turn import Turn, as_text
from taskyard_node.contract import AttemptFailed, Run
from taskyard_node.executors.acp.events import Client
from taskyard_node.executors.acp.keys import KeyVariable, withhold
from taskyard_node.executors.acp.models import choose_model
from taskyard_node.executors.acp.options import Options, image_blocks, set_effort

_CODES = {-32000: FAILURE_CODE_CREDENTIAL_REJECTED, -32003: FAILURE_CODE_QUOTA_EXCEEDED}
_ASK = json.dumps(dict.fromkeys(("bash", "webfetch"), "ask"))
_GO_ON = (
    "You were interrupted only to read your cost so far. Go on with the task from where you stopped. "
    "If you had finished, repeat your answer."
)


class Config(AgentConfig):
    repository_plugins: bool = False
    keys: list[KeyVariable] = Field(default=[])
    login_files: list[Annotated[str, Field(pattern=r"^~(/\.?[^./][^/]*)+$")]] = Field(default=[])


class AcpAgent(Agent[Config]):
    how_to_log_in = "name its key in pass_env, or its login file in login_files"

    def __init__(self, config: Config, folder: Path) -> None:
        super().__init__(config)
        files = {file.removeprefix("~/"): Path(file) for file in config.login_files}
        self.login = Login(files, folder, self.renewal)
        # Whether an agent reports a cost shows only at a turn's end. Later tasks need not pay to find out.
        self._costless_models: set[str] = set()

    def lacks_login(self) -> bool:
        return bool(self.login.files) and not self.login.read()

    def withhold(self, cover: Cover, run: Run | None) -> None:
        agent, *others = agents_behind([*self.config.command, *self.config.args])
        model = (run and asked(run).model) or self.config.model
        withhold(cover, "" if others else agent, self.env, self.config.keys, self.login, model)

    def renewal(self, home: Path) -> Renewal:
        env = {"OPENCODE_PERMISSION": _ASK} | self._variables()
        return Renewal(*self.unconfined_command(self.config.args, env), "acp", self.config.model)

    def resumable(self, run: Run) -> bool:
        return bool(history.load(run))

    def launch(self, run: Run) -> Invocation:
        if not self.config.repository_plugins:
            refuse_plugins(run.access.cwd, agents_behind([*self.config.command, *self.config.args]))
        # Otherwise OpenCode asks no permission, so the node would have none to refuse.
        asking = {"OPENCODE_PERMISSION": _ASK} if self.keeps_own_sandbox(run) else {}
        return Invocation(self.config.args, asking | self._variables())

    async def converse(self, turn: Turn, channel: Channel, prompt: str) -> int:
        if (model := asked(turn.run).model) in self._costless_models and turn.lacks_cost:
            turn.leave_unpriced()
        client = Client(turn, channel, cautious=self.keeps_own_sandbox(turn.run))
        agent = acp.connect_to_agent(cast(acp.Client, client), client)
        try:
            reason = await self._prompt(agent, client, turn, prompt)
        except (acp.RequestError, ConnectionError) as error:
            if client.fault:
                raise client.fault from None
            raise _failure(error) if isinstance(error, acp.RequestError) else await channel.died() from error
        finally:
            await agent.close()
        if reason != "end_turn":
            raise AttemptFailed(
                FAILURE_CODE_EXECUTOR_FAILED, f"{self.name} stopped before it finished: {reason}"
            )
        if not client.heard:
            raise AttemptFailed(
                FAILURE_CODE_EXECUTOR_FAILED, f"{self.name} ended without a word or a tool call"
            )
        if turn.lacks_cost:
            self._costless_models.add(model)
            turn.leave_unpriced()
        else:
            self._costless_models.discard(model)
        return await channel.finish()

    async def save_conversation(self, run: Run, into: Path) -> bool:
        return await history.save(run, into)

    async def restore_conversation(self, run: Run, saved: Path) -> None:
        await history.restore(run, saved)

    def _variables(self) -> dict[str, str]:
        return {"OPENCODE_DISABLE_PROJECT_CONFIG": "1"} | self.env

    async def _prompt(self, agent: acp.Agent, client: Client, turn: Turn, prompt: str) -> str:
        run, conversation = turn.run, turn.run.conversation
        earlier = history.load(run) if conversation.id else []
        about = schema.Implementation(name="taskyard", version="1")
        offered = (await agent.initialize(acp.PROTOCOL_VERSION, client_info=about)).agent_capabilities
        text = prompt
        options = await _load(agent, run) if earlier and offered and offered.load_session else None
        if options is None:
            if conversation.id:
                # The messages lack what tools answered, and a full disk may have lost them all.
                text = history.from_the_start(run, _retold(earlier, prompt) if earlier else prompt)
            session = await agent.new_session(cwd=_cwd(run), mcp_servers=_servers(run))
            conversation.id, options = session.session_id, session.config_options or []
            conversation.usage.Clear()
            conversation.images_seen.clear()
            if earlier:
                await turn.notice(f"{self.name} starts a new session, and is given the earlier messages")
        if model := asked(run).model or self.config.model:
            options = await choose_model(agent, conversation.id, model, options) or options
        await set_effort(agent, run, options)
        images = await image_blocks(turn, offered)
        client.begin([*earlier, {"role": "user", "content": prompt}])
        if text.lstrip().startswith("/"):  # The protocol takes that for one of the agent's own commands.
            text = f"Task: {text}"
        return await _until_done(agent, client, turn, text, images)


async def _until_done(agent: acp.Agent, client: Client, turn: Turn, text: str, images: list[Any]) -> str:
    while True:
        blocks = [*images, schema.TextContentBlock(type="text", text=text)]
        try:
            reason = (await agent.prompt(session_id=turn.run.conversation.id, prompt=blocks)).stop_reason
        finally:
            await client.end_message()
        # Some agents end a cancelled turn as if they had finished.
        if not (client.cost_checks.has_stopped and reason in ("cancelled", "end_turn")):
            return reason
        client.cost_checks.go_on()
        text, images = _GO_ON, []
        await turn.notice("Stopped the agent for a moment, to learn its cost")


def _cwd(run: Run) -> str:
    return str(run.access.inside(run.access.cwd))


def _servers(run: Run) -> list[Any]:
    if not (server := run.tool_server):
        return []
    program, *args = server.command
    return [schema.McpServerStdio(name=server.name, command=program, args=args, env=[])]


async def _load(agent: acp.Agent, run: Run) -> Options | None:
    """The session's options, or None if the agent cannot load it."""
    try:
        loaded = await agent.load_session(
            cwd=_cwd(run), session_id=run.conversation.id, mcp_servers=_servers(run)
        )
    except acp.RequestError:
        return None
    return (loaded and loaded.config_options) or []


def _retold(earlier: list[history.Message], prompt: str) -> str:
    messages = "\n\n".join(f"[{message['role']}]\n{message['content']}" for message in earlier)
    return f"This conversation began elsewhere. Its messages so far:\n\n{messages}\n\n[user]\n{prompt}"


def _failure(error: acp.RequestError) -> AttemptFailed:
    message = as_text(str(error).removeprefix("Internal error: "))
    if error.data:
        message += f" {as_text(error.data)}"
    return model_failure(message, code=_CODES.get(error.code))


def create(name: str, config: Config, folder: Path) -> AcpAgent:
    return AcpAgent(config, folder)
