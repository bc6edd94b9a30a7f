"""A warm interpreter's forks, each of which enters a jail and becomes `python NAME.py` there.

The interpreter stays outside the jails, and hears the executor on its standard output. Only a fork
reads its own order, so none holds anything of an earlier one.
"""

from __future__ import annotations

import atexit
import ctypes
import gc
import json
import os
import select
import signal
import socket
import struct
import sys
from contextlib import suppress

from ..files import read
from ..isolation.linux import call
from ..isolation.policy import confine
from ..loop import Message, encode
from ..processes import reap
from .limits import restrain

_LIBC = ctypes.CDLL(None)
_LIBC.fopen.restype = _LIBC.sbrk.restype = _LIBC.malloc.restype = ctypes.c_void_p
_RUN_FILE = ctypes.pythonapi.PyRun_SimpleFileExFlags
_SET_MEMORY, _WHOLE_MAP = 35, 14
_DEPTH = 5 if sys.version_info < (3, 12) else 4
"""What the calls that lead to a script take of the recursion limit."""


def main(loaded: set[str]) -> None:
    """`loaded` are the modules that a script is to find imported."""
    imported = {name.partition(".")[0] for name in loaded}
    files = [getattr(sys.modules.get(name), "__file__", None) for name in imported - {"__main__"}]
    sources = [file for file in files if file and os.path.isfile(file)]
    gc.freeze()  # Otherwise each fork's collector copies every page.
    atexit.register(gc.unfreeze)  # Otherwise a file that a script leaves open is never flushed.
    if fds := _serve():
        order = _enter(*fds)
        for name in sys.modules.keys() - loaded:
            del sys.modules[name]
        _run(order, imported, sources)


def _serve() -> list[int]:
    """Fork for each order, and report the forks' ends. A fork returns with its descriptors."""
    installed, (woken, wake) = _installed(), socket.socketpair()
    with socket.socket(fileno=os.dup(1)) as executor, woken, wake:
        wake.setblocking(False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(wake.fileno(), warn_on_full_buffer=False)
        executor.sendall(encode({"ready": True}))
        while True:
            if woken in select.select([executor, woken], [], [])[0]:
                woken.recv(4096)
                executor.sendall(encode({"ended": list(reap())}))
                continue
            if not (fds := socket.recv_fds(executor, 1, 16)[1]) or _installed() != installed:
                return []
            call("setns", fds[2], 0)
            if not (pid := os.fork()):
                signal.set_wakeup_fd(-1)
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                return fds
            os.write(fds[0], b"%d" % pid)
            for fd in fds:
                os.close(fd)


def _installed() -> list[int]:
    """What changes when a package is installed. This interpreter is then out of date."""
    return [os.stat(path).st_mtime_ns for path in sys.path if os.path.exists(path)]


def _enter(report: int, output: int, process_table: int, *walls: int) -> Message:
    """Read the order, and become the first process of a command in its jail."""
    try:
        order: Message = json.loads(os.read(report, 1 << 16))
        restrain(order["tag"], set(order["cores"]), order["disk"], order["processes"])
        count = order["namespaces"]
        confine(walls[:count], walls[count:], bytes.fromhex(order["filter"]))
        os.chdir(order["cwd"])
        null = os.open(os.devnull, os.O_RDONLY)
        for target, source in enumerate([null, output, output]):
            os.dup2(source, target)
    except BaseException as error:
        os.write(report, ascii(error).encode())
        os._exit(1)
    for fd in (null, output, process_table, *walls, report):
        os.close(fd)
    return order


def _retitle() -> None:
    """Have /proc, and so `ps` and `pkill`, show `sys.orig_argv` and `os.environ`."""
    command = os.fsencode("\0".join([*sys.orig_argv, ""]))
    text = command + b"".join(b"%s=%s\0" % pair for pair in os.environb.items())
    start = ctypes.memmove(_LIBC.malloc(len(text)), text, len(text))
    areas = start, start + len(command), start + len(command), start + len(text)
    fields = read("/proc/self/stat").rpartition(b") ")[2].split()
    # The call also sets where the code, data, heap and stack are.
    *segments, stack = (int(fields[number - 3]) for number in (26, 27, 45, 46, 47, 28))
    layout = struct.pack("11Q12xi", *segments, _LIBC.sbrk(None), stack, *areas, -1)
    with suppress(OSError):  # A kernel may be built without it.
        call("prctl", _SET_MEMORY, _WHOLE_MAP, layout, len(layout), 0)


def _run(order: Message, imported: set[str], sources: list[str]) -> None:
    folder, name = os.getcwd(), order["name"]
    os.environ.update(order["env"], PWD=folder)
    argv = [*sys.orig_argv[: -len(sys.argv)], name]
    beside = {each.partition(".")[0] for each in os.listdir()}
    readable = all(os.access(file, os.R_OK) for file in (name, *sources))
    if beside & imported or os.path.islink(name) or not readable:
        os.execvp(argv[0], argv)  # It would have imported other modules, or failed.
    sys.argv, sys.orig_argv = [name], argv
    sys.setrecursionlimit(sys.getrecursionlimit() + _DEPTH)
    _retitle()
    # `site` would have left out the folders that the jail does not have.
    sys.path[:] = [folder, *(p for p in sys.path if p.endswith(".zip") or os.path.exists(p))]
    for path in sys.path_importer_cache.keys() - sys.path:
        del sys.path_importer_cache[path]
    if "numpy.random" in sys.modules:  # Python's own generator is seeded anew by a fork.
        sys.modules["numpy.random"].seed()
    script = vars(sys.modules["__main__"])
    del script["sys"], script["main"], script["__file__"], script["__cached__"]
    script["__doc__"] = None
    file = os.fsencode(os.path.join(folder, name))
    # This is how Python itself runs a file, and reports its errors.
    failed = _RUN_FILE(ctypes.c_void_p(_LIBC.fopen(file, b"rb")), file, 1, None)
    if failed and getattr(sys, "last_type", None) is not KeyboardInterrupt:
        sys.exit(1)
