"""The memory of the Fourier transforms."""

from math import prod

from gradwire_protos.ops.fft import halved, resized, signal_lengths
from gradwire_server import backend
from gradwire_server.kernels.cpu import bluestein
from gradwire_server.kernels.cpu.blocks import THREADS
from gradwire_server.kernels.signal.fourier import DIMS_AT_ONCE, Signal, goes_by_lines, is_awkward
from gradwire_server.kernels.usage import Sizes, Use, elements
from gradwire_server.torch_types import TORCH

_LINES_AT_ONCE = 8


def library_bytes(signal: Signal, spectrum: int, itemsize: int, *, is_real: bool, onesided: bool = True) -> int:
    """What MKL or cuFFT takes for lengths with a large prime factor. `is_real` is about the last dim."""
    device = backend.active()
    if device.is_for_gpu:
        return device.fft_workspace(spectrum, itemsize * max(filter(is_awkward, signal.values()), default=0))
    most, last = 0, [*signal][-1:]
    for dim, length in signal.items():
        is_halved = is_real and dim in last
        count = spectrum // itemsize // (length // 2 + 1 if is_halved and onesided else length)
        line, at_once = bluestein.convolved(length, count, itemsize, is_real=is_halved)
        most = max(most, device.fft_workspace(itemsize * line * at_once, itemsize * line))
    return most


def transform_use(sizes: Sizes, *, is_from_half: bool = False) -> Use:
    """Copies of the spectrum, and what MKL or cuFFT takes for itself."""
    x, result, params = sizes.x, sizes.results[0], sizes.params
    if not prod(x.shape) or not prod(result.shape):
        return Use()
    device, signal = backend.active(), signal_lengths(x.shape, params["dim"], params["lengths"], from_half=is_from_half)
    # Only the transform of a real operand has this attribute.
    is_real, onesided = "onesided" in params, params.get("onesided", True)
    fitted = resized(x.shape, halved(signal) if is_from_half else signal)
    itemsize = TORCH[result.dtype].to_complex().itemsize
    spectrum = itemsize * prod(fitted if is_from_half else result.shape)
    rank = 1 + sum([length > 1 for length in [*signal.values()][:-1]])
    # torch copies the operand if the dims that it does not transform cannot be seen as one.
    gathered: int = x.ndim > 2 and sorted(signal) != list(range(x.ndim - len(signal), x.ndim))
    if goes_by_lines(signal.values()):
        # A dim's lines are gathered, unless they lie so already, while the result of the dim before is still held.
        is_spread = any(prod(fitted[dim + 1 :]) > 1 for dim in signal)
        gathered = is_spread + (rank > 1 + is_from_half) + (rank > 2)
    # Each of these is a copy: padding, a second round of dims, and a conjugate that torch first only notes.
    copies = gathered + (fitted != x.shape) + 2 * (len(signal) > DIMS_AT_ONCE) + (params["forward"] == is_from_half)
    # A whole spectrum of real values is filled in from a half.
    copies += not onesided
    if is_from_half:
        # The other dims are transformed first, and cuFFT overwrites a copy of an input that has been made Hermitian.
        copies += (rank > 1) + 2 * device.needs_hermitian_input
    line = itemsize * max(signal.values(), default=0)
    library = 2 * line + library_bytes(signal, spectrum, itemsize, is_real=is_from_half or is_real, onesided=onesided)
    if is_from_half and not device.needs_hermitian_input:
        # Each of MKL's threads unpacks a few lines at a time.
        library += min(spectrum, _LINES_AT_ONCE * THREADS * line)
    forward = int(copies) * spectrum + library
    # A real operand of a real transform needs only the precision of the result.
    needed = itemsize // 2 if is_real else itemsize
    is_converted = x.dtype.itemsize != needed or x.dtype.is_complex == is_real
    casts = (prod(fitted) if is_from_half else elements(x)) * needed * is_converted
    # The adjoint weighs the bins and transforms them back, and its result is cropped or padded.
    backward = forward + spectrum * (1 + is_real * (1 + (len(signal) > 1) + device.needs_hermitian_input))
    if is_from_half and not device.needs_hermitian_input:
        # Nothing is padded before the transform, and the library has given its memory back before the weighing.
        backward = max(backward - spectrum * (fitted != x.shape), 3 * spectrum + line)
        if casts:
            # The operand is padded before it is converted, and the weighed bins are its gradient's converted copy.
            forward -= max(spectrum - x.dtype.itemsize * prod(fitted), 0) * (fitted != x.shape)
            backward -= min(casts, spectrum)
    return Use(forward, backward, casts=casts + sizes.casts(result))
