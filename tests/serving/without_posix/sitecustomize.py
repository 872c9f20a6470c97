"""On PYTHONPATH, this hides from gradwire, in each Python process, what Windows lacks.

Other libraries still get it. They ask `sys.platform`, and have other ways on the real system.
"""

import os
import platform
import select
import signal
import socket
import sys

_MISSING = {
    os: "fork getuid geteuid getgid getpgid setsid killpg register_at_fork sched_getaffinity pread pwrite mkfifo nice",
    signal: "SIGHUP SIGQUIT SIGUSR1 SIGUSR2 SIGALRM SIGCHLD alarm setitimer pause pthread_kill",
    socket: "AF_UNIX SO_REUSEPORT",
    # Windows has `select` for sockets, but not for pipes.
    select: "select poll epoll",
}


def _hide(module, names):
    hidden = {name: vars(module).pop(name) for name in names}

    def look_up(name):
        if name not in hidden or sys._getframe(1).f_globals.get("__name__", "").startswith("gradwire"):
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
        return hidden[name]

    module.__getattr__ = look_up


for _module, _names in _MISSING.items():
    _hide(_module, _names.split())
platform.libc_ver = lambda *arguments: ("", "")
# An orphan keeps its parent's id, and that may be a launcher's.
os.getppid = lambda: 1
