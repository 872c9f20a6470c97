"""NumPy's ufuncs: the types that a call computes in, and the ops that it is lowered to."""

from gradwire.frontends.numpy.ufuncs.calls import call, call_with_options, is_known

__all__ = ["call", "call_with_options", "is_known"]
