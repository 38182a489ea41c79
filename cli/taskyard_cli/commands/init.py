"""Write the config and secrets. Safe to repeat.

They go in the home, which is $TASKYARD_HOME or the platform's data folder. It keeps your keys, comments and
secrets, and warns of a setting that a service would refuse.
"""

import click

from taskyard_cli.local.preflight import wrong_settings
from taskyard_cli.local.setup import InitOptions, set_up, with_init_flags
from taskyard_cli.output.printing import note, print_json, say, warn
from taskyard_cli.shared_flags import shared


@click.command(help=__doc__)
@with_init_flags
def init(options: InitOptions) -> None:
    home = set_up(options)
    for error in wrong_settings(home):
        warn(error)
    if shared.json:
        print_json({"home": str(home.path), "address": home.config["address"]})
    else:
        say(f"The config and secrets are in {home.path}")
        note("Next: taskyard up", "dim")
