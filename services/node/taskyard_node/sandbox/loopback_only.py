"""Keeps a process tree to the loopback interface, where there is no right to make a network namespace.

A seccomp filter hands each socket() call to the supervisor, which answers with a socket that is bound to
`lo`. Undoing that takes CAP_NET_RAW. The call has no pointers, so the task cannot change it once it is read.

A supervisor imports this by itself, so it imports nothing of Taskyard's.
"""

import _socket
import _thread
import ctypes
import errno
import os
import struct
import sys
from contextlib import suppress

# For each machine: its own ABI, the numbers of socket() and seccomp(), and those and socketcall() in its
# 32-bit ABI.
_MACHINES = {
    "x86_64": (0xC000003E, 41, 317, (359, 354, 102)),
    "aarch64": (0xC00000B7, 198, 277, (281, 383, 102)),
}
_IO_URING_SETUP, _X32 = 425, 0x40000000  # Both are other ways to a socket.
_LOAD, _IF_EQUAL, _IF_AT_LEAST, _IF_SET, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_NUMBER, _ABI, _FIRST, _SECOND = 0, 4, 16, 24
_ALLOW, _NOTIFY, _FAIL = 0x7FFF0000, 0x7FC00000, 0x50000 | errno.ENOSYS
_SET_FILTER, _IS_AVAILABLE, _NEW_LISTENER, _NO_INTERRUPTION = 1, 2, 8, 32
_RECEIVE, _ANSWER, _ADD_DESCRIPTOR, _AS_ANSWER = 0xC0502100, 0xC0182101, 0x40182103, 2
_PR_SET_NO_NEW_PRIVS = 38
_FIRST_LINUX = (5, 14)  # To answer with a descriptor.
NEEDS = "It takes Linux 5.14 on x86-64 or ARM64, with seccomp's notifications"


def is_possible() -> bool:
    if sys.platform != "linux" or (system := os.uname()).machine not in _MACHINES:
        return False
    action, seccomp = ctypes.c_uint32(_NOTIFY), _MACHINES[system.machine][2]
    has_action = not ctypes.CDLL(None).syscall(seccomp, _IS_AVAILABLE, 0, ctypes.byref(action))
    return has_action and _linux() >= _FIRST_LINUX


def _linux() -> tuple[int, ...]:
    return tuple(map(int, os.uname().release.replace("-", ".").split(".")[:2]))


def enforce() -> None:
    """For this thread, and all that it starts from now on."""
    libc, known = ctypes.CDLL(None, use_errno=True), _thread.allocate_lock()

    def serve() -> None:
        known.acquire()
        while True:
            _answer_next(libc, listener)

    known.acquire()
    _thread.start_new_thread(serve, ())  # Before the filter, which it must not inherit.
    abi, socket, seccomp, foreign = _MACHINES[os.uname().machine]
    code = _filter(abi, socket, seccomp, foreign)
    steps = ctypes.create_string_buffer(code)
    libc.prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    program = struct.pack("HP", len(code) // 8, ctypes.addressof(steps))
    flags = _NEW_LISTENER | _NO_INTERRUPTION * (_linux() >= (5, 19))
    if (listener := libc.syscall(seccomp, _SET_FILTER, flags, program)) < 0:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
    known.release()


def _filter(abi: int, socket: int, seccomp: int, foreign: tuple[int, ...]) -> bytes:
    def step(code: int, value: int, skip_if: int = 0, skip_unless: int = 0) -> bytes:
        return struct.pack("HBBI", code, skip_if, skip_unless, value)

    def when(test: int, value: int, *then: bytes) -> bytes:
        return step(test, value, 0, sum(map(len, then)) // 8) + b"".join(then)

    allow, notify, fail = (step(_RETURN, each) for each in (_ALLOW, _NOTIFY, _FAIL))
    local = (when(_IF_EQUAL, family, allow) for family in (_socket.AF_UNIX, _socket.AF_NETLINK))
    own = (
        step(_LOAD, _NUMBER),
        when(_IF_AT_LEAST, _X32, fail),
        when(_IF_EQUAL, _IO_URING_SETUP, fail),
        when(_IF_EQUAL, socket, step(_LOAD, _FIRST), *local, notify),
        # With the supervisor killed, a listener of the task's own would answer in its place.
        when(_IF_EQUAL, seccomp, step(_LOAD, _SECOND), when(_IF_SET, _NEW_LISTENER, fail)),
        allow,
    )
    others = (when(_IF_EQUAL, number, fail) for number in (*foreign, _IO_URING_SETUP))
    return b"".join([step(_LOAD, _ABI), when(_IF_EQUAL, abi, *own), step(_LOAD, _NUMBER), *others, allow])


def _answer_next(libc: ctypes.CDLL, listener: int) -> None:
    def ask(request: int, data: object) -> bool:
        return bool(libc.ioctl(listener, ctypes.c_ulong(request), data) >= 0)

    if not ask(_RECEIVE, call := ctypes.create_string_buffer(80)):
        return  # Its caller was interrupted.
    id, *arguments = struct.unpack_from("Q24xi4xi4xi", call)
    try:
        made = _new_socket(*arguments)
    except OSError as error:
        number = error.errno
    else:
        flags = os.O_CLOEXEC if arguments[1] & _socket.SOCK_CLOEXEC else 0
        is_given = ask(_ADD_DESCRIPTOR, struct.pack("QIIII", id, _AS_ANSWER, made.fileno(), 0, flags))
        number = 0 if is_given else ctypes.get_errno()
        made.close()
    if number:
        ask(_ANSWER, struct.pack("QqiI", id, 0, -number, 0))


def _new_socket(family: int, kind: int, protocol: int) -> _socket.socket:
    """An IPv6 socket can be moved to another interface by bind(), and one for UDP by each sendmsg()."""
    if family != _socket.AF_INET:
        raise OSError(errno.EAFNOSUPPORT, "")
    plain = kind & ~(_socket.SOCK_CLOEXEC | _socket.SOCK_NONBLOCK)
    usual = {_socket.SOCK_STREAM: _socket.IPPROTO_TCP, _socket.SOCK_DGRAM: _socket.IPPROTO_UDP}
    if plain not in usual or protocol not in (0, usual[plain]):
        raise OSError(errno.EPROTONOSUPPORT, "")
    made = _socket.socket(family, kind, protocol)
    if plain == _socket.SOCK_STREAM:
        made.setsockopt(_socket.SOL_SOCKET, _socket.SO_BINDTODEVICE, b"lo")
        # Nothing answers for another machine, and by default a connection would wait two minutes for it.
        made.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_SYNCNT, 2)
    else:
        # Programs also use one to ask about interfaces and routes, so it works but cannot send.
        with suppress(OSError):  # It takes effect, and says that the socket is not connected.
            made.shutdown(_socket.SHUT_WR)
    return made
