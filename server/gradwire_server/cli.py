"""The `gradwire-server` command."""

import gc
import os
import sys
from typing import NoReturn

from gradwire_server.config import ConfigError, read_config

ENVIRONMENT = {
    # gRPC's own lines would break the JSON log, and repeat what our errors say.
    "GRPC_VERBOSITY": "NONE",
    # Between calls, spinning OpenMP threads would take the cores from the network. GNU's spin for a fraction of a
    # millisecond, since waking them for each op of a step costs a tenth of its time. LLVM's and Intel's do not spin.
    "GOMP_SPINCOUNT": "15000",
    "KMP_BLOCKTIME": "0",
    # Once two workers have each had a team, GNU's runtime counts more threads than cores. If passive, it then ignores
    # the count above and sleeps at every barrier, which more than doubles the time of a recurrent layer.
    "OMP_WAIT_POLICY": "ACTIVE" if sys.platform == "linux" else "PASSIVE",
    # MKL would keep scratch buffers for each thread, where the memory limit cannot see them or get them back.
    "MKL_DISABLE_FAST_MM": "1",
    # With buffers of several sizes to choose from, cuBLAS may give cuDNN's recurrent layers other bits in each run.
    "CUBLAS_WORKSPACE_CONFIG": ":4096:2",
    # torch would send some products to Triton kernels of its own, whose offsets overflow past 2^31 results.
    "TORCH_DISABLE_NATIVE_JIT": "1",
    # A small stored value that was cut from a large free block of a GPU's memory would keep all of that block.
    "PYTORCH_ALLOC_CONF": "max_split_size_mb:512",
}


def _serve() -> int:
    config = read_config()
    # Imports make many objects and little garbage, so collecting it would only slow the start.
    gc.disable()
    # These come late: they need the server extra, and must be set up before torch loads.
    try:
        from gradwire_server.memory import heap
        from gradwire_server.serving import logs

        heap.reuse_freed_memory()
        logs.configure_logs()
        from gradwire_server.serving.server import Server
    except ModuleNotFoundError as error:
        raise ConfigError(f"{error.name} is missing; install gradwire with its server extra") from None
    server = Server(config)
    # A full collection would otherwise walk all of torch's objects, for a tenth of a second, in some call.
    gc.freeze()
    gc.enable()
    return server.run()


def main() -> NoReturn:
    for name, value in ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    try:
        status = _serve()
    except ConfigError as error:
        print(f"gradwire-server: {error}", file=sys.stderr, flush=True)
        status = 2
    # A normal exit would wait for threads that are stuck in a kernel or on a broken device.
    os._exit(status)
