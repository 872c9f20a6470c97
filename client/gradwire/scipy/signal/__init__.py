"""`scipy.signal` for values on the server."""

from gradwire.scipy.signal.convolution import *  # noqa: F403
