"""taskyard.toml: what a repository asks for its tasks."""

import json
import posixpath
import re
import tomllib
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    StrictBool,
    StrictStr,
    ValidationError,
    field_validator,
)

from taskyard._support.protojson import suggestion
from taskyard.errors import quoted
from taskyard.v1.task_pb2 import FAILURE_CODE_INVALID_TASK
from taskyard_common.security.secret_names import MOST_IN_REPOSITORY, check_secret_name
from taskyard_node.contract import AttemptFailed
from taskyard_node.environment.recipe import Recipe
from taskyard_node.environment.source.links import resolve
from taskyard_node.environment.source.patterns import check_pattern
from taskyard_node.environment.source.snapshot import SYMLINK, Snapshot
from taskyard_node.sandbox.network.gates import MOST_HOSTS, check_host

RULES_FILE = "taskyard.toml"
MAX_BYTES = 64 * 1024

Location = tuple[int | str, ...]


def _text(value: str) -> str:
    if "\0" in value:
        raise ValueError("holds a NUL character; remove it")
    return value


def _command(value: str) -> str:
    if not value.strip():
        raise ValueError("is empty; give a command, or leave it out")
    return value


def _inner_path(value: str) -> str:
    path = posixpath.normpath(value)
    parts = value.lower().split("/")
    if path == "." or value.startswith(("/", "~/")) or ".." in parts or "\\" in value:
        raise ValueError(f'has {quoted(value)}; give a path inside the repository, such as "config/.env"')
    if ".git" in parts:
        raise ValueError(f"has {quoted(value)}, which is git's own; remove it")
    return path


def _variable(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise ValueError("cannot name a variable; use letters, digits and underscores, and no digit first")
    if name in _keys(Rules):
        raise ValueError("is not a variable; move it above the first [table]")
    return name


def _service(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}", name):
        raise ValueError("cannot name a service; use up to 64 letters, digits, dashes and underscores")
    return name


Text = Annotated[StrictStr, AfterValidator(_text)]
Command = Annotated[Text, AfterValidator(_command)]
Pattern = Annotated[Text, AfterValidator(check_pattern)]


class Service(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    run: Command
    ready: Command | None = None
    ready_seconds: float = Field(default=60, gt=0, strict=True)


class Rules(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    #: None asks for detection.
    setup: Text | Literal[False] | None = None
    inputs: tuple[Pattern, ...] | None = None
    verify: tuple[Command, ...] = ()
    check_files: tuple[Pattern, ...] = ()
    protect: tuple[Pattern, ...] = ()
    copy_files: tuple[Annotated[Text, AfterValidator(_inner_path)], ...] = Field(default=(), alias="copy")
    hosts: tuple[Annotated[Text, AfterValidator(check_host)], ...] = Field(default=(), max_length=MOST_HOSTS)
    secrets: tuple[Annotated[Text, AfterValidator(check_secret_name)], ...] = Field(
        default=(), max_length=MOST_IN_REPOSITORY
    )
    squash: StrictBool = False
    env: dict[Annotated[str, AfterValidator(_variable)], Text] = {}
    #: In the order in which they start.
    services: dict[Annotated[str, AfterValidator(_service)], Service] = {}

    @field_validator("setup", mode="before")
    @classmethod
    def _command_or_false(cls, value: object) -> object:
        if isinstance(value, str):
            return _text(value) if value.strip() else False
        if value is None or value is False:
            return value
        raise ValueError('must be one command, such as "npm ci && make", or false; leave it out to detect it')

    @field_validator("verify", mode="before")
    @classmethod
    def _one_or_more(cls, value: object) -> object:
        return [value] if isinstance(value, str) else value


def read_rules(snapshot: Snapshot, overrides: Mapping[str, Any]) -> Rules:
    """The commit's rules, under the keys that the node's [repositories] table sets."""
    text = _read(snapshot)
    table = _parse(text)
    # The file is judged alone, so that it is right or wrong on every node alike.
    rules = _validate(table, text)
    if not overrides:
        return rules
    for key, value in overrides.items():
        by_name = key in ("env", "services") and isinstance(value, Mapping)
        table[key] = {**table.get(key, {}), **value} if by_name else value
    return _validate(table, None)


def to_toml(recipe: Recipe, verify: Sequence[str]) -> str:
    found = f" Detected: {_string(recipe.detected)[1:-1]}." if recipe.detected else ""
    lines = [
        f"# Prepares a checkout, once for all tasks.{found}",
        "# Remove setup and inputs to have them detected for each commit.",
        f"setup = {_script(recipe.setup) if recipe.setup else 'false'}",
    ]
    if recipe.setup and recipe.inputs is not None:
        lines += ["", "# Set-up runs again when one of these changes. Patterns are as in .gitignore."]
        lines.append(_array("inputs", recipe.inputs))
    lines += ["", "# The checks of a task that names none."]
    lines.append(_array("verify", verify) if verify else '# verify = ["make test"]')
    return "\n".join(lines) + "\n"


def _string(value: str) -> str:
    inner = json.dumps(value, ensure_ascii=False)
    # A file name that is not UTF-8 has no spelling in TOML, and as a pattern `?` still matches it.
    inner = re.sub("[\ud800-\udfff]", "?", inner)
    return "".join(f"\\U{ord(each):08x}" if _invisible(each) else each for each in inner)


def _script(value: str) -> str:
    if "\n" in value and "'''" not in value and not any(map(_invisible, value)):
        return f"'''\n{value}'''"
    return _string(value)


def _array(key: str, values: Sequence[str]) -> str:
    line = f"{key} = [{', '.join(map(_string, values))}]"
    return line if len(line) <= 100 else f"{key} = [\n" + "".join(f"  {_string(v)},\n" for v in values) + "]"


def _fault(line: int | None, message: str) -> AttemptFailed:
    where = f"{RULES_FILE}, line {line}" if line else RULES_FILE
    return AttemptFailed(FAILURE_CODE_INVALID_TASK, f"{where}: {message}")


def _read(snapshot: Snapshot) -> str:
    if not (entry := snapshot.entries.get(RULES_FILE)):
        return ""
    data = snapshot.read(resolve(snapshot, RULES_FILE)[-1])
    if data is None:
        kind = "links to no file in the repository" if entry.mode == SYMLINK else "is a submodule"
        raise _fault(None, f"it {kind}; commit the file itself")
    if len(data) > MAX_BYTES:
        raise _fault(None, f"it is larger than {MAX_BYTES // 1024} KiB; move long commands into scripts")
    try:
        return data.decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError as error:
        raise _fault(data.count(b"\n", 0, error.start) + 1, "this is not UTF-8; save it as UTF-8") from None


def _parse(text: str) -> dict[str, Any]:
    try:
        table = tomllib.loads(text)
    except RecursionError:
        raise _fault(None, "its lists or tables are nested too deeply; flatten them") from None
    except ValueError as error:
        place = re.search(r" \(at (?:line (\d+), column \d+|end of document)\)$", str(error))
        number = int(place[1]) if place and place[1] else text.rstrip("\n").count("\n") + 1
        line = text.split("\n")[number - 1]
        if hidden := next(filter(_invisible, line), None):
            raise _hidden(number, hidden) from None
        reason = str(error)[: place.start() if place else None][:200]
        raise _fault(number, f"this is not TOML ({reason}); {_syntax_advice(reason, line)}") from None
    # In a comment such a character does no harm, and one written as an escape is meant.
    present = set(filter(_invisible, set(text)))
    for location, value in _strings(table) if present else ():
        # Emoji and some scripts are spelt with joiners.
        plain = re.sub("(?<=[^\0-\x7f])[\u200c\u200d]", "", value)
        if hidden := next((each for each in plain if each in present), None):
            raise _hidden(_line_of(text, location), hidden)
    return table


def _syntax_advice(reason: str, line: str) -> str:
    if re.search("[\u2018\u2019\u201c\u201d]", line):
        return 'use straight quotes, as in "text"'
    if "overwrite" in reason or "twice" in reason:
        return "give each key and table once"
    if "\\" in line:
        return "put text that holds a backslash in 'single quotes'"
    return 'write key = "text", and close each quote and bracket'


def _invisible(character: str) -> bool:
    kind = unicodedata.category(character)
    return character not in " \t\n" and kind in ("Cc", "Cf", "Cs", "Zs", "Zl", "Zp")


def _hidden(line: int | None, character: str) -> AttemptFailed:
    if character == "\r":
        return _fault(line, "it holds a lone carriage return; save the file with LF or CRLF line ends")
    name = f"U+{ord(character):04X} {unicodedata.name(character, '')}".strip()
    return _fault(line, f"it holds the invisible character {name}; delete it, or type a plain space")


def _strings(table: dict[str, Any]) -> Iterator[tuple[Location, str]]:
    waiting: list[tuple[Location, Any]] = [((), table)]
    for location, value in waiting:
        if isinstance(value, str):
            yield location, value
        elif isinstance(value, list):
            waiting += [(location, each) for each in value]
        elif isinstance(value, dict):
            for key, each in value.items():
                waiting += [((*location, key), key), ((*location, key), each)]


def _validate(table: dict[str, Any], text: str | None) -> Rules:
    try:
        return Rules.model_validate(table)
    except ValidationError as error:
        # A misspelt key also shows as a missing one, and the spelling is the better news.
        fault = min(
            error.errors(), key=lambda each: (each["type"] != "extra_forbidden", "[key]" not in each["loc"])
        )
    location = tuple(part for part in fault["loc"] if isinstance(part, str) and part != "[key]")
    message = f"{quoted('.'.join(location))} {_explain(fault, location)}"
    if text is None:
        raise AttemptFailed(FAILURE_CODE_INVALID_TASK, f"The node's [repositories] table: {message}")
    line = _line_of(text, location[:-1] if fault["type"] == "missing" else location)
    if line and isinstance(fault["loc"][-1], int) and isinstance(item := fault["input"], str):
        rest = enumerate(text.split("\n")[line - 1 :], line)
        line = next((n for n, each in rest if f'"{item}"' in each or f"'{item}'" in each), line)
    raise _fault(line, message)


def _explain(fault: Mapping[str, Any], location: tuple[str, ...]) -> str:
    kind, key = fault["type"], location[-1]
    if len(location) > 1 and key in _keys(Rules) and kind != "missing":
        if key == "env" and location[0] == "services":
            return "is not a setting; put variables under [env], or before the command in run"
        return "is under a [table]; move it above the first one"
    if kind == "extra_forbidden":
        return f"is not a setting; {suggestion(key, _keys(Service if len(location) > 1 else Rules))}"
    if kind == "value_error":
        return str(fault["ctx"]["error"])
    if kind == "missing":
        return "is missing; add the command that starts the service"
    if key == "ready_seconds" and len(location) == 3:
        return "must be a number above 0, such as 120, without quotes"
    return {
        "tuple_type": 'must be a list; write it as ["first", "second"]',
        "string_type": 'takes text; write it in quotes, as "text"',
        "bool_type": "must be true or false, without quotes",
        "dict_type": f"must be a table; start it with [{'services.NAME' if key == 'services' else key}]",
        "model_type": 'must be a table; start it with [services.NAME], and add run = "COMMAND"',
    }.get(kind, f"is wrong ({fault['msg']}); fix that value")


def _keys(model: type[BaseModel]) -> list[str]:
    return [field.alias or name for name, field in model.model_fields.items()]


def _line_of(text: str, location: Location) -> int | None:
    """tomllib keeps no positions, so rename each look-alike of the key until the right one changes."""
    if not location:
        return None
    *parents, key = map(str, location)
    mark = "taskyard-mark"
    for found in islice(re.finditer(rf"(?<![\w-]){re.escape(key)}(?=[\"']?[ \t]*[=.\]])", text), 100):
        try:
            table = tomllib.loads(text[: found.start()] + mark + text[found.end() :])
            for parent in parents:
                table = table[parent]
        except (ValueError, KeyError, TypeError):
            continue
        if mark in table:
            return text.count("\n", 0, found.start()) + 1
    return _line_of(text, location[:-1])
