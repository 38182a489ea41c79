"""The node's side of the test of private files. It is started with a /usr/src of its own."""

import asyncio
import os
import shutil
import sys
from pathlib import Path

from tests.node.sandbox.support import access_in, isolation_in, run, script, write

SOURCES = Path("/usr/src")


async def main(folder):
    write(SOURCES / "app/public", "public\n")
    write(SOURCES / "app/deep/down/secret", mode=0o600)
    write(SOURCES / "closed/secret").parent.chmod(0o750)
    for number in range(60):
        write(SOURCES / f"many/{number}", mode=0o600)
    script(SOURCES / "tool/bin/tool", "cat /usr/src/tool/lib/data").parents[1].chmod(0o700)
    write(SOURCES / "tool/lib/data", "tool\n", 0o600)
    write(SOURCES / "tool/credentials.toml")
    write(SOURCES / "etc/app/include/secret", mode=0o600)
    os.environ["SSL_CERT_FILE"] = str(write(SOURCES / "closed/ca.pem", "ca\n"))
    given = write(SOURCES / "given/data", "given\n", 0o600).parent
    script(SOURCES / "flat/flat", "cat /usr/src/flat/data").parent.chmod(0o700)
    write(SOURCES / "flat/data", "flat\n", 0o600)
    os.environ["PATH"] += f":{SOURCES}/tool/bin:{SOURCES}/flat"
    script(SOURCES / "local/bin/backup", "echo PASSWORD=secret").chmod(0o700)
    write(SOURCES / "local/share/site/deep/config.php", mode=0o640)
    write(SOURCES / "local/lib/closed/key").parent.chmod(0o700)
    write(SOURCES / "local/lib/node_modules/package/index.js", "package\n", 0o600).parents[1].chmod(0o700)
    for number in range(3100):  # More than bubblewrap could cover one by one.
        write(SOURCES / f"local/share/shop/{number % 100}/{number}", mode=0o640)
    Path(shutil.copy("/bin/echo", SOURCES / "local/bin")).chmod(0o700)
    os.environ["XDG_CACHE_HOME"] = str(folder / "cache")
    look = (
        "cd /usr/src; tool; flat; cat given/data app/public app/*/*/* closed/* many/* tool/cred* etc/*/*/*;"
        "cd local; cat bin/backup share/*/*/* lib/closed/* lib/node_modules/*/*; bin/echo compiled"
    )
    print((await run(isolation_in(folder), access_in(folder, readable=[given]), look)).out, end="")


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1])))
