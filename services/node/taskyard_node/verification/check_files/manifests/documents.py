"""Puts back some keys of a JSON, TOML, YAML or INI file, and leaves the others as the change has them."""

import configparser
import io
import json
import re
import tomllib
from collections.abc import Callable, Iterable
from copy import deepcopy
from typing import Any, NamedTuple

import tomlkit
import yaml

Document = dict[str, Any]
Key = tuple[str, ...]


class Format(NamedTuple):
    parse: Callable[[str], Any]
    dump: Callable[[Document, str], str]  # Also gets the text that the document came from.

    def load(self, text: str | None) -> Document:
        return {} if text is None else {**self.parse(text.removeprefix("\ufeff"))}


def _dump_json(document: Document, like: str) -> str:
    indent = re.search(r"^[ \t]+", like, re.M)
    return json.dumps(document, indent=indent[0] if indent else 2, ensure_ascii=False) + "\n"


def _parse_yaml(text: str) -> Any:
    try:
        return yaml.safe_load(text) or {}
    except yaml.YAMLError as error:
        raise ValueError(error) from None


def _parse_ini(text: str) -> Document:
    parser = configparser.RawConfigParser(default_section="")
    try:
        parser.read_string(text)
    except configparser.Error as error:
        raise ValueError(error) from None
    return {name: dict(parser[name]) for name in parser.sections()}


def _dump_ini(document: Document, _: str) -> str:
    parser, out = configparser.RawConfigParser(default_section=""), io.StringIO()
    parser.read_dict(document)
    parser.write(out)
    return out.getvalue()


JSON = Format(json.loads, _dump_json)
TOML = Format(tomllib.loads, lambda document, _: tomlkit.dumps(document))
YAML = Format(_parse_yaml, lambda document, _: yaml.safe_dump(document, sort_keys=False))
INI = Format(_parse_ini, _dump_ini)


def keys(dotted: str) -> list[Key]:
    return [tuple(each.split(".")) for each in dotted.split()]


def get(document: Document, *key: str) -> Any:
    value: Any = document
    for part in key:
        value = value.get(part) if isinstance(value, dict) else None
    return value


def put_back(old: Document, new: Document, parts: Iterable[Key]) -> None:
    for key in parts:
        if (value := get(old, *key)) != get(new, *key):
            _set(new, key, value)


def keep_members(old: Document, new: Document, *key: str) -> None:
    """A list may grow. What it loses, such as a package of a workspace, takes tests with it."""
    before, after = get(old, *key), get(new, *key) or []
    if isinstance(before, list) and (lost := [each for each in before if each not in after]):
        _set(new, key, [*after, *lost])


def restore(
    form: Format, old: str | None, new: str | None, edit: Callable[[Document, Document], None]
) -> str | None:
    """`edit` gets both documents, and changes the second."""
    before, after = form.load(old), form.load(new)
    edited = deepcopy(after)
    edit(before, edited)
    if edited == after:
        return new
    return old if new is None or edited == before else form.dump(edited, new)


def _set(document: Document, key: Key, value: Any) -> None:
    if key[1:]:
        _set(document.setdefault(key[0], {}), key[1:], value)
        if not document[key[0]]:
            del document[key[0]]
    elif value is None:
        del document[key[0]]
    else:
        document[key[0]] = value
