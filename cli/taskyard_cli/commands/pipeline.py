"""Plan, work, review and merge one goal across the fleet."""

import sys
from collections.abc import Sequence
from pathlib import Path

from taskyard import AsyncClient
from taskyard._support.enums import UNFINISHED, word
from taskyard._support.protojson import from_json, to_json
from taskyard.errors import failed_precondition, not_found, quoted
from taskyard.redaction import guesser
from taskyard.v1 import pipeline_service_pb2 as api
from taskyard.v1.artifact_service_pb2 import Artifact
from taskyard.v1.log_pb2 import LOG_KIND_PROMPT, LOG_KIND_TEXT, LogEntry
from taskyard.v1.task_pb2 import Task, TaskSpec
from taskyard_cli.client.connection import with_client
from taskyard_cli.output import views
from taskyard_cli.output.formatting import age, amount, short
from taskyard_cli.output.printing import (
    in_project,
    note,
    one_line,
    print_json,
    print_json_items,
    say,
    show,
    table,
)
from taskyard_cli.output.transcript import Transcript
from taskyard_cli.parsing.filter_flags import parse_phases, phase_option
from taskyard_cli.parsing.flags import (
    PATH,
    Bounded,
    Group,
    argument,
    list_by_default,
    option,
    parsed,
    reason_option,
    switch,
)
from taskyard_cli.parsing.inputs import read_text
from taskyard_cli.parsing.pipeline_flags import with_pipeline_flags
from taskyard_cli.pipelines import tree, watching
from taskyard_cli.shared_flags import shared
from taskyard_cli.tasks.downloads import download_all, safe_path
from taskyard_cli.tasks.pull_requests import warn_without_bridge
from taskyard_cli.tasks.submission import require_executor, resolve_local_references
from taskyard_common.pipelines import MAX_GOAL_BYTES, MAX_MANIFEST_BYTES, stage_name

group = Group(
    "pipeline",
    help=f"{__doc__} Its id also works with cancel, amend, retry, reject, wait, diff, fetch and merge.",
)

pipeline_id_argument = argument("pipeline_id", "ID", "A pipeline's id, or a unique prefix of it.")
goal_argument = argument("goal", "GOAL", "What to achieve. - reads it from standard input.")


@group.command()
@goal_argument
@switch("--detach -d", "Print the id and return.")
@with_pipeline_flags
def run(spec: api.PipelineSpec, goal: str, detach: bool) -> int:
    """Start a pipeline and follow it. The exit status is 0 only if it completed. Ctrl-C leaves it running."""
    spec.goal = read_text("-", MAX_GOAL_BYTES) if goal == "-" else goal
    advice = "The pipeline may have started: see `taskyard pipeline list`."

    @with_client
    async def start_and_follow(client: AsyncClient) -> int:
        nonlocal advice
        task = await _start(client, spec)
        if detach:
            show(task, task.id)
            return 0
        name = short(task.id)
        advice = (
            f"Pipeline {name} carries on.\n"
            f"  Follow it: taskyard pipeline watch {name}\n  Stop it:   taskyard cancel {name}"
        )
        if not sys.stderr.isatty():
            note(f"Pipeline {task.id}")
        return await watching.follow(client, task.id)

    try:
        return int(start_and_follow())
    except KeyboardInterrupt:
        note(f"\nStopped following. {advice}")
        raise


async def _start(client: AsyncClient, spec: api.PipelineSpec) -> Task:
    place = TaskSpec(
        executor=spec.executor,
        repo=spec.repo,
        ref=spec.ref,
        uncommitted=spec.uncommitted,
        attachments=spec.attachments,
    )
    await require_executor(client, place)
    await resolve_local_references(client, [place])
    spec.repo, spec.ref, spec.uncommitted = place.repo, place.ref, place.uncommitted
    del spec.attachments[:]
    spec.attachments.extend(place.attachments)
    if place.HasField("git"):
        spec.git.CopyFrom(place.git)
    if place.HasField("source"):
        spec.source.CopyFrom(place.source)
        if spec.into and not spec.create:
            await _check_branch(Path(spec.repo), spec.into)
    task: Task = (await client.call(api.CreatePipelineRequest(spec=spec))).task
    await warn_without_bridge(client, [task])
    return task


async def _check_branch(repo: Path, branch: str) -> None:
    """Say now what the delivery would say after all the work."""
    from taskyard._git.command import Git

    if not await Git.as_user(repo).resolve(f"refs/heads/{branch}"):
        raise not_found(f"The repository has no branch {quoted(branch)}: check the name, or add --create")


@list_by_default(group)
@phase_option
@option("--limit", "N", "The most to list; 50 if absent.", type=Bounded(1, 1000), default=50)
@with_client
async def list_pipelines(client: AsyncClient, phase: Sequence[str], limit: int) -> None:
    """List the project's pipelines, newest first."""
    phases = parsed("--phase", parse_phases, phase)
    found = await client.call(api.ListPipelinesRequest(page_size=limit, phases=phases))
    rows = [
        [
            short(each.id),
            views.phase(each.task),
            stage_name(each.stage),
            age(each.task.created_at),
            amount(each.task.usage),
            each.task.spec.prompt,
        ]
        for each in found.pipelines
    ]
    empty = "No pipeline matches." if phases else "No pipelines. Start one with `taskyard pipeline run`."
    show(found, lambda: table(["id", "phase", "stage", "age", "used", "goal"], rows, empty))


@group.command()
@pipeline_id_argument
@with_client
async def get(client: AsyncClient, pipeline_id: str) -> None:
    """Show a pipeline's tree, and its cost by stage."""
    pipeline = await watching.get(client, pipeline_id)
    if shared.json:
        print_json(pipeline)
        return
    for line in tree.lines(pipeline):
        say(line.text, line.style)
    running = pipeline.task.status in UNFINISHED
    for text in filter(
        None, [tree.costs(pipeline), *watching.blocker_lines(pipeline)] if running else tree.ending(pipeline)
    ):
        say(in_project(text))


@group.command()
@pipeline_id_argument
@with_client
async def watch(client: AsyncClient, pipeline_id: str) -> int:
    """Follow a pipeline to its end. The exit status is 0 only if it completed."""
    return await watching.follow(client, pipeline_id)


@group.command()
@pipeline_id_argument
@with_client
async def plan(client: AsyncClient, pipeline_id: str) -> None:
    """Print the manifest. With --json it is in the form that `edit` reads."""
    pipeline = await watching.get(client, pipeline_id)
    name, manifest = short(pipeline.id), pipeline.manifest
    if not manifest.version:
        raise failed_precondition(
            f"Pipeline {name} has no plan: `taskyard pipeline get {name}` shows where it stands"
        )
    if shared.json:
        print_json(manifest)
        return
    say(f"Version {manifest.version}", "dim")
    for added in pipeline.task.amendments:  # Approving the plan passes these on to its workers.
        say(f"\nAdded to the goal by {added.actor}", "bold")
        say("  " + added.text.replace("\n", "\n  "))
    for each in manifest.subtasks:
        needs, after = (
            f"{verb} {', '.join(names)}" if names else ""
            for verb, names in (("needs", each.needs), ("after", each.after))
        )
        say(f"\n{each.name} ({'; '.join(filter(None, (each.executor, needs, after)))})", "bold")
        say("  " + each.prompt.replace("\n", "\n  "))
    if pipeline.plan_awaits_approval:
        note(f"\nApprove it: taskyard pipeline approve {name} --version {manifest.version}")
        note(f"Change it:  save it with --json, edit the file, and run taskyard pipeline edit {name} FILE")


@group.command()
@pipeline_id_argument
@argument("file", "FILE", "What `plan --json` printed, edited. - reads stdin.")
@with_client
async def edit(client: AsyncClient, pipeline_id: str, file: str) -> None:
    """Replace a plan that waits for approval. The new version waits too."""
    manifest = from_json(read_text(file, 4 * MAX_MANIFEST_BYTES), api.Manifest())
    made = (await client.call(api.EditPlanRequest(id=pipeline_id, manifest=manifest))).manifest
    show(
        made,
        in_project(f"Saved. Next: taskyard pipeline approve {short(pipeline_id)} --version {made.version}"),
    )


@group.command()
@pipeline_id_argument
@option("--version", "N", "The version that you read. Any other is refused.", type=Bounded(1), required=True)
@reason_option
@with_client
async def approve(client: AsyncClient, pipeline_id: str, version: int, reason: str) -> None:
    """Approve one version of a plan."""
    task = (await client.call(api.ApprovePlanRequest(id=pipeline_id, version=version, reason=reason))).task
    show(task, f"Approved version {version} of the plan of {short(task.id)}.")


@group.command()
@pipeline_id_argument
@switch("--full", "Print each step's whole log, with every turn and tool.")
@with_client
async def conversation(client: AsyncClient, pipeline_id: str, full: bool) -> None:
    """Print every stage's prompt and answer, in order."""
    exchanges = client.pages(api.ListExchangesRequest(id=pipeline_id), "exchanges")
    if shared.json:
        await print_json_items("exchanges", exchanges)
        return
    async for each in exchanges:
        view = Transcript(sys.stdout, brief=False)
        about = ", ".join([short(each.task_id), each.executor, word(each, "status")])
        view.line(one_line(f"=== {tree.title(each.step)} {each.step.subtask} ({about})"), "cyan")
        if full:
            async for entry in client.logs(each.task_id):
                view.add(entry)
        else:
            view.add(LogEntry(kind=LOG_KIND_PROMPT, text=each.prompt))
            view.add(LogEntry(kind=LOG_KIND_TEXT, text=f"\n{guesser.text(each.answer)}"))
        if each.HasField("failure"):
            view.line(views.failure(each.failure), "red")
        view.line("")


@group.command()
@pipeline_id_argument
@option("--download -o", "DIR", "Save the index and the files here.", type=PATH)
@switch("--force", "Replace files that exist.")
@with_client
async def artifacts(client: AsyncClient, pipeline_id: str, download: Path | None, force: bool) -> None:
    """Print artifacts.json: one index of the files that all steps made."""
    found = [
        each async for each in client.pages(api.ListPipelineArtifactsRequest(id=pipeline_id), "artifacts")
    ]
    index = api.ListPipelineArtifactsResponse(artifacts=found)
    if download is None:
        print_json(index)
        return
    saved = safe_path(Artifact(name="artifacts.json"), download, force)
    files = (each.artifact for each in found)
    by_step = [Artifact(id=file.id, name=f"{short(file.task_id)}/{file.name}") for file in files]
    await download_all(client, by_step, download, force)
    download.mkdir(parents=True, exist_ok=True)
    saved.write_text(to_json(index, 2) + "\n", encoding="utf-8")
    show(index, str(saved))
