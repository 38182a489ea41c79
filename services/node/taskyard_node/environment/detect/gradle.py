"""Gradle."""

from collections.abc import Sequence

from taskyard_node.environment.detect.maven import JAVA_VERSIONS
from taskyard_node.environment.detect.project import Project, either, operands, wrapper
from taskyard_node.environment.detect.tree import VERSION_FILES, Tree
from taskyard_node.environment.source.paths import under

_SETTINGS = ("settings.gradle", "settings.gradle.kts")
_BUILDS = (*_SETTINGS, "build.gradle", "build.gradle.kts")
MANIFESTS = [*_BUILDS, "gradlew", "gradle-wrapper.jar", *JAVA_VERSIONS]

# Gradle has no task that downloads dependencies.
_FETCH = """echo 'allprojects { p -> p.tasks.register("fetchAll") { doLast { p.configurations.findAll {
  it.canBeResolved && it.name =~ /(?i)(compile|runtime)Classpath$/ }*.resolve() } } }' >~/fetch.gradle"""


def projects(tree: Tree) -> list[Project]:
    found: list[Project] = []
    for folder in tree.candidates(*_BUILDS):
        if not any(under(folder, each.folder) for each in found):
            found.append(_project(tree, folder))
    return found


def recognise(tree: Tree, folder: str, words: Sequence[str]) -> Project | None:
    tasks = operands(words[1:], ("--no-daemon", "-q", "--quiet", "--refresh-dependencies", "--console"))
    return (
        _project(tree, folder) if words[0] in ("gradle", "./gradlew") and tasks == ["dependencies"] else None
    )


def _project(tree: Tree, folder: str) -> Project:
    wrapped = tree.has(folder, "gradle/wrapper/gradle-wrapper.jar")
    gradle = (wrapped and wrapper(tree, folder, "gradlew")) or "gradle"
    return Project(
        folder,
        "gradle",
        next((name for name in _BUILDS if tree.has(folder, name)), ""),
        steps=[
            _FETCH,
            f"{gradle} --no-daemon -q -Dorg.gradle.configuration-cache=false -I ~/fetch.gradle fetchAll",
            # Fetches the compilers, which plugins resolve late.
            either(f"{gradle} --no-daemon -q --continue testClasses", "true"),
        ],
        inputs=[
            *("*.gradle", "*.gradle.kts", "gradle.properties", "*gradle.lockfile", "*.versions.toml"),
            *tree.inputs(folder, "gradle", "gradlew", "buildSrc", "build-logic", "versions.props"),
            *tree.inherited(folder, *JAVA_VERSIONS, *VERSION_FILES),
        ],
        # A task that declares too few inputs leaves stale files in build/. Gradle builds it again by itself.
        builds=True,
        # Java takes the home folder from /etc/passwd, not from HOME.
        env={"GRADLE_USER_HOME": "{home}/.gradle"},
        tools=["java", "gradle"] if gradle == "gradle" else ["java"],
        checks=[f"{gradle} --no-daemon test"],
    )
