"""The ProxyCommand of ssh in a sandbox: joins its standard streams to HOST PORT, through the node's proxy.

It runs as a script, where nothing of Taskyard's can be imported.
"""

import os
import socket
import sys
import threading
from contextlib import suppress
from urllib.parse import urlsplit


def upload(connection: socket.socket) -> None:
    with suppress(OSError):
        while data := os.read(0, 2**16):
            connection.sendall(data)
        connection.shutdown(socket.SHUT_WR)


def main(host: str, port: str) -> None:
    proxy = urlsplit(
        os.environ.get("https_proxy") or sys.exit("ssh needs $https_proxy in Taskyard's sandbox")
    )
    connection = socket.create_connection((proxy.hostname, proxy.port))
    target = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    connection.sendall(f"CONNECT {target} HTTP/1.1\r\n\r\n".encode())
    answer = connection.makefile("rb")
    status = answer.readline()
    while answer.readline().strip():
        pass
    if status.split()[1:2] != [b"200"]:
        sys.exit(answer.read().decode(errors="replace").strip())
    threading.Thread(target=upload, args=(connection,), daemon=True).start()
    with suppress(OSError):
        while data := answer.read1():
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    main(*sys.argv[1:])
