"""Has the agent's own program renew a login, away from any task. It prints what went wrong, if anything.

This is a process of its own, so that a refresh token is not spent for nothing when the node is killed.
"""

import asyncio
import fcntl
import json
import os
import shutil
import signal
import sys
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

from taskyard._support.durable import flush, write_private
from taskyard_common.colours import uncoloured
from taskyard_node.agents.logins.dialogues import Dialogues, Refused
from taskyard_node.agents.logins.grants import Table, expired, grants_in, read_json, with_grants

_SECONDS_TO_RENEW = 120
_SECONDS_TO_FINISH = 10
_LONGEST_LINE = 2**24


@dataclass
class Renewal:
    """How to run the program. It gets a new home, with these `files` in it."""

    argv: list[str]
    env: dict[str, str]
    dialogue: str = "prompt"
    model: str = ""
    files: dict[str, str] = field(default_factory=dict)
    # Only for a program that saves the real file atomically and under a lock. Others get a copy.
    in_place: bool = False


class Renewer:
    def __init__(self, renewal: Renewal, home: Path, files: dict[str, Path], stale: dict[str, Table]) -> None:
        """`files` are the real ones, by their names in a home. `stale` are grants, by their places."""
        self._renewal, self._home, self._stale = renewal, home, stale
        self._files = {name: file.resolve() for name, file in files.items()}
        self._taken: dict[str, Table] = {}

    def run(self) -> str:
        with ExitStack() as stack:
            for file in sorted({file for file in self._files.values() if grants_in(read_json(file))}):
                if not (os.access(file, os.W_OK) and os.access(file.parent, os.W_OK)):
                    return f"{file} or its folder is read-only, so renewed tokens would be lost"
                fcntl.flock(stack.enter_context(Path(f"{file}.taskyard-lock").open("a")), fcntl.LOCK_EX)
            if self._is_renewed():
                return ""
            shutil.rmtree(self._home, ignore_errors=True)
            self._populate_home()
            complaint = asyncio.run(self._run_program())
            shutil.rmtree(self._home, ignore_errors=True)
            # Claude Code deletes a grant that its provider has refused.
            worked = self._is_renewed() and self._grants().keys() >= self._stale.keys()
            return "" if worked else uncoloured(complaint) or "the provider gave no new token"

    def _grants(self) -> dict[str, Table]:
        return grants_in({name: read_json(file) for name, file in self._files.items()})

    def _is_renewed(self) -> bool:
        now = self._grants()
        return any(now.get(place) != grant for place, grant in self._stale.items())

    def _populate_home(self) -> None:
        texts = dict(self._renewal.files)
        if not self._renewal.in_place:
            login = {name: table for name, file in self._files.items() if (table := read_json(file))}
            self._taken = grants_in(login)
            login = with_grants(login, lambda at, grant: expired(grant) if at in self._stale else grant)
            texts |= {name: json.dumps(table) for name, table in login.items()}
        (self._home / "work").mkdir(parents=True)
        for name, text in texts.items():
            (self._home / name).parent.mkdir(parents=True, exist_ok=True)
            (self._home / name).write_text(text, "utf-8")

    async def _run_program(self) -> str:
        work, errors = self._home / "work", self._home / "errors"
        with errors.open("w") as stderr:
            program = await asyncio.create_subprocess_exec(
                *self._renewal.argv,
                env=self._renewal.env | {"HOME": str(self._home), "PWD": str(work)},
                cwd=work,
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=stderr,
                limit=_LONGEST_LINE,
                start_new_session=True,
            )
        dialogues = Dialogues(program, work, self._renewal.model, self._is_renewed)
        talking = asyncio.create_task(getattr(dialogues, self._renewal.dialogue)())
        try:
            async with asyncio.timeout(_SECONDS_TO_RENEW):
                while not (talking.done() or self._is_renewed()):
                    await asyncio.wait([talking], timeout=0.02)
                    self._save()
            await asyncio.wait_for(talking, _SECONDS_TO_FINISH)
        except TimeoutError:
            return f"it did not finish in {_SECONDS_TO_RENEW} s"
        except (Refused, ValueError, LookupError, TypeError) as error:
            return (str(error).strip() or errors.read_text(errors="replace").strip()).rpartition("\n")[2]
        finally:
            with suppress(ProcessLookupError):
                os.killpg(program.pid, signal.SIGKILL)
            await program.wait()
            self._save()
        return ""

    def _save(self) -> None:
        """Carry new tokens from the copies to the real files. What the operator changed meanwhile stays."""
        for name, file in self._files.items():
            if self._renewal.in_place:
                if self._is_renewed():
                    flush(file.parent)
                continue
            offered, current = grants_in({name: read_json(self._home / name)}), {name: read_json(file)}
            new = {
                place: offered[place]
                for place, grant in grants_in(current).items()
                if grant == self._taken.get(place) and expired(offered.get(place, grant)) != expired(grant)
            }
            if new:
                write_private(file, json.dumps(with_grants(current, new.get)[name], indent=2))
                self._taken |= new


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: None)  # A service manager stops all of a node's processes.
    os.umask(0o077)
    job = json.load(sys.stdin)
    files = {name: Path(file) for name, file in job["files"].items()}
    try:
        print(Renewer(Renewal(**job["renewal"]), Path(job["home"]), files, job["stale"]).run())
    except OSError as error:
        print(error)


if __name__ == "__main__":
    main()
