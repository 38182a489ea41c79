"""Keep instructions that every agent of the project reads.

They come before the repository's own, on every node, and end up in no commit.
"""

from taskyard import AsyncClient
from taskyard._support.limits import MIB
from taskyard.errors import invalid
from taskyard_cli.client.connection import with_client
from taskyard_cli.output.printing import note, say, show
from taskyard_cli.parsing.flags import Group, argument
from taskyard_cli.parsing.inputs import read_text

group = Group("instructions", help=__doc__)


@group.command("show")
@with_client
async def show_instructions(client: AsyncClient) -> None:
    """Print the project's instructions."""
    text = (await client.guidance()).instructions
    none = "No instructions. Give some with `taskyard instructions set FILE`."
    show({"instructions": text}, lambda: say(text.removesuffix("\n")) if text else note(none))


@group.command("set")
@argument("file", "FILE", "A Markdown file of up to 32 KiB; - for standard input.")
@with_client
async def set_instructions(client: AsyncClient, file: str) -> None:
    """Replace the project's instructions."""
    if not (text := read_text(file, MIB)).strip():
        raise invalid("The text is empty: to remove the instructions, run `taskyard instructions clear`")
    show({"version": await client.set_instructions(text)}, "Set. Attempts that start from now on get them.")


@group.command()
@with_client
async def clear(client: AsyncClient) -> None:
    """Remove the project's instructions."""
    show({"version": await client.set_instructions("")}, "Cleared.")
