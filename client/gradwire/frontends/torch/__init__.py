"""torch: its tensors as operands, the autograd Function, and the device."""

# We borrow one of torch's own device types, which has autograd and no kernels. A PrivateUse1 device that is registered
# from Python would abort the process on an exception during backward.
DEVICE_TYPE = "lazy"
