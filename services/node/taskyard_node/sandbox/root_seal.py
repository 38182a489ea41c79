"""A root node's tasks own the machine's devices and /proc, so only read-only mounts stop their `chmod`.

Bubblewrap cannot make these: its read-only mounts open no devices, and fifty would take it 6 ms. So the
supervisor starts with the capabilities to do it. It imports this by itself, with nothing of Taskyard's.
"""

import ctypes
import os

CAPABILITIES = {"CAP_SYS_ADMIN": 21, "CAP_SETPCAP": 8}
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty")
_CLONE_NEWNS, _MS_RDONLY, _MS_REMOUNT, _MS_BIND, _MS_REC = 0x20000, 1, 32, 4096, 16384
_KEPT_FLAGS = 2 | 4 | 8  # nosuid, nodev and noexec, which a remount would clear.
_PR_CAPBSET_DROP, _CAPABILITY_VERSION = 24, 0x20080522


def seal() -> None:
    libc = ctypes.CDLL(None, use_errno=True)

    def check(outcome: int) -> None:
        if outcome:
            raise SystemExit(f"cannot make /proc and /dev read-only: {os.strerror(ctypes.get_errno())}")

    def mount(path: bytes, flags: int) -> None:
        check(libc.mount(path, path, None, ctypes.c_ulong(_MS_BIND | flags), None))

    check(libc.unshare(_CLONE_NEWNS))  # Bubblewrap's belongs to an outer user namespace.
    shared = [each.path for each in os.scandir(b"/proc") if not (each.name.isdigit() or each.is_symlink())]
    for path in shared:
        mount(path, _MS_REC)
    for path in (*shared, *(f"/dev/{name}".encode() for name in _DEVICES)):
        mount(path, _MS_REMOUNT | _MS_RDONLY | os.statvfs(path).f_flag & _KEPT_FLAGS)
    for capability in CAPABILITIES.values():
        check(libc.prctl(_PR_CAPBSET_DROP, *map(ctypes.c_ulong, (capability, 0, 0, 0))))
    check(libc.capset((ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0), (ctypes.c_uint32 * 6)()))
