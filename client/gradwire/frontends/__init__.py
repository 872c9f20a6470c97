"""What each array library needs to use the graph."""

from gradwire.local import readers

_DEVICE = "gradwire.frontends.torch.device"

readers.register("gradwire.containers", "SparseContainer", "gradwire.containers")
readers.register(f"{_DEVICE}.tensor", "DeviceTensor", f"{_DEVICE}.library")
readers.register("torch", "Tensor", "gradwire.frontends.torch.reader")
readers.register("scipy.sparse", "sparray", "gradwire.frontends.numpy.scipy_sparse")
readers.register("scipy.sparse", "spmatrix", "gradwire.frontends.numpy.scipy_sparse")
readers.register_mover("torch", "Tensor", _DEVICE)
readers.register_mover("torch.nn", "Module", _DEVICE)
