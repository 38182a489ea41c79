"""Follows the checks' commands through the scripts that they run, as those were at the start."""

import json
import re
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import pairwise
from posixpath import basename, dirname

from taskyard_node.environment.source.paths import join
from taskyard_node.verification.check_files.change import MALFORMED, Tree
from taskyard_node.verification.check_files.commands import runners, shell
from taskyard_node.verification.check_files.commands.makefiles import Makefile
from taskyard_node.verification.check_files.named import Named
from taskyard_node.verification.check_files.roles import is_product, is_tooling, sounds_like_check

_SHELL = re.compile(r"(ba|da|z|k|a)?sh|source|\.")
_INTERPRETER = re.compile(
    r"(python|pypy)[\d.]*|node|tsx|ts-node|deno|bun|ruby|perl|php|lua|pwsh|Rscript|tclsh|expect|java"
)
_PACKAGE_MANAGERS = {"npm", "pnpm", "yarn", "bun"}
_ONE_WORKSPACE = {"--workspace", "-w", "--filter", "-F", "workspace"}
_ANY_WORKSPACE = {"--workspaces", "-ws", "--ws", "-r", "--recursive", "workspace", "workspaces", "foreach"}
_SCRIPT_RUNNERS = {"npm-run-all", "npm-run-all2", "run-s", "run-p"}
# Programs that run the rest of their arguments: at once, or after "run" or "exec".
_WRAPPERS = {
    *("env", "exec", "command", "time", "timeout", "nice", "nohup", "sudo", "xargs", "xvfb-run", "stdbuf"),
    *("npx", "bunx", "uvx", "cross-env", "dotenv", "nyc", "c8", "valgrind", "nodemon"),
}
_LAUNCHERS = {"uv", "poetry", "pdm", "pipenv", "hatch", "pipx", "pixi", "rye", "bundle", "coverage", "mise"}
_WRAPPER_VALUE = re.compile(
    r"--(with.*|python|extra|(only-|no-)?group|package|from|project|directory|source|include|exclude|omit"
    r"|reporter|rcfile|env-file)|-[pruxe]"
)
_INTERPRETER_VALUE = re.compile(r"-[WXI]|-cp|--(require|import|loader|conditions|test-reporter|env-file)|-r")
_CONFIG_OPTION = re.compile(r"--(config([-_]?(file|path))?|configuration|rcfile|ignore-path|settings|opts)")
_SHORT_CONFIG = {
    "-c": {"pytest", "jest", "vitest", "eslint", "playwright", "tox", "phpunit", "rubocop", "golangci-lint"},
    "-p": {"tsc", "pyright"},
    "-f": {"nox", "awk"},
    "-s": {"mvn", "mvnw"},
    "-I": {"gradle", "gradlew"},
}
_PRELOAD = {"--require", "-r", "--import", "--loader", "--file", "--test-reporter", "--bootstrap"}
_MOST_SCRIPTS = 2000  # A script that calls itself from ever deeper folders would have no end.


def follow(start: Tree, commands: Iterable[str]) -> Named:
    return _Follower(start).follow(commands)


class _Follower:
    def __init__(self, start: Tree) -> None:
        self._start, self._named = start, Named(start)
        self._queue: deque[tuple[str, str, str, bool]] = deque()
        self._seen: set[tuple[str, str, str, bool]] = set()
        self._examined = False  # Of the command being read.

    def follow(self, commands: Iterable[str]) -> Named:
        for text in commands:
            self._later(text, "")
        for conventional in ("tests", "test"):  # Either may be a link to a folder of another name.
            if self._start.has(conventional):
                self._named.add(conventional)
        while self._queue:
            self._read(*self._queue.popleft())
        return self._named

    def _later(self, text: str, cwd: str, script: str = "") -> None:
        job = (text, cwd, script, self._examined)
        if job not in self._seen and len(self._seen) < _MOST_SCRIPTS:
            self._seen.add(job)
            self._queue.append(job)

    def _read(self, text: str, cwd: str, script: str, examined: bool) -> None:
        outer: list[str] = []
        previous = cwd
        for command in shell.commands(text, script):
            match command.words:
                case [shell.OPEN]:
                    outer.append(cwd)
                case [shell.CLOSE]:
                    cwd = outer.pop() if outer else cwd
                case ["cd", "-"] | ["popd"]:
                    cwd, previous = previous, cwd
                case ["cd" | "pushd", *_, folder]:
                    cwd, previous = _resolve(cwd, folder), cwd
                case words:
                    self._examined = examined or command.examined
                    reads_script = command.stdin and len(words) == 1 and _interprets(words[0])
                    with suppress(*MALFORMED):
                        self._run([*words, command.stdin] if reads_script else words, cwd, script)

    def _run(self, words: Sequence[str], cwd: str, caller: str = "") -> None:
        if not words:
            return
        program = basename(words[0]).replace("py.test", "pytest")
        args = [part for word in words[1:] for part in (word.split("=", 1) if word[:2] == "--" else [word])]
        if "/" in words[0]:
            self._script(words[0], cwd, caller)
        else:
            self._named.programs.add(program)
        if program in _WRAPPERS or (program in _LAUNCHERS and not {"run", "exec"}.isdisjoint(args[:3])):
            self._unwrap(program, words[1:], cwd, caller)
            return
        configs = self._configs(program, args, cwd)
        if _SHELL.fullmatch(program):
            self._shell(args, cwd, caller)
        elif program in _PACKAGE_MANAGERS:
            self._package_manager(program, args, cwd)
        elif _INTERPRETER.fullmatch(program):
            self._interpreter(program, args, cwd, caller)
        elif program in _SCRIPT_RUNNERS or program == "concurrently":
            for arg in args:
                self._package_script(arg.removeprefix("npm:"), [], cwd)
                self._later(arg, cwd)
        elif program in ("make", "gmake", "just"):
            self._make(program, args, cwd)
        elif program == "tox":
            self._tox(configs[0] if configs else join(cwd, "tox.ini"))
        elif program == "go" and args[:1] == ["run"]:
            self._named.paths.update(p for p in (_resolve(cwd, a) for a in args[1:2]) if is_tooling(p))
        elif program in runners.RUNNERS:
            runners.name_tests(program, args, cwd, self._named)
            runners.read_config(program, configs, cwd, self._start, self._named)

    def _unwrap(self, program: str, args: Sequence[str], cwd: str, caller: str) -> None:
        for at, (before, word) in enumerate(pairwise(["", *args])):
            if word == "-m" and program in _LAUNCHERS:
                args = ["python", *args[at:]]
                break
            if not (_WRAPPER_VALUE.fullmatch(before) or re.fullmatch(r"-.*|\w+=.*|[\d.]+\w?|run|exec", word)):
                args = ["python", *args[at:]] if word.endswith(".py") else args[at:]
                break
            if before == "--directory":
                cwd = _resolve(cwd, word)
            elif _CONFIG_OPTION.fullmatch(before) or _CONFIG_OPTION.fullmatch(word.partition("=")[0]):
                self._named.add(_resolve(cwd, word.rpartition("=")[2]))
        else:
            return
        self._run(args, cwd, caller)

    def _configs(self, program: str, args: Sequence[str], cwd: str) -> list[str]:
        found = []
        for option, value in pairwise(args):
            path = _resolve(cwd, value)
            is_short = program in _SHORT_CONFIG.get("-p" if option == "--project" else option, ())
            if (_CONFIG_OPTION.fullmatch(option) or is_short) and "." in basename(path):
                found.append(self._named.add(path))
            elif option in _PRELOAD and program in runners.RUNNERS | {"node", "tsx"} and not is_product(path):
                self._named.paths.update(path + suffix for suffix in (".js", ".cjs", ".mjs", ".ts", ".rb"))
                if "." in basename(path):
                    self._named.add(path)
        return found

    def _script(self, word: str, cwd: str, caller: str, *, is_shell: bool = False) -> None:
        path = _resolve(cwd, word)
        if word.startswith(shell.UNKNOWN) and not self._start.has(path):
            path = join(dirname(caller), path)  # The variable may hold the caller's own folder.
        if not path or path.startswith(("/", "..")) or self._is_subject(path):
            return
        if "*" in path:
            self._named.add_tests(path)
            return
        path = self._named.add(path)
        text = self._start.text(path) or ""
        if not text and sounds_like_check(path):
            self._named.paths.update(path + suffix for suffix in (".c", ".cc", ".cpp"))  # It is compiled.
        elif is_shell or path.endswith((".sh", ".bash")) or re.match(r"#!.*sh\b|(?!#!)\S", text):
            self._later(text, cwd, path)
        else:
            self._named.scripts.add(path)

    def _is_subject(self, path: str) -> bool:
        return is_product(path) or (self._examined and not is_tooling(path))

    def _shell(self, args: Sequence[str], cwd: str, caller: str) -> None:
        for before, word in pairwise(["", *args]):
            if re.fullmatch(r"-[a-z]*c", before):
                return self._later(word, cwd, caller)
            if word == "-n":  # Checks the script's syntax only.
                return None
            if not word.startswith(("-", "+")) and not re.fullmatch(r"[-+][a-z]*o", before):
                return self._script(word, cwd, caller, is_shell=True)
        return None

    def _interpreter(self, program: str, args: Sequence[str], cwd: str, caller: str) -> None:
        if "--test" in args or (program in ("deno", "bun") and args[:1] == ["test"]):
            return runners.name_tests("node", args, cwd, self._named)
        for at, (before, word) in enumerate(pairwise(["", *args])):
            if word in ("-c", "-e", "-p", "-l", "--eval", "--check", "-"):
                return None
            if before == "-m":
                self._module(word, cwd)
                return self._run(args[at:], cwd, caller)
            if before == "--run":
                self._package_script(word, [], cwd)
                return None
            if not word.startswith("-") and word != "run" and not _INTERPRETER_VALUE.fullmatch(before):
                path = _resolve(cwd, word)
                if program == "node" and "." not in basename(path) and not self._start.has(path):
                    path += ".js"
                if path and not self._is_subject(path):
                    self._named.scripts.add(self._named.add(path))
                if basename(path).partition(".")[0] in runners.RUNNERS:
                    self._run([basename(path).partition(".")[0], *args[at + 1 :]], cwd)
                return None
        return None

    def _module(self, name: str, cwd: str) -> None:
        path = join(cwd, name.replace(".", "/"))
        if is_tooling(path) or (not self._is_subject(path) and "." not in name):
            self._named.paths.update([f"{path}.py", *([path] if is_tooling(path) else [])])
            self._named.scripts.add(f"{path}.py")

    def _package_manager(self, program: str, args: Sequence[str], cwd: str) -> None:
        words: list[str] = []
        everywhere = False
        for before, word in pairwise(["", *args]):
            if before in ("--prefix", "-C", "--dir", "--cwd"):
                cwd = _resolve(cwd, word)
            elif before in _ONE_WORKSPACE or word in _ANY_WORKSPACE:
                everywhere = True
            elif word != "--" and (words or not word.startswith("-")) and (words or word[:3] != "run"):
                words.append(word)
        name, *rest = words or ["install"]
        if name in ("exec", "dlx", "x"):
            return self._run(rest, cwd)
        if name in ("install", "ci", "i"):
            names = ["install", "prepare"]
        else:
            names = ["test" if name in ("t", "tst") else name]
        packages = [cwd]
        if everywhere:
            packages += [dirname(path) for path in self._start.under(cwd) if path.endswith("/package.json")]
        found = [self._package_script(each, rest, folder) for each in names for folder in packages]
        if program == "bun" and (name == "test" or not any(found)):
            self._interpreter(program, words, cwd, "")
        elif program != "npm" and not any(found):
            self._run(words, cwd)
        return None

    def _package_script(self, pattern: str, args: Sequence[str], cwd: str) -> bool:
        scripts = json.loads(self._start.text(join(cwd, "package.json")) or "{}").get("scripts", {})
        names = [name for name in scripts if fnmatchcase(name, pattern)]
        for name in names:
            for text in (
                scripts.get(f"pre{name}"),
                " ".join([scripts[name], *args]),
                scripts.get(f"post{name}"),
            ):
                self._later(str(text or ""), cwd)
        return bool(names)

    def _make(self, program: str, args: Sequence[str], cwd: str) -> None:
        names = (
            ["justfile", "Justfile", ".justfile"]
            if program == "just"
            else ["GNUmakefile", "makefile", "Makefile"]
        )
        goals = []
        for before, word in pairwise(["", *args]):
            if before in ("-C", "--directory"):
                cwd = _resolve(cwd, word)
            elif before in ("-f", "--file", "--makefile", "--justfile"):
                names = [word]
            elif not re.fullmatch(r"-.*|.*=.*|\d+", word) and shell.UNKNOWN not in word:
                goals.append(word)
        name = next((each for each in names if self._start.has(join(cwd, each))), names[-1])
        makefile = Makefile(name, lambda path: self._start.text(join(cwd, path)))
        for path in makefile.files:
            self._named.makefiles.add(self._named.add(join(cwd, path)))
        for target in makefile.targets(goals):
            if makefile.is_file_target(target):
                self._named.must_not_appear.add(join(cwd, target))
            for line in makefile.recipe(target):
                self._later(line, cwd)

    def _tox(self, path: str) -> None:
        for block in re.findall(r"^commands\w*\s*=(.*(?:\n[ \t]+.*)*)", self._start.text(path) or "", re.M):
            block = re.sub(r"\{(toxinidir|tox_root)\}", ".", re.sub(r"\{env_?python\}", "python", block))
            block = re.sub(r"\{posargs:?([^}]*)\}", r"\1", block)
            self._later(re.sub(r"^\s*([\w,!-]+: |- )", "", block, flags=re.M), dirname(path))


def _interprets(program: str) -> bool:
    return bool(_SHELL.fullmatch(program) or _INTERPRETER.fullmatch(program))


def _resolve(cwd: str, word: str) -> str:
    """A variable at the head of a path most often holds the repository's root."""
    if word.startswith(shell.UNKNOWN):
        return join("", word.lstrip(shell.UNKNOWN).lstrip("/"))
    return join(cwd, word)
