"""Editing a pipeline's plan, which HTTP shows in redacted form."""

from starlette.responses import Response

from taskyard.errors import invalid, quoted
from taskyard.redaction import REDACTED, guesser
from taskyard.v1.pipeline_service_pb2 import GetPipelineRequest, Manifest
from taskyard_gateway.http.plumbing.exchange import Exchange
from taskyard_gateway.http.plumbing.replies import offload

Hidden = list[tuple[str, str]]


async def edit(exchange: Exchange) -> Response:
    request = await exchange.request()
    if any(REDACTED in each.prompt for each in request.manifest.subtasks):
        found = await exchange.call(GetPipelineRequest(id=request.id, project=request.project))
        stored = found.pipeline.manifest
        if stored.version == request.manifest.version:  # Or else the edit is refused as stale.
            await offload(stored.ByteSize(), lambda: _restore(request.manifest, stored))
    return await exchange.answer(await exchange.call(request))


def _restore(edited: Manifest, stored: Manifest) -> None:
    """Put back what redaction hid. Each redaction mark is matched by its lead: the word before it."""
    hidden = {each.name: _hidden(each.prompt) for each in stored.subtasks}
    anywhere = [pair for pairs in hidden.values() for pair in pairs]
    if all(value == REDACTED for _, value in anywhere):
        return
    for subtask in edited.subtasks:
        *pieces, last = subtask.prompt.split(REDACTED)
        own, leads = hidden.get(subtask.name, []), [_lead(piece) for piece in pieces]
        if leads == [lead for lead, _ in own]:
            values = [value for _, value in own]
        else:
            found = {lead: _only(lead, subtask.name, own, anywhere) for lead in set(leads)}
            values = [found[lead] for lead in leads]
        subtask.prompt = "".join(piece + value for piece, value in zip(pieces, values, strict=True)) + last


def _hidden(prompt: str) -> Hidden:
    """Each mark in the prompt as it was shown, with its lead and what it stands for."""
    found, position = [], 0
    for start, end in [*guesser.spans(prompt), (len(prompt), 0)]:
        *before_literal_marks, piece = prompt[position:start].split(REDACTED)
        found += [(_lead(each), REDACTED) for each in before_literal_marks]
        found.append((_lead(piece), prompt[start:end]))
        position = end
    return found[:-1]


def _lead(before: str) -> str:
    return "".join(before.rsplit(maxsplit=1)[-1:])


def _only(lead: str, name: str, *places: Hidden) -> str:
    for place in places:
        if len(values := {value for each, value in place if each == lead}) == 1:
            return values.pop()
    raise invalid(
        f"The prompt of {quoted(name)} has a {REDACTED} that no longer tells what it stood for: "
        "write the value there, which `taskyard pipeline plan` or ?exact=true shows"
    )
