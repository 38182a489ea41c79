"""Keep skills that every agent of the project can use.

A skill is a folder with a SKILL.md, whose front matter has a `name` and a `description`.
"""

import os
from pathlib import Path

from taskyard import AsyncClient
from taskyard._support.limits import MIB
from taskyard.errors import invalid, not_found, quoted
from taskyard.v1.guidance_service_pb2 import Guidance, Skill
from taskyard_cli.client.connection import with_client
from taskyard_cli.output.printing import note, say, show, table, warn
from taskyard_cli.parsing.flags import Group, argument, list_by_default, option
from taskyard_cli.parsing.inputs import read_text

group = Group("skill", help=__doc__)

name_argument = argument("name", "NAME", "The skill's name.")

_MOST_BYTES = 3 * MIB
_CLUTTER = ("node_modules", "__pycache__")


@list_by_default(group)
@with_client
async def list_skills(client: AsyncClient) -> None:
    """List the project's skills."""
    skills = (await client.guidance()).skills
    rows = ([each.name, 1 + len(each.files), each.description] for each in skills)
    empty = "No skills. Add one with `taskyard skill add FOLDER`."
    show(Guidance(skills=skills), lambda: table(["name", "files", "description"], rows, empty))


@group.command()
@argument("path", "PATH", "A skill's folder, or a Markdown file alone.")
@option("--name", "NAME", "Its name, if not the one in the file.", default="")
@with_client
async def add(client: AsyncClient, path: str, name: str) -> None:
    """Add a skill, or replace the one of that name."""
    skill = _read(Path(path).expanduser().resolve())
    skill.name = name or skill.name
    version = await client.set_skill(skill)
    show(
        {"name": skill.name, "version": version},
        f"Stored {skill.name}. Attempts that start from now on get it.",
    )


@group.command("show")
@name_argument
@with_client
async def show_skill(client: AsyncClient, name: str) -> None:
    """Print a skill's SKILL.md."""
    from taskyard_common import front_matter

    skill = next((each for each in (await client.guidance()).skills if each.name == name), None)
    if skill is None:
        raise not_found(f"No skill {quoted(name)}: see `taskyard skill list`")

    def for_people() -> None:
        say(front_matter.join({"name": name, "description": skill.description}, skill.instructions.rstrip()))
        if skill.files:
            note(f"With {', '.join(file.path for file in skill.files)}")

    show(skill, for_people)


@group.command()
@name_argument
@with_client
async def delete(client: AsyncClient, name: str) -> None:
    """Delete a skill."""
    show({"version": await client.delete_skill(name)}, f"Deleted {name}.")


def _read(path: Path) -> Skill:
    from taskyard_common import front_matter

    main = path / "SKILL.md" if path.is_dir() else path
    if not main.is_file():
        raise invalid(f"There is no {main}: name a skill's folder, or a Markdown file")
    fields, body = front_matter.split(read_text(str(main), MIB))
    if not (description := fields.pop("description", "")):
        raise invalid(f"{main} has no description: start it with `---`, `description: WHEN TO USE IT`, `---`")
    is_folder = main.name == "SKILL.md"
    name = fields.pop("name", "") or (main.parent.name if is_folder else main.stem)
    if fields:
        warn(f"Only the name and the description of the front matter are kept, and not {', '.join(fields)}")
    skill = Skill(name=str(name), description=str(description), instructions=body)
    if is_folder:
        _add_files(skill, main)
    return skill


def _add_files(skill: Skill, main: Path) -> None:
    size = 0
    for folder, folders, names in os.walk(main.parent):
        folders[:] = sorted(each for each in folders if not each.startswith(".") and each not in _CLUTTER)
        for file in (Path(folder, each) for each in sorted([*names, *folders])):
            relative = file.relative_to(main.parent).as_posix()
            if file.name.startswith(".") or file.is_symlink():
                warn(f"Left out {relative}, as a hidden file or a link may hold a secret")
            elif file.is_file() and file != main:
                if (size := size + file.stat().st_size) > _MOST_BYTES:
                    raise invalid(f"{main.parent} holds more than 3 MiB: keep large files in the repository")
                skill.files.add(path=relative, data=file.read_bytes(), executable=os.access(file, os.X_OK))
