"""The torch device: real torch tensors whose values are those of the client's graph.

torch hands each op on them to dispatch.py, which finds its lowering to our own ops. Importing this registers the
device with torch, so that happens only once a program uses it.
"""

from gradwire.frontends.torch.device import adam, dispatch, encoder, linear, moving, optimizers, shells, sparse
from gradwire.frontends.torch.device.capturing import Follower
from gradwire.frontends.torch.device.moving import held_by, local_form, map_tensors, put
from gradwire.frontends.torch.device.names import device_of

dispatch.install()
sparse.install()
moving.install()
optimizers.install()
encoder.install()
linear.install()
adam.install()

__all__ = ["Follower", "device_of", "held_by", "local_form", "map_tensors", "put", "shells"]
