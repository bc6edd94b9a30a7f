"""A warm interpreter's forks, each of which enters a jail and becomes `python NAME.py` there.

The interpreter stays outside the jails, and hears the executor on its standard output. Only a fork
reads its own order, so none holds anything of an earlier one.
"""

from __future__ import annotations

import ctypes
import gc
import json
import os
import socket
import sys

from ..isolation.linux import call
from ..isolation.policy import confine
from ..loop import Message
from .limits import restrain

_LIBC = ctypes.CDLL(None)
_LIBC.fopen.restype = ctypes.c_void_p
_RUN_FILE = ctypes.pythonapi.PyRun_SimpleFileExFlags


def main() -> None:
    executor = socket.socket(fileno=os.dup(1))
    imported = {name.partition(".")[0] for name in sys.modules}
    gc.freeze()  # Otherwise each fork's collector copies every page.
    executor.send(b"ready")
    while fds := socket.recv_fds(executor, 1, 16)[1]:
        if not (between := os.fork()):
            executor.close()
            return _run(_enter(*fds), imported)
        for fd in fds:
            os.close(fd)
        os.waitpid(between, 0)


def _enter(report: int, output: int, process_table: int, *walls: int) -> Message:
    """Return in a confined process. Its parent leaves, so that the executor adopts it."""
    with socket.socket(fileno=report) as executor:
        try:
            order: Message = json.loads(executor.recv(1 << 16))
            call("setns", process_table, 0)
            if pid := os.fork():
                executor.send(b"%d" % pid)
                os._exit(0)
            restrain(order["tag"], set(order["cores"]), order["disk"], order["processes"])
            count = order["namespaces"]
            confine(walls[:count], walls[count:], bytes.fromhex(order["filter"]))
            os.chdir(order["cwd"])
            null = os.open(os.devnull, os.O_RDONLY)
            for target, source in enumerate([null, output, output]):
                os.dup2(source, target)
            for fd in (null, output, process_table, *walls):
                os.close(fd)
        except BaseException as error:
            executor.send(ascii(error).encode())
            os._exit(1)
    return order


def _run(order: Message, imported: set[str]) -> None:
    folder, name = os.getcwd(), order["name"]
    os.environ.update(order["env"], PWD=folder)
    argv = [*order["python"].split(), name]
    beside = {each.partition(".")[0] for each in os.listdir()}
    if beside & imported or os.path.islink(name) or not os.access(name, os.R_OK):
        os.execvp(argv[0], argv)  # It would have imported other modules, or failed.
    sys.argv, sys.orig_argv = [name], argv
    # `site` would have left out the folders that the jail does not have.
    sys.path[:] = [folder, *(p for p in sys.path if p.endswith(".zip") or os.path.exists(p))]
    for path in sys.path_importer_cache.keys() - sys.path:
        del sys.path_importer_cache[path]
    if "numpy.random" in sys.modules:  # Python's own generator is seeded anew by a fork.
        sys.modules["numpy.random"].seed()
    script = vars(sys.modules["__main__"])
    del script["sys"], script["main"], script["__file__"], script["__cached__"]
    script["__doc__"] = None
    path = os.fsencode(os.path.join(folder, name))
    # This is how Python itself runs a file, and reports its errors.
    failed = _RUN_FILE(ctypes.c_void_p(_LIBC.fopen(path, b"rb")), path, 1, None)
    if failed and getattr(sys, "last_type", None) is not KeyboardInterrupt:
        sys.exit(1)
