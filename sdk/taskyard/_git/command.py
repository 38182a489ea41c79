"""Runs the git command, for nodes and clients alike."""

import asyncio
import os
import re
import signal
from collections.abc import Container, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Self
from urllib.parse import urlsplit

from taskyard.errors import Code, TaskyardError

# These point git at another repository. They are set when Taskyard is started from a hook or an alias.
_REPOSITORY_VARIABLES = re.compile(
    r"GIT_(DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|PREFIX|NAMESPACE|(ALTERNATE_)?OBJECT_DIRECTOR(Y|IES))"
)
_ALWAYS = {
    "LC_ALL": "C",  # Callers recognise some of git's messages.
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_ALLOW_PROTOCOL": "file:git:http:https:ssh",  # Not ext::, which runs a command.
}
# Unlike a fixed header, a credential helper is asked per host, so a redirect cannot carry the token away.
_HELPER = """!f() { printf 'username=%s\\npassword=%s\\n' "$TASKYARD_GIT_USER" "$TASKYARD_GIT_TOKEN"; }; f"""


class GitError(TaskyardError):
    def __init__(self, command: str, stderr: str, stdout: bytes = b"") -> None:
        lines = [line for line in stderr.splitlines() if line.strip() and not line.startswith("hint:")]
        said = " ".join(line.removeprefix("fatal: ").removeprefix("error: ") for line in lines[-6:])
        said = "".join(each if each.isprintable() else " " for each in " ".join(said.split())[-600:])
        super().__init__(Code.FAILED_PRECONDITION, f"git {command} failed: {said}")
        self.stderr = stderr
        self.stdout = stdout


@dataclass(frozen=True)
class Git:
    """A place to run git, and the settings to run it with."""

    cwd: Path
    env: Mapping[str, str]
    config: tuple[tuple[str, str], ...] = (("core.hooksPath", os.devnull),)
    timeout: float = 1800

    @classmethod
    def as_user(cls, cwd: Path) -> Self:
        """With the user's own git settings, such as credential helpers and proxies."""
        return cls(cwd, {k: v for k, v in os.environ.items() if not _REPOSITORY_VARIABLES.fullmatch(k)})

    @classmethod
    def isolated(cls, cwd: Path) -> Self:
        """With no settings but the repository's own, so that every machine gets the same result."""
        nothing = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "GIT_ATTR_NOSYSTEM": "1"}
        return cls(cwd, {"PATH": os.environ.get("PATH", os.defpath), **nothing})

    def with_env(self, **env: str | Path) -> Self:
        return replace(self, env={**self.env, **{name: str(value) for name, value in env.items()}})

    def with_config(self, settings: Iterable[tuple[str, str]]) -> Self:
        return replace(self, config=(*self.config, *settings))

    def with_token(self, username: str, token: str, *urls: str) -> Self:
        """Logged in to the HTTP servers of these URLs, and to no other."""
        servers = [urlsplit(without_credentials(url)) for url in urls]
        helpers = [(f"credential.{each.scheme}://{each.netloc}.helper", _HELPER) for each in servers]
        # The empty value drops the user's helpers, which would otherwise store the token.
        git = self.with_config([("credential.helper", ""), *helpers])
        return git.with_env(TASKYARD_GIT_USER=username, TASKYARD_GIT_TOKEN=token)

    async def run(
        self,
        *args: str | Path,
        input: bytes = b"",
        ok: Container[int] = (0,),
        output: IO[bytes] | None = None,
    ) -> bytes:
        """Its standard output, unless that goes to a file. Cancelling ends git and all that it started."""
        command = str(args[0])
        try:
            process = await asyncio.create_subprocess_exec(
                "git",
                *args,
                cwd=self.cwd,
                env=self._environment(),
                stdin=asyncio.subprocess.PIPE if input else asyncio.subprocess.DEVNULL,
                stdout=output or asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.PIPE,
                start_new_session=True,
            )
        except OSError as error:
            remedy = "; install git" if error.filename == "git" else ""
            raise GitError(command, f"{error}{remedy}") from None
        try:
            async with asyncio.timeout(self.timeout):
                stdout, stderr = await process.communicate(input or None)
        except TimeoutError:
            raise GitError(command, f"it did not finish in {self.timeout} seconds") from None
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                await process.wait()
        if process.returncode not in ok:
            raise GitError(command, stderr.decode(errors="replace"), stdout or b"")
        return stdout or b""

    async def text(self, *args: str | Path, input: bytes = b"", ok: Container[int] = (0,)) -> str:
        return os.fsdecode(await self.run(*args, input=input, ok=ok)).removesuffix("\n")

    async def fields(self, *args: str | Path, input: bytes = b"", ok: Container[int] = (0,)) -> list[str]:
        """The output of a command that was given -z."""
        return os.fsdecode(await self.run(*args, input=input, ok=ok)).split("\0")[:-1]

    async def resolve(self, revision: str) -> str:
        """The commit that a revision names, or "" if there is none."""
        if not is_revision(revision):
            return ""
        # Git dies on a missing upstream or reflog entry, where for other names it just finds nothing.
        ok = (0, 1, 128) if "@{" in revision else (0, 1)
        return await self.text("rev-parse", "--quiet", "--verify", f"{revision}^{{commit}}", ok=ok)

    async def present(self, shas: Iterable[str]) -> set[str]:
        """Those of these objects that the repository has."""
        if not (asked := lines(shas)):
            return set()
        rows = await self.text("cat-file", "--batch-check=%(objectname)", input=asked)
        return set(filter(is_sha, rows.split("\n")))

    async def is_ancestor(self, ancestor: str, commit: str) -> bool:
        return not await self.run("rev-list", "--max-count=1", ancestor, "--not", commit, "--")

    def _environment(self) -> dict[str, str]:
        # Settings travel in the environment because any user of the machine can read a command line.
        env = {**self.env, **_ALWAYS}
        inherited = int(env.get("GIT_CONFIG_COUNT") or 0)
        for number, (key, value) in enumerate(self.config, inherited):
            env[f"GIT_CONFIG_KEY_{number}"], env[f"GIT_CONFIG_VALUE_{number}"] = key, value
        return env | {"GIT_CONFIG_COUNT": str(inherited + len(self.config))}


def nul_separated(paths: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(path) + b"\0" for path in paths)


def lines(words: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{word}\n" for word in words))


def revisions(tips: Iterable[str], known: Iterable[str]) -> bytes:
    """For --stdin: what the tips have and the known commits lack."""
    return lines([*tips, *(f"^{sha}" for sha in known)])


def is_sha(text: str) -> bool:
    return re.fullmatch(r"[0-9a-f]{40}", text) is not None


def is_revision(text: str) -> bool:
    """Whether git can only read it as one revision: never as an option, a range, a pattern or a refspec."""
    return re.fullmatch(r"(?![-+^])(?!.*\.\.)[^\x00-\x20\x7f:*?\[\\]{1,1024}", text) is not None


def is_ref_name(name: str) -> bool:
    """Whether it is the full name of a tag or a branch, by the rules of git-check-ref-format."""
    well_placed = name.startswith(("refs/heads/", "refs/tags/", "refs/remotes/")) and len(name) <= 255
    return well_placed and not re.search(
        r"[\x00-\x20\x7f-\x9f~^:?*\[\\]|\.\.|@\{|//|/\.|\.lock(/|$)|[./]$", name
    )


def is_url(location: str) -> bool:
    """By git's rule: a colon before the first slash, as in https://host/path and host:path."""
    return ":" in location.partition("/")[0]


def without_credentials(url: str) -> str:
    """The URL less any token or password. An SSH user name is part of the address, and stays."""
    if "://" not in url:
        return url
    parts = urlsplit(url)
    login, _, host = parts.netloc.rpartition("@")
    user = f"{login.partition(':')[0]}@" if login and "ssh" in parts.scheme else ""
    return f"{parts.scheme}://{user}{host}{parts.path}"


def create_git_folder(path: Path, *, borrow: Iterable[Path] = (), config: str = "bare = true\n") -> None:
    """What `git init` makes, without a process. It also reads the object folders in `borrow`."""
    (path / "objects/info").mkdir(parents=True)
    (path / "objects/pack").mkdir()  # A fetch from a plain file server does not make it.
    (path / "refs/heads").mkdir(parents=True)
    (path / "objects/info/alternates").write_bytes(b"".join(bytes(each) + b"\n" for each in borrow))
    (path / "config").write_bytes(os.fsencode(f"[core]\nrepositoryformatversion = 0\n{config}"))
    (path / "HEAD").write_text("ref: refs/heads/unborn\n")


def write_ref(git_folder: Path, name: str, sha: str) -> None:
    """For a git folder that nothing else is using."""
    (git_folder / name).parent.mkdir(parents=True, exist_ok=True)
    (git_folder / name).write_bytes(os.fsencode(f"{sha}\n"))
