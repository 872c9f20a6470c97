"""What each array library needs to use the graph."""

from importlib import import_module

from gradwire.containers import CONTAINER
from gradwire.local import numpy_library, readers
from gradwire.local.library import Home
from gradwire.local.operand import Kind

_DEVICE = "gradwire.frontends.torch.device"
_XARRAY = "gradwire.frontends.xarray"

readers.register("gradwire.containers", "SparseContainer", "gradwire.containers")
readers.register(f"{_DEVICE}.tensor", "DeviceTensor", f"{_DEVICE}.remote_ops")
readers.register("torch", "Tensor", "gradwire.frontends.torch.reader")
readers.register("jax.core", "Tracer", "gradwire.frontends.jax.tracers")
readers.register("jax", "Array", "gradwire.frontends.jax.arrays")
readers.register("scipy.sparse", "sparray", "gradwire.frontends.numpy.scipy_sparse")
readers.register("scipy.sparse", "spmatrix", "gradwire.frontends.numpy.scipy_sparse")
readers.register_mover("torch", "Tensor", _DEVICE)
readers.register_mover("torch.nn", "Module", _DEVICE)
readers.register_mover("torch.optim", "Optimizer", _DEVICE)
readers.register_mover("torch.nn.utils.rnn", "PackedSequence", _DEVICE)
readers.register_mover("xarray", "Variable", _XARRAY)
readers.register_mover("xarray", "DataArray", _XARRAY)
readers.register_mover("xarray", "Dataset", _XARRAY)
readers.register_mover("xarray", "DataTree", _XARRAY)


def kind_named(torch_device: str | None, form: str | None, wide_index: bool) -> Kind:
    """From the names that a pickle holds. `form` is that of a `SparseForm`."""
    library = import_module(f"{__name__}.torch.reader").READER.library if torch_device else numpy_library.LIBRARY
    forms = {None: None, "container": CONTAINER, "torch": library.own_sparse_form}
    found = forms[form] if form in forms else import_module(f"{__name__}.numpy.scipy_sparse").form_of(form)
    return Kind(Home(library, torch_device or "cpu"), found, wide_index)
