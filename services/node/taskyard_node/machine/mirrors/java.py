"""Maven and Gradle."""

import os
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from taskyard_node.machine.mirrors.settings import Mirrors

_SECRET_NAME = re.compile(r"(?i)pass|pwd|token|secret|key|credential|auth")
_URL = re.compile(r"""\b(?:https?|file)://[^\s"'<>)]+""")
_SECTIONS = ("mirrors", "profiles", "activeProfiles", "pluginGroups")
_SCRIPT_LOGIN = re.compile(r"(?i)credentials|password|token")


def maven(found: Mirrors) -> None:
    """As a file in HOME, since Maven 3.8 has no variable that could name another."""
    files = [found.home / ".m2/settings.xml"]
    if program := shutil.which("mvn", path=found.variables.get("PATH")):
        files.append(Path(os.path.realpath(program)).parent.parent / "conf/settings.xml")
    user, *shared = [_settings(found, path) for path in files]
    # Tasks' Maven reads the installation's own file, unless that is hidden for its passwords.
    is_hidden = os.path.realpath(files[-1]) in found.private
    servers = {each.findtext("id"): each for root in (*shared, user) for each in root.iterfind("servers/*")}
    passed = Element("settings")
    for root in (user, *shared):
        for parent in root.iter():
            for place in parent.iterfind("url"):
                if place.text and parent.findtext("blocked") != "true":
                    place.text = _repository(found, place.text.strip(), servers.get(parent.findtext("id")))
        for properties in root.iterfind("profiles/profile/properties"):
            properties[:] = [each for each in properties if not _SECRET_NAME.search(each.tag)]
            for each in properties:
                each.text = re.sub(r"(?<=://)[^/\s]*@", "", each.text or "")
        for name in _SECTIONS if root is user or is_hidden else ():
            if entries := root.findall(f"{name}/*"):
                section = passed.find(name)
                (ElementTree.SubElement(passed, name) if section is None else section).extend(entries)
    if len(passed):
        found.files[".m2/settings.xml"] = ElementTree.tostring(passed, encoding="unicode")


def _settings(found: Mirrors, path: Path) -> Element:
    try:
        root = ElementTree.fromstring(found.text(path).strip() or "<settings/>")
    except ElementTree.ParseError:
        raise ValueError(path) from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
    return root


def _repository(found: Mirrors, url: str, server: Element | None) -> str:
    def expand(text: str | None) -> str:
        text = (text or "").strip().replace("${user.home}", str(found.home))
        return re.sub(r"\$\{env\.(\w+)\}", lambda name: found.variables.get(name[1], ""), text)

    if server is None:
        return found.source("Maven", expand(url))
    password = expand(server.findtext("password"))
    if re.fullmatch(r"\{.+\}", password):
        which = server.findtext("id")
        found.problems.append(f"Maven's password for {which} is encrypted: give it as ${{env.NAME}} instead")
        password = ""
    header = found.basic(expand(server.findtext("username")), password) if password else ""
    url = found.source("Maven", expand(url), header)
    for each in server.findall("configuration/httpHeaders/property")[:1]:
        found.log_in("Maven", url, (expand(each.findtext("name")), expand(each.findtext("value"))))
    name = f"TASKYARD_MAVEN_MIRROR_{len(found.url_variables)}"
    found.url_variables[name] = found.env[name] = url
    return f"${{env.{name}}}"


def gradle(found: Mirrors) -> None:
    folder = Path(found.variables.get("GRADLE_USER_HOME") or found.home / ".gradle")
    text = found.text(folder / "gradle.properties").replace("\\:", ":")
    properties = dict(re.findall(r"(?m)^[ \t]*([\w.-]+)[ \t]*[=:][ \t]*(.*?)[ \t\r]*$", text))
    for name, value in found.variables.items():
        if name.startswith("ORG_GRADLE_PROJECT_"):
            properties[name.removeprefix("ORG_GRADLE_PROJECT_")] = value
    lines = []
    for key, value in properties.items():
        # By convention, NAMEUrl goes with NAMEUsername and NAMEPassword.
        if (named := re.fullmatch(r"(?i)(.*?)_?(context)?url", key)) and _URL.fullmatch(value):
            users, passwords = (
                [each for each in properties if re.fullmatch(rf"(?i){re.escape(named[1])}_?{end}", each)]
                for end in ("user(name)?", "password")
            )
            header = (
                found.basic(properties[users[0]], properties[passwords[0]]) if users and passwords else ""
            )
            lines.append(f"{key}={found.source('Gradle', value, header)}\n")
            lines += [f"{each}=added-by-the-node\n" for each in users + passwords]
    if lines:
        found.files[".gradle/gradle.properties"] = "".join(lines)

    found.text(folder / "init.d")  # For its time, which tells of a new script.
    for path in [
        folder / "init.gradle",
        folder / "init.gradle.kts",
        *sorted(folder.glob("init.d/*.gradle*")),
    ]:
        if "repositories" not in (script := found.text(path)):
            continue
        if _SCRIPT_LOGIN.search(script):
            found.problems.append(f"{path} may hold a password, so tasks lack it: move the login to ~/.netrc")
        else:
            script = _URL.sub(lambda url: found.source("Gradle", url[0]), script)
            found.files[f".gradle/{path.relative_to(folder)}"] = script
