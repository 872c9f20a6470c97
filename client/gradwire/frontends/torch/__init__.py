"""torch: its tensors as operands, the autograd Function, and the device."""

# A device registered from Python as PrivateUse1 aborts the process on an exception during backward. This one of
# torch's own has autograd, and no kernels.
DEVICE_TYPE = "lazy"
