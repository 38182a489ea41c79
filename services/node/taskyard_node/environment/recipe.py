"""How a checkout is made ready to work in."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Recipe:
    """Commands run with `sh -c` at the repository's root. Patterns are as in .gitignore.

    What `setup` adds to the checkout and to HOME is kept, and given to every commit with the same inputs.
    """

    setup: str = ""
    #: The files that `setup` depends on. None stands for the whole tree.
    inputs: tuple[str, ...] | None = None
    #: What was detected, for the log, such as "uv (uv.lock), npm in web/". Empty for a written setup.
    detected: str = ""
    #: Of what `setup` adds to the checkout, the parts that hold nothing built from other files than the
    #: inputs, such as node_modules. Only these reach a commit with another tree. None stands for all.
    portable: tuple[str, ...] | None = None
    #: Builds the rest again for such a commit, as a `prepare` script or a C extension needs.
    rebuild: str = ""
    #: Folders to put first on PATH. In these and in `env`, {work} is the checkout and {home} is HOME.
    path: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    #: The programs whose versions the outcome depends on, such as "python3" or "node".
    tools: tuple[str, ...] = ()
