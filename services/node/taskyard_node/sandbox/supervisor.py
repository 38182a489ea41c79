"""The small parent that every confined process runs under. It answers for the whole tree.

It takes orders on the socket that is its standard input, and ends the tree when that socket closes, so a
node that dies takes its tasks along. In a sandbox it is process 1; elsewhere on Linux it adopts orphans.

It runs by itself, once for each process, so it imports little and nothing of Taskyard's.
"""

# ruff: noqa: PTH123, PTH208

import _socket
import ctypes
import os
import resource
import select
import stat
import sys

# Orders are one byte each. START carries three descriptors, and is followed by a length and the request.
NEW_SOCKET = {_socket.AF_INET: b"4", _socket.AF_INET6: b"6"}
START, PAUSE, RESUME = b"s", b"p", b"r"
MOUNT = b"m"  # Followed by a length, and the lower, upper and work folder of each overlay.
LIMIT = b"l"  # Followed by a length, and the most processes that the tree may have.
RESTRICT = b"w"  # Followed by a length, and the rules for `restrict`.
LOOPBACK_ONLY = b"n"
_MS_NOSUID, _MS_NODEV = 2, 4
PR_SET_DUMPABLE, PR_SET_CHILD_SUBREAPER, _PR_SET_NO_NEW_PRIVS = 4, 36, 38
LANDLOCK_CREATE_RULESET, _LANDLOCK_ADD_RULE, _LANDLOCK_RESTRICT_SELF = 444, 445, 446
# Landlock's rights: all of version 3, those that apply to a file, and those to run, read and list.
_ALL, _OF_FILES, _READ, _LIST = 0x7FFF, 0x4007, 0xD, 0x8
_SIGNALS_AND_ABSTRACT_SOCKETS = 3
_ROUNDS = 1000  # Bounds the chase after a tree that forks as fast as it is signalled.

if __name__ == "supervisor":
    signal = __import__("_signal")  # `signal` would import `enum`, which costs a third of the start-up.
else:
    import signal


def pack_request(cwd: str, argv: list[str], env: list[str], shared: list[str]) -> bytes:
    return pack([cwd, str(len(argv)), str(len(env)), *argv, *env, *shared])


def pack(fields: list[str]) -> bytes:
    if any("\0" in field for field in fields):
        raise ValueError("an argument or a variable holds a NUL character")
    body = os.fsencode("\0".join(fields))
    return len(body).to_bytes(4) + body


def prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def mount_overlay(lower: str, upper: str, work: str) -> None:
    """Over the upper folder itself. Without `volatile`, its end would wait for the whole disk to sync."""
    folders = tuple(os.open(path, os.O_PATH) for path in (lower, upper, work))  # A path may hold commas.
    options = b"lowerdir=/proc/self/fd/%d,upperdir=/proc/self/fd/%d,workdir=/proc/self/fd/%d" % folders
    flags = ctypes.c_ulong(_MS_NOSUID | _MS_NODEV)
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.mount(b"overlay", os.fsencode(upper), b"overlay", flags, options + b",userxattr,volatile"):
        raise OSError(number := ctypes.get_errno(), os.strerror(number))


def restrict(has_scopes: bool, rules: list[str]) -> None:
    """Landlock only permits, so a path is closed ("-") by permitting all that is beside the way to it."""
    libc = ctypes.CDLL(None, use_errno=True)
    closed = {rule[1:] for rule in rules if rule[0] == "-"}
    way = {path[:at] for path in closed for at, letter in enumerate(path) if letter == "/"}
    rights = [
        ("/", _LIST),
        *((rule[1:], _ALL if rule[0] == "w" else _READ) for rule in rules if rule[0] != "-"),
    ]
    for folder in way:
        names = os.listdir(f"{folder}/") if os.access(f"{folder}/", os.R_OK) else []
        rights += [(path, _ALL) for name in names if (path := f"{folder}/{name}") not in way | closed]
    handled = (ctypes.c_uint64 * 3)(_ALL, 0, _SIGNALS_AND_ABSTRACT_SOCKETS if has_scopes else 0)
    ruleset = libc.syscall(LANDLOCK_CREATE_RULESET, handled, ctypes.c_size_t(24), 0)
    for path, allowed in rights:
        try:
            opened = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        except OSError:
            continue
        if not stat.S_ISDIR(os.fstat(opened).st_mode):
            allowed &= _OF_FILES
        rule = allowed.to_bytes(8, sys.byteorder) + opened.to_bytes(4, sys.byteorder)
        libc.syscall(_LANDLOCK_ADD_RULE, ruleset, 1, rule, 0)
        os.close(opened)
    prctl(_PR_SET_NO_NEW_PRIVS, 1)
    if libc.syscall(_LANDLOCK_RESTRICT_SELF, ruleset, 0):
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
    os.close(ruleset)


def descendants(root: int, spare: "set[int] | None" = None) -> set[int]:
    """The living processes under root, without the trees of those in `spare`."""
    children: dict[int, list[tuple[int, str]]] = {}
    for pid, parent, state in _process_table():
        children.setdefault(parent, []).append((pid, state))
    found, waiting = set(), [root]
    while waiting:
        for pid, state in children.pop(waiting.pop(), ()):
            if pid not in (spare or ()):
                waiting.append(pid)
                if state != "Z":
                    found.add(pid)
    return found


def _process_table() -> list[tuple[int, int, str]]:
    if sys.platform != "linux":
        with os.popen("echo $$; exec /bin/ps -axo pid=,ppid=,state=") as listing:
            lister, *rows = map(str.split, listing)
        return [(int(row[0]), int(row[1]), row[2][0]) for row in rows if row[0] != lister[0]]
    table = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{name}/stat", "rb", buffering=0) as file:
                fields = file.read(1024).rpartition(b")")[2].split()
            # A process whose first thread has ended looks dead while its other threads run.
            table.append((int(name), int(fields[1]), "R" if int(fields[17]) > 1 else fields[0].decode()))
        except (OSError, IndexError):
            continue
    return table


def send_signal(pid: int, number: int) -> bool:
    try:
        os.kill(pid, number)
    except OSError:
        return False
    return True


def signal_tree(number: int, spare: "set[int] | None" = None) -> None:
    """Signal every process under this one, and then those that they forked meanwhile."""
    reached: set[int] = set()
    for _ in range(_ROUNDS):
        if not (fresh := descendants(os.getpid(), spare) - reached):
            return
        for pid in sorted(fresh):
            send_signal(pid, number)
        reached |= fresh


def share(path: str, group: int, bits: int = 0o070, since: int = 0) -> None:
    """Give the group the owner's rights to all that this user owns under path. Follows no link.

    `since` is a ctime at which all of it was shared, and had one owner. A new file changes its folder's
    ctime, so the files of that owner's older folders need no look.
    """

    def visit(name: str, parent: "int | None", owner: "int | None") -> None:
        try:
            seen = _share_entry(name, parent, group, bits)
            owner = seen.st_uid if owner is None else owner
            is_settled = seen.st_ctime_ns < since and seen.st_uid == owner
            # Each subfolder adds a link, where a file system counts them at all.
            if not stat.S_ISDIR(seen.st_mode) or (is_settled and seen.st_nlink == 2):
                return
            folder = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
            try:
                for entry in list(os.scandir(folder)):
                    if not is_settled or entry.is_dir(follow_symlinks=False):
                        visit(entry.name, folder, owner)
            finally:
                os.close(folder)
        except (OSError, NotImplementedError, ValueError, RecursionError):  # Gone, or swapped for a link.
            return

    visit(path, None, None)


def _share_entry(name: str, parent: "int | None", group: int, bits: int) -> os.stat_result:
    seen = os.stat(name, dir_fd=parent, follow_symlinks=False)
    if seen.st_uid != os.getuid() or stat.S_ISLNK(seen.st_mode):
        return seen
    mode = stat.S_IMODE(seen.st_mode)
    if stat.S_ISDIR(seen.st_mode):
        wanted = mode & ~stat.S_ISVTX | stat.S_ISGID | 0o700 | bits
    else:
        wanted = mode | (0o060 | (mode & 0o100) >> 3) & bits
    if seen.st_gid != group:
        os.chown(name, -1, group, dir_fd=parent, follow_symlinks=False)
    if wanted != mode:
        os.chmod(name, wanted, dir_fd=parent, follow_symlinks=False)
    return seen


class _Supervisor:
    def __init__(self, sandboxed: bool) -> None:
        self.sandboxed = sandboxed
        self.control = _socket.socket(fileno=0)
        self.control.setblocking(True)
        self.main = 0
        self.status: int | None = None

    def serve(self) -> None:
        stdio = self._prepare()
        cwd, argc, envc, *rest = self._read_fields()
        argv, rest = rest[: int(argc)], rest[int(argc) :]
        env, shared = rest[: int(envc)], rest[int(envc) :]
        woken, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        if shared:
            os.umask(0o007)
        try:
            self._start(cwd, argv, env, stdio)
        except OSError as error:
            self._say(
                f"refused {error.strerror}" + (" (the working folder)" if error.filename == cwd else "")
            )
            return
        try:
            self._say("started")
            self._follow(woken)
        finally:
            self._end_tree()
            for path, since in zip(shared[1::2], shared[2::2], strict=True):
                share(path, int(shared[0]), since=int(since))
        used = resource.getrusage(resource.RUSAGE_CHILDREN)
        largest = used.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        status = -signal.SIGKILL if self.status is None else self.status
        self._say(f"exited {status} {used.ru_utime + used.ru_stime:.3f} {largest}")

    def _prepare(self) -> list[int]:
        """Hand out sockets of this network namespace until the order to start comes."""
        families = {order: family for family, order in NEW_SOCKET.items()}
        while True:
            order, rights, _, _ = self.control.recvmsg(1, _socket.CMSG_SPACE(12))
            if order == START:
                return list(memoryview(rights[0][2]).cast("i"))
            if not order:
                raise EOFError
            if order == MOUNT:
                self._mount(self._read_fields())
                continue
            if order == LIMIT:
                self._limit(int(self._read_fields()[0]))
                continue
            if order == RESTRICT:
                has_scopes, *rules = self._read_fields()
                restrict(bool(has_scopes), rules)
                continue
            if order == LOOPBACK_ONLY:
                __import__("loopback_only").enforce()
                continue
            try:
                made = _socket.socket(families[order])
            except OSError:
                self.control.send(order)
                continue
            number = made.fileno().to_bytes(4, sys.byteorder)
            self.control.sendmsg([order], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, number)])
            made.close()

    def _limit(self, processes: int) -> None:
        """Only a sandbox has a count of its own. Elsewhere the user's other processes would count too."""
        if self.sandboxed and not 0 <= resource.getrlimit(resource.RLIMIT_NPROC)[0] <= processes:
            resource.setrlimit(resource.RLIMIT_NPROC, (processes, processes))

    def _mount(self, folders: list[str]) -> None:
        try:
            for at in range(0, len(folders) - 2, 3):
                mount_overlay(*folders[at : at + 3])
        except OSError as error:
            return self._say(str(error.strerror))
        return self._say(str(os.getpid()))

    def _start(self, cwd: str, argv: list[str], env: list[str], stdio: list[int]) -> None:
        variables = {name: value for name, _, value in (entry.partition("=") for entry in env)}
        os.environ["PATH"] = variables.get("PATH", os.defpath)
        os.chdir(cwd)
        for descriptor in stdio:
            os.set_inheritable(descriptor, False)
        self.main = os.posix_spawnp(
            argv[0],
            argv,
            variables,
            file_actions=[(os.POSIX_SPAWN_DUP2, descriptor, n) for n, descriptor in enumerate(stdio)],
            setpgroup=0,
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT, signal.SIGQUIT, signal.SIGHUP),
        )
        for descriptor in stdio:
            os.close(descriptor)

    def _follow(self, woken: int) -> None:
        while self.status is None:
            ready, _, _ = select.select([0, woken], [], [])
            if woken in ready:
                os.read(woken, 4096)
                self._reap()
            elif order := self.control.recv(1):
                self._signal(signal.SIGSTOP if order == PAUSE else signal.SIGCONT)
            else:
                return

    def _reap(self) -> bool:
        """Collect the children that have ended. Whether any is left."""
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self.main:
                    self.status = os.waitstatus_to_exitcode(ended[1])
        except ChildProcessError:
            return False
        return True

    def _signal(self, number: int) -> None:
        if self.sandboxed:
            send_signal(-1, number)  # Everything in this PID namespace, in one step that no fork escapes.
        else:
            signal_tree(number)

    def _end_tree(self) -> None:
        if sys.platform != "linux":
            send_signal(-self.main, signal.SIGKILL)
        for _ in range(_ROUNDS):
            if not self._reap():
                return
            self._signal(signal.SIGKILL)
            select.select([], [], [], 0.002)

    def _read_fields(self) -> list[str]:
        return os.fsdecode(self._read(int.from_bytes(self._read(4)))).split("\0")

    def _read(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (more := self.control.recv(size - len(data))):
                raise EOFError
            data += more
        return data

    def _say(self, line: str) -> None:
        self.control.sendall(line.encode() + b"\n")


def _go_before_the_node() -> None:
    """If the kernel has to kill for memory, let it choose among the tasks' processes."""
    try:
        with open("/proc/self/oom_score_adj", "wb", buffering=0) as file:
            file.write(b"1000")
    except OSError:
        return


def main(mode: str) -> None:
    _go_before_the_node()
    prctl(PR_SET_CHILD_SUBREAPER, 1)
    if mode == "root's sandbox":
        __import__("root_seal").seal()
    sandboxed = mode.endswith("sandbox") and os.getpid() == 1
    if mode != "host":
        prctl(PR_SET_DUMPABLE, 0)  # The task has the same user, and must not take over the socket.
    # Process 1 gets only the signals that it handles. Elsewhere, a signal to stop ends the tree first.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL if sandboxed else signal.default_int_handler)
    try:
        _Supervisor(sandboxed).serve()
    except (EOFError, ConnectionError, KeyboardInterrupt):
        os._exit(1)
    os._exit(0)
