"""Puts back the parts of a pom.xml that decide how tests run, and keeps its dependencies."""

import re
from xml.dom import minidom
from xml.parsers.expat import ExpatError

from taskyard_node.verification.check_files.change import encode

_PARTS = ("build", "profiles", "reporting", "pluginRepositories", "packaging")


def restore(old: str, new: str) -> str:
    try:
        before, after = (minidom.parseString(encode(text)).documentElement for text in (old, new))
    except ExpatError:
        return old
    assert before and after
    if _engines(before) - _engines(after) or _local(after) - _local(before):
        return old
    unedited = _flat([after])
    for part in _PARTS:
        _put_back(before, after, part)
    if not _entries(before, "modules").keys() <= _entries(after, "modules").keys():
        _put_back(before, after, "modules")
    was, now = _entries(before, "properties"), _entries(after, "properties")
    # The change's dependencies may need its version properties.
    versions = {key: node for key, node in now.items() if _is_version(node)}
    settings = {key: node for key, node in was.items() if not _is_version(node)}
    if now.keys() - versions.keys() != settings.keys():
        properties = (_children(after, "properties") or _children(before, "properties"))[0]
        del properties.childNodes[:]
        properties.childNodes.extend([*settings.values(), *versions.values()])
        if not _children(after, "properties"):
            after.appendChild(properties)
    return new if _flat([after]) == unedited else after.toxml() + "\n"


def _put_back(before: minidom.Element, after: minidom.Element, part: str) -> None:
    was, now = _children(before, part), _children(after, part)
    if _flat(was) != _flat(now):
        for node in now:
            after.removeChild(node)
        for node in was:
            after.appendChild(node)


def _is_version(node: minidom.Element) -> bool:
    return node.tagName.lower().endswith(("version", "revision"))


def _children(node: minidom.Element, name: str = "") -> list[minidom.Element]:
    return [
        each for each in node.childNodes if isinstance(each, minidom.Element) and name in ("", each.tagName)
    ]


def _flat(nodes: list[minidom.Element]) -> str:
    return "".join(re.sub(r"<!--.*?-->|\s", "", node.toxml(), flags=re.S) for node in nodes)


def _entries(project: minidom.Element, part: str) -> dict[str, minidom.Element]:
    return {_flat([each]): each for node in _children(project, part) for each in _children(node)}


def _engines(project: minidom.Element) -> set[str]:
    """Without its engine, Surefire finds no tests and passes."""
    listed = [each for node in _children(project, "dependencies") for each in _children(node)]
    return {
        name
        for each in listed
        if re.search("junit|testng|spock|kotest", name := _flat(_children(each, "artifactId")))
    }


def _local(project: minidom.Element) -> set[str]:
    """Ways to bring in a runner or its settings from the repository."""
    text = _flat([project])
    parent = [_flat(_children(node, "artifactId")) for node in _children(project, "parent")]
    return {*re.findall(r"<systemPath>.*?<|<url>(?:file:|\$\{\w*\.?basedir).*?<", text), *parent}
