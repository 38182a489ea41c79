"""Answer a task's question.

The task goes on where it stopped, with no attempt spent, even if it has failed for want of the answer.
`taskyard list --phase needs_input` shows the tasks that ask.
"""

import click

from taskyard import AsyncClient
from taskyard._support.limits import MAX_ANSWER_BYTES
from taskyard.errors import quoted
from taskyard_cli.client.connection import with_client
from taskyard_cli.output.formatting import short
from taskyard_cli.output.printing import note, show
from taskyard_cli.parsing.flags import NON_EMPTY, WrongUsage, argument, option, task_id_argument
from taskyard_cli.parsing.inputs import read_text
from taskyard_cli.tasks.answering import prompt_for, show_question
from taskyard_cli.tasks.terminal import has_terminal, read_reply


@click.command(help=__doc__)
@task_id_argument
@argument(
    "text",
    "[TEXT]",
    "The answer, or a choice's number. - reads standard input. On a terminal it is asked for if absent.",
    required=False,
)
@option("--question", "ID", "Answer only the question with this id, and not a newer one.", type=NON_EMPTY)
@with_client
async def answer(client: AsyncClient, task_id: str, text: str | None, question: str | None) -> None:
    if text is None:
        task = await client.get(task_id)
        if not task.HasField("question"):
            raise WrongUsage(f"Task {short(task.id)} has no open question: see `taskyard explain {task_id}`")
        show_question(task.question)
        if not has_terminal():
            raise WrongUsage(f"The answer is missing: run `taskyard answer {task_id} TEXT`")
        if not (text := await read_reply(prompt_for(task.question))):
            return
        question = question or task.question.id
    elif text == "-":
        text = read_text("-", MAX_ANSWER_BYTES)
    done = await client.answer(task_id, text, question or "")
    name, given = short(done.task.id), done.question
    if given.id:
        show(done, f"Answered {quoted(given.text)} with {quoted(given.answer.text)}. Task {name} goes on.")
    else:
        show(done, f"Task {name} has been replaced, so nothing reads the answer. Its successor was retried.")
    note(f"Next: taskyard wait {name}", "dim")
