"""`gradwire run`: runs a script that was written for a local GPU, with the server as that GPU."""

import atexit
import importlib.util
import multiprocessing
import multiprocessing.spawn
import os
import re
import runpy
import sys
from multiprocessing.reduction import ForkingPickler
from types import TracebackType
from typing import Any

from gradwire import Client, InvalidArgument
from gradwire.cli.waits import Waits

# The errors of code that is compiled for CUDA, when it meets our tensors or finds no NVIDIA libraries.
_NATIVE_CUDA_ERROR = re.compile(
    r"must be (a|on) CUDA|is_cuda\(\)|lib(c10_cuda|torch_cuda|cuda|cudart)\.|active drivers|from Triton|NVIDIA driver"
    r"|(linked with support for|compiled with) cuda|ATen_cuda|access accelerator device",
    re.IGNORECASE,
)


def _imitate_cuda(remote: Client) -> None:
    from gradwire.frontends.torch.as_cuda import imitate_cuda

    imitate_cuda(remote)
    prepare = multiprocessing.spawn.get_preparation_data
    # A process that is spawned, as a loader's workers are on macOS and Windows, loads this ahead of the script.
    multiprocessing.spawn.get_preparation_data = lambda name: {**prepare(name), "gradwire": _InChild(remote)}
    if "forkserver" in multiprocessing.get_all_start_methods():
        multiprocessing.set_forkserver_preload([])


class _InChild:
    """Unpickling this in a child process sets up the same imitation of CUDA there."""

    def __init__(self, remote: Client) -> None:
        self._remote = remote

    def __reduce__(self) -> Any:
        return _start_child, (multiprocessing.current_process().authkey, bytes(ForkingPickler.dumps(self._remote)))


def _start_child(authkey: bytes, client: bytes) -> None:
    # The client's token is sealed with this key, which `multiprocessing` would hand over only later.
    multiprocessing.current_process().authkey = authkey
    _imitate_cuda(ForkingPickler.loads(client))


def _from_script(traceback: TracebackType | None) -> TracebackType | None:
    while traceback and traceback.tb_frame.f_globals.get("__name__") in (__name__, runpy.__name__):
        traceback = traceback.tb_next
    return traceback


def _run_as_main(target: str, *, is_module: bool) -> dict[str, Any]:
    """Runs a script or module as `python` would, and returns its globals."""
    # Python has put the folder of the `gradwire` command where the script expects its own.
    if not sys.flags.safe_path:
        sys.path[0] = os.getcwd() if is_module else os.path.dirname(os.path.realpath(target))
    if is_module:
        return runpy.run_module(target, run_name="__main__", alter_sys=True)
    return runpy.run_path(os.path.abspath(target), run_name="__main__")


def check(target: str, *, is_module: bool) -> None:
    """Fails early, since connecting may have to start a server."""
    if importlib.util.find_spec("torch") is None:
        raise InvalidArgument("gradwire run needs torch; install it beside gradwire")
    if not (is_module or os.path.exists(target)):
        raise InvalidArgument(f"there is no script {target!r}")


def run(remote: Client, target: str, arguments: list[str], *, is_module: bool) -> int:
    """Returns the exit status. The client stays open, for the script's other threads and its exit handlers."""
    _imitate_cuda(remote)
    waits = Waits(remote)
    atexit.register(waits.report)
    sys.argv = [target, *arguments]
    try:
        variables = _run_as_main(target, is_module=is_module)
        # An update that the script never read may have failed. It runs only while the script's globals are alive.
        waits.sync()
        del variables
    except Exception as error:
        if _NATIVE_CUDA_ERROR.search(str(error)):
            error.add_note(
                "Under gradwire run the GPU is a server's, which runs torch's own ops. "
                "It cannot serve a CUDA extension, a Triton kernel, or other code that needs CUDA on this machine."
            )
        shown = _from_script(error.__traceback__)
        sys.excepthook(type(error), error.with_traceback(shown), shown)
        return 1
    return 0
