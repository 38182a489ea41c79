"""Build files that also run the tests. They go back, but for new dependencies and lists of sources."""

import re
from collections.abc import Callable, Collection
from difflib import SequenceMatcher
from functools import partial
from posixpath import basename, dirname

from taskyard_node.verification.check_files.change import Change
from taskyard_node.verification.check_files.manifests import documents, maven
from taskyard_node.verification.check_files.roles import SOURCE, sounds_like_check

_MAKEFILE = re.compile(
    r"(GNUm|M|m)akefile(\.am|\.in)?|.*\.(mk|cmake)|CMakeLists\.txt|meson\.build|BUILD(\.bazel)?"
)
_TEST_LIBRARY = (
    r"junit|testng|assertj|hamcrest|mockito|kotest|spock|testify|ginkgo|gomega|go-cmp|gotest"
    r"|rspec|minitest|rubocop|phpunit|pestphp|xunit|nunit|mstest"
)
_COORDINATES = r"""\(?\s*((enforcedP|p)latform\(|project\()?(["'][\w.:$@{}+-]+["']|libs\.[\w.]+)\)*"""
# By file name, the lines that a change may add, alter or remove.
_FREE_LINES = {
    r"build\.gradle(\.kts)?": rf"(\w*([iI]mplementation|[aA]pi|Only|Processor)|kapt|ksp)\s*{_COORDINATES}"
    r"""|(version|group|description)\s*=?\s*["'][^"']*["']|mavenCentral\(\)|//.*""",
    r"settings\.gradle(\.kts)?": r"rootProject\.name\s*=\s*\S+|//.*",
    r"gradle\.properties": r"[\w.]*[vV]ersion\s*=\s*[\w.+-]+|#.*",
    r"go\.work": r"(go|toolchain) \S+|//.*",
    r"Gemfile": rf"gem (?!.*({_TEST_LIBRARY}).*(path|git\w*):)[^;]*|#.*",
    r".*\.(cs|fs|vb)proj|Directory\.\w+\.(props|targets)": r"<(Package\w+|ProjectReference"
    r"|Compile) Include=[^<>]*/>|<(\w*Version\w*|Description)>[^<]*</\w+>|</?ItemGroup>",
    r"[jt]sconfig(\..+)?\.json": r'"(target|lib|types|jsx\w*|module(Resolution)?|resolveJsonModule|outDir'
    r'|esModuleInterop|\w*Decorator\w*|sourceMap|declaration\w*)":\s*([^,\[{]*|\[[^\]]*\])|//.*',
    r".*\.slnx?": r"(?!)",
}
# And those that it may only add.
_NEW_LINES = re.compile(
    r"""include\s*\(?\s*["'][^()]*\)?|use \S+|\./\S+|Project\(.*|EndProject|\{.*|<Project .*/>"""
)
_LINE = re.compile(r"(?:.*\\\n)*.*\n|.+")  # With those that continue it.
_LINKS = re.compile(r"LIB|LD|\$[({]C(C|XX)\b|\b(g?cc|clang)\b|[gc]\+\+")


def owns(path: str) -> bool:
    name = basename(path)
    others = ("go.mod", "pom.xml", "composer.json")
    return (
        name in others
        or bool(_MAKEFILE.fullmatch(name))
        or any(re.fullmatch(each, name) for each in _FREE_LINES)
    )


def restore(change: Change, path: str, product: Collection[str]) -> str | None:
    """`product` are the changed paths that are not check files."""
    name, old, new = basename(path), change.start.text(path), change.end.text(path)
    if name == "composer.json":
        parts = documents.keys("scripts autoload-dev config.bin-dir config.allow-plugins replace provide")
        return documents.restore(documents.JSON, old, new, lambda a, b: documents.put_back(a, b, parts))
    if old is None:
        # In a folder that was there, it may take over from another, or hide its tests from a parent's.
        is_new_part = "/" in path and not change.start.under(dirname(path))
        return new if is_new_part else None
    if new is None:
        return old
    if name == "pom.xml":
        return maven.restore(old, new)
    if name == "go.mod":
        return _restore_go_mod(old, new)
    for pattern, free in _FREE_LINES.items():
        if re.fullmatch(pattern, name):
            return _merge(old, new, partial(_only_free_lines, free))
    return _restore_makefile(change, old, new, product)


def _merge(old: str, new: str, may_stay: Callable[[list[str], list[str]], bool]) -> str:
    """The old text, with those of the change's hunks, or failing that of their lines, that may stay."""
    before, after = _LINE.findall(old), _LINE.findall(new)
    out: list[str] = []
    for kind, i, j, k, m in SequenceMatcher(None, before, after).get_opcodes():
        a, b = before[i:j], after[k:m]
        if kind == "equal" or may_stay(a, b):
            out += b
        elif len(a) == len(b):
            out += [y if may_stay([x], [y]) else x for x, y in zip(a, b, strict=True)]
        else:
            out += a
    return "".join(out)


def _only_free_lines(free: str, before: list[str], after: list[str]) -> bool:
    def fixed(lines: list[str]) -> list[str]:
        stripped = (line.strip().rstrip(",") for line in lines)
        return [line for line in stripped if line and not re.fullmatch(free, line)]

    def libraries(lines: list[str]) -> set[str]:
        return set(re.findall(rf"[\w.:-]*(?:{_TEST_LIBRARY})[a-z.:-]*", "".join(lines), re.I))

    added = [line for line in fixed(after) if line in fixed(before) or not _NEW_LINES.fullmatch(line)]
    is_new_block = not fixed(before) and added == ["dependencies {", "}"]
    # Without its engine, a runner finds no tests and passes.
    return (added == fixed(before) or is_new_block) and libraries(before) <= libraries(after)


def _restore_makefile(change: Change, old: str, new: str, product: Collection[str]) -> str:
    sources = [path for path in product if SOURCE.fullmatch(path) and not sounds_like_check(path)]
    come_or_gone = [path for path in sources if change.start.has(path) != change.end.has(path)]
    stems = "|".join(re.escape(basename(path).rpartition(".")[0]) for path in come_or_gone) or "(?!)"
    listed = re.compile(rf"""["']?(\S*/)?({stems})\.(o|obj|lo|[ch](pp|xx)?|cc)["']?,?""")

    def words(lines: list[str]) -> list[str]:
        kept = (re.sub(r" -l\w+", "", each) if _LINKS.search(each) else each for each in lines)
        code = "".join(line for line in kept if not line.startswith("#")).replace("\\\n", " ")
        return [
            word for word in re.findall(r"^\t(?=\S)|[()]|[^\s()]+", code, re.M) if not listed.fullmatch(word)
        ]

    def may_stay(before: list[str], after: list[str]) -> bool:
        is_rule = not words(before) and _is_object_rule("".join(after).strip(), listed)
        return is_rule or words(before) == words(after)

    return _merge(old, new, may_stay)


def _is_object_rule(text: str, listed: re.Pattern[str]) -> bool:
    found = re.fullmatch(r"(\S+):[^\n=;]*(\n\t(\$[({]C(C|XX)[)}]|g?cc|[gc]\+\+|clang\S*) [^\n;&|`]*)?", text)
    return found is not None and listed.fullmatch(found[1]) is not None


def _restore_go_mod(old: str, new: str) -> str:
    def diversions(text: str) -> set[str]:
        replaced = re.findall(rf"^.*(?:{_TEST_LIBRARY}).*=>.*", text, re.M)
        return {*replaced, *re.findall(r"^ignore\s*(?:\([^)]*\)|.*)", text, re.M)}

    return new if diversions(new) <= diversions(old) else old
