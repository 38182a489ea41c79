"""Maven."""

from collections.abc import Sequence

from taskyard_node.environment.detect.project import Project, either, operands, wrapper
from taskyard_node.environment.detect.tree import VERSION_FILES, Tree
from taskyard_node.environment.source.paths import ancestry, under

JAVA_VERSIONS = (".java-version", ".sdkmanrc")
MANIFESTS = ["pom.xml", "mvnw", ".mvn", *JAVA_VERSIONS]

_FETCHES = {"dependency:go-offline", "dependency:resolve", "dependency:resolve-plugins"}
_SWITCHES = ("-B", "--batch-mode", "-q", "--quiet", "-ntp", "--no-transfer-progress", "-U", "-DskipTests")
# Surefire fetches its runner only when it finds test classes, so this selects them all and no method.
_NO_TESTS = "'-Dtest=*#noSuchMethod' -DfailIfNoTests=false -Dsurefire.failIfNoSpecifiedTests=false"


def projects(tree: Tree) -> list[Project]:
    found: list[Project] = []
    for folder in tree.candidates("pom.xml"):
        if not any(under(folder, each.folder) for each in found):
            found.append(_project(tree, folder))
    return found


def recognise(tree: Tree, folder: str, words: Sequence[str]) -> Project | None:
    goals = operands(words[1:], _SWITCHES)
    known = words[0] in ("mvn", "./mvnw") and goals and _FETCHES.issuperset(goals)
    return _project(tree, folder) if known else None


def _project(tree: Tree, folder: str) -> Project:
    wrapped = tree.has(folder, ".mvn/wrapper/maven-wrapper.properties")
    mvn = (wrapped and wrapper(tree, folder, "mvnw")) or "mvn"
    return Project(
        folder,
        "mvn",
        "pom.xml",
        steps=[
            # The second is for a build that stops all the same, on Kotlin that does not compile, say.
            either(
                f"{mvn} -B -q test {_NO_TESTS} -Dmaven.compiler.failOnError=false",
                f"{mvn} -B -q dependency:go-offline",
            ),
            # Checks often start with it, and a saved copy of these steps must leave no classes either.
            f"{mvn} -B -q clean",
        ],
        inputs=[
            # Modules and parents may be anywhere.
            "pom.xml",
            *tree.inputs(folder, "pom.xml"),
            *(pattern for above in ancestry(folder) for pattern in tree.inputs(above, ".mvn")),
            *tree.inherited(folder, "mvnw", *JAVA_VERSIONS, *VERSION_FILES),
        ],
        portable=["**/.mvn/wrapper"],
        # target/ keeps the classes and resources of deleted files. Maven builds it again by itself.
        builds=True,
        # Java takes the home folder from /etc/passwd, not from HOME.
        env={"MAVEN_OPTS": "-Duser.home={home}", "MAVEN_USER_HOME": "{home}/.m2"},
        tools=["java", "mvn"] if mvn == "mvn" else ["java"],
        checks=[f"{mvn} -B test"],
    )
