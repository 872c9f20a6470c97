"""Makes one client's device pass for `cuda:0` in this process. Only `gradwire run` imports it."""

import os

from gradwire.frontends.torch.as_cuda import cuda_module, tensors
from gradwire.frontends.torch.as_cuda.cuda_module import Server


def imitate_cuda(server: Server) -> None:
    # The compiler would write kernels for a local GPU. Without it, the same ops run on the server.
    os.environ["TORCH_COMPILE_DISABLE"] = "1"
    tensors.install(server.device)
    cuda_module.install(server)


__all__ = ["Server", "imitate_cuda"]
