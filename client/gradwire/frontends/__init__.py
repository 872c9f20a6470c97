"""What each array library needs to use the graph."""

from gradwire.local import readers

readers.register("gradwire.containers", "SparseContainer", "gradwire.containers")
readers.register("torch", "Tensor", "gradwire.frontends.torch.reader")
readers.register("scipy.sparse", "sparray", "gradwire.frontends.numpy.scipy_sparse")
readers.register("scipy.sparse", "spmatrix", "gradwire.frontends.numpy.scipy_sparse")
