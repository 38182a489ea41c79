"""Puts back the tests that Rust keeps within source files: test items, and examples in doc comments."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from posixpath import basename, dirname

from taskyard_node.environment.source.paths import join
from taskyard_node.verification.check_files.change import MALFORMED, Change, Texts, Tree

_OPAQUE = re.compile(
    r"""//[^\n]*|/\*|\b[bc]?r(\#*)".*?"\1|"(?:\\.|[^"\\])*"|'(?:\\[^\n][^'\n]*|[^'\\\n])'""", re.S
)
_TEST = re.compile(
    r"#\s*\[\s*(cfg\s*\(\s*(all\s*\(([^()]*,)?\s*)?test\b|(\w+::)*(test|rstest|test_case|quickcheck|bench)\b)"
    r"|#!\s*\[\s*cfg\s*\("
)
_ATTRIBUTES = re.compile(r"(\s*#\s*!?\s*\[(?:[^\[\]]|\[[^\[\]]*\])*\])*\s*")
_GATE = re.compile(r"#\s*\[\s*(cfg|cfg_attr|path)\b[^\]]*\]\s*")
_NAMED = re.compile(r"\b(fn|mod|struct|enum|trait|type|macro_rules!)\s*(\w+)")
_DOCS = re.compile(r"(?:^[ \t]*//[/!].*\n)+", re.M)


@dataclass
class _Item:
    text: str  # With the space, comments and attributes before it.
    code: str  # The same, with comments and literals blanked.
    key: str = ""

    @property
    def head(self) -> int:
        """Where the item proper begins."""
        found = _ATTRIBUTES.match(self.code)
        return found.end() if found else 0

    @property
    def is_test(self) -> bool:
        is_macro = re.match(r"(\w+::)*(proptest|quickcheck)!", self.code[self.head :])
        return bool(is_macro or _TEST.search(self.code[: self.head]))

    @property
    def module(self) -> str:
        return self.key.split()[1] if self.key.startswith("mod ") else ""

    @property
    def body(self) -> slice | None:
        is_scope = re.match(r"(pub(\s*\(.*?\))?\s+|unsafe\s+)*(mod|impl|trait)\b", self.code[self.head :])
        opening = self.code.find("{", self.head)
        return slice(opening + 1, self.code.rindex("}")) if is_scope and opening >= 0 else None

    @property
    def words(self) -> str:
        return " ".join(self.text.split())


def restore(change: Change, paths: Iterable[str]) -> Texts:
    paths = [path for path in paths if path.endswith(".rs")]
    splicer, texts = _Splicer(change, paths), Texts()
    for path in paths:
        try:
            texts[path] = splicer.file(path)
        except MALFORMED:
            texts[path] = change.start.text(path)
    return texts


class _Splicer:
    def __init__(self, change: Change, paths: list[str]) -> None:
        self._start, self._end = change.start, change.end
        lost, gained = set[str](), set[str]()
        for path in paths:
            before, after = _tests_in(self._start, path), _tests_in(self._end, path)
            lost |= before - after
            if after - before and _is_compiled(self._end, path):
                gained |= after - before
        self._moved = lost & gained  # Word for word, with their code. These stay where they are now.

    def file(self, path: str) -> str | None:
        old, new = self._start.text(path), self._end.text(path)
        declaration = _declaration(self._start if old is not None else self._end, path)
        if (declaration and declaration.is_test) or re.search(r"^#!\[cfg\(test\)\]", old or "", re.M):
            return old
        if new is None:  # If it was a module, its parent declares it again.
            return old if not declaration and _tests_in(self._start, path) - self._moved else None
        return self._scope(path, old or "", new)

    def _scope(self, path: str, old: str, new: str) -> str:
        before = {item.key: item for item in _items(old)}
        after, out = _items(new), []
        for item in after:
            was = before.pop(item.key, None)
            if item.is_test and item.words in self._moved:
                out.append(item.text)
            elif was and (was.is_test or item.is_test):
                out.append(item.text if was.words == item.words else was.text)
            elif not item.is_test:
                out.append(self._product(path, was, item))
        for was in before.values():
            if was.is_test and was.words not in self._moved:
                out.insert(0 if "#!" in was.code[: was.head] else len(out), was.text)
            elif was.module and self._lost_tests(path, was):
                out.append(f"\n#[cfg(test)]{was.text}")
        return "".join(out) + new[sum(len(item.text) for item in after) :]

    def _product(self, path: str, was: _Item | None, item: _Item) -> str:
        lead, rest = item.text[: item.head], item.text[item.head :]
        if body := item.body:
            inner = self._scope(path, was.text[was.body] if was and was.body else "", item.text[body])
            rest = item.text[item.head : body.start] + inner + item.text[body.stop :]
        if was:
            old_lead = was.text[: was.head]
            regated = item.module and _gates(lead) != _gates(old_lead) and self._lost_tests(path, was)
            if regated or not _examples(old_lead) <= _examples(lead):
                lead = old_lead
        return lead + rest

    def _lost_tests(self, path: str, module: _Item) -> bool:
        """Whether tests would go if the module did."""
        if module.body:
            return bool(set(_tests(module.text[module.body])) - self._moved)
        is_root = basename(path) in ("lib.rs", "main.rs", "mod.rs")
        stem = join(dirname(path) if is_root else path.removesuffix(".rs"), module.module)
        files = [f"{stem}.rs", *self._start.under(stem)]
        return any(_tests_in(self._start, file) - self._moved for file in files if file.endswith(".rs"))


def _gates(lead: str) -> list[str]:
    return ["".join(found[0].split()) for found in _GATE.finditer(lead)]


def _examples(lead: str) -> set[str]:
    return {" ".join(code.split()) for docs in _DOCS.findall(lead) for code in docs.split("```")[1::2]}


def _tests(text: str) -> Iterator[str]:
    for item in _items(text):
        if item.is_test:
            yield item.words
        elif item.body:
            yield from _tests(item.text[item.body])


def _tests_in(tree: Tree, path: str) -> set[str]:
    try:
        return set(_tests(tree.text(path) or ""))
    except MALFORMED:
        return set()


def _declaration(tree: Tree, path: str) -> _Item | None:
    """The `mod` item that brings the file in."""
    stem = path.removesuffix(".rs").removesuffix("/mod")
    folder, name = dirname(stem), basename(stem)
    for parent in (join(folder, "lib.rs"), join(folder, "main.rs"), join(folder, "mod.rs"), f"{folder}.rs"):
        if re.search(rf"\bmod\s+{re.escape(name)}\s*;", text := tree.text(parent) or ""):
            return next((item for item in _items(text) if item.module == name), None)
    return None


def _is_compiled(tree: Tree, path: str) -> bool:
    try:
        declaration = _declaration(tree, path)
    except MALFORMED:
        return False
    if declaration:
        return not _gates(declaration.text[: declaration.head])
    return f"/{path}".endswith(("/src/lib.rs", "/src/main.rs"))


def _items(text: str) -> list[_Item]:
    code, items, begin, depth = _blank(text), [], 0, 0
    if header := re.match(r"(?:\s*//.*\n)*\s*//!.*\n", text):  # The module's own docs.
        items.append(_Item(header[0], code[: (begin := header.end())]))
    for mark in re.finditer(r"[(\[{]|[)\];]|\}(\s*;)?", code):
        depth += (mark[0] in "([{") - (mark[0][0] in ")]}")
        if depth < 0:
            raise ValueError("unbalanced")
        if depth == 0 and (mark[0][0] in ";}" or code[begin : mark.end()].lstrip().startswith("#![")):
            items.append(_Item(text[begin : mark.end()], code[begin : mark.end()]))
            begin = mark.end()
    if depth:
        raise ValueError("unbalanced")
    seen = Counter[str]()
    for item in items:
        header_text = " ".join(re.split(r"[{=]", item.code[item.head :] or item.code)[0].split())
        named = None if header_text.startswith("impl") else _NAMED.search(header_text)
        name = f"{named[1]} {named[2]}" if named else header_text
        seen[name] += 1
        item.key = f"{name} {seen[name]}"
    return items


def _blank(text: str) -> str:
    out, at = [], 0
    while found := _OPAQUE.search(text, at):
        end = found.end()
        if found[0] == "/*":  # These nest.
            depth = 1
            for mark in re.compile(r"/\*|\*/").finditer(text, end):
                depth, end = depth + (1 if mark[0] == "/*" else -1), mark.end()
                if not depth:
                    break
        out += [text[at : found.start()], " " * (end - found.start())]
        at = end
    return "".join(out) + text[at:]
