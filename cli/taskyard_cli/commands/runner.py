"""Run a node's tasks as another user, for isolation = "container"."""

from pathlib import Path

import click

from taskyard_cli.output.printing import note
from taskyard_cli.parsing.flags import PATH, Bounded, option
from taskyard_node.sandbox.runner import Runner


@click.command(help=__doc__)
@option("--socket", "PATH", "Where to listen, on a volume that the node has.", type=PATH, required=True)
@option("--node-uid", "UID", "The node's user. By default, the first other user to connect.", type=Bounded(0))
@option(
    "--scratch",
    "FOLDER",
    "A folder such as /tmp to clear of this user's files between tasks. Repeatable.",
    type=PATH,
    multiple=True,
)
def runner(socket: Path, node_uid: int | None, scratch: tuple[Path, ...]) -> None:
    Runner(socket.absolute(), node_uid, note, [each.absolute() for each in scratch]).serve()
