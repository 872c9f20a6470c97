"""Running medians, cosine transforms and convolutions beside local libraries. Every row includes the wire."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy.fft
import scipy.ndimage
import scipy.signal

import gradwire
import gradwire.scipy.signal
from benchmarks.timing import Row, interleave, is_installed
from tests.support.servers import Server

_SMALL_SERVER = "128MiB"


def running_medians(remote: gradwire.Client, device: str, rounds: int) -> Iterator[Row]:
    random = np.random.default_rng(0)
    frame = random.standard_normal((1024, 1024))
    with Server("--memory-limit", _SMALL_SERVER, "--device", device, fresh=True) as server, server.connect() as small:
        for size, target in ((25, 5), (3, None)):
            steps = {
                "ours": partial(small.nanmedian_filter, frame, size),
                "theirs": partial(scipy.ndimage.median_filter, frame, size),
            }
            np.testing.assert_array_equal(steps["ours"](), steps["theirs"]())
            work = f"{size} x {size} median of 1024 x 1024, on a server of {_SMALL_SERVER}"
            yield Row(work, "local SciPy", **interleave(steps, min(rounds, 3)), target=target)
    if not is_installed("bottleneck"):
        return
    import bottleneck

    line = random.standard_normal(10**7)
    with_gaps = np.where(random.random(len(line)) < 0.1, np.nan, line)
    for x, note in ((line, ""), (with_gaps, ", a tenth of them NaN")):
        # bottleneck's window ends at its value.
        steps = {
            "ours": partial(remote.nanmedian_filter, x, 1001, mode="constant", cval=np.nan, origin=500),
            "theirs": partial(bottleneck.move_median, x, 1001, min_count=1),
        }
        np.testing.assert_array_equal(steps["ours"](), steps["theirs"]())
        work = f"median of 1,001 over 10^7 values{note}"
        yield Row(work, "bottleneck's `move_median`", **interleave(steps, rounds), target=0.5)


def _on_server(remote: gradwire.Client, function: Callable[..., Any], *operands: Any) -> Callable[[], Any]:
    """The operands and the result stay on the server, and the call waits for it."""
    held = remote.put(operands)

    def step() -> Any:
        result = function(*held)
        remote.sync()
        return result

    return step


def transforms(remote: gradwire.Client, device: str, rounds: int) -> Iterator[Row]:
    random = np.random.default_rng(0).standard_normal
    dct, dctn = (remote.fft.dct, scipy.fft.dct), (remote.fft.dctn, scipy.fft.dctn)
    fftconvolve = [partial(module.fftconvolve, mode="same") for module in (gradwire.scipy.signal, scipy.signal)]
    welch = [
        lambda x, module=module: module.welch(x, nperseg=1024)[1] for module in (gradwire.scipy.signal, scipy.signal)
    ]
    for work, (ours, theirs), operands, target in (
        ("dct, 4096 x 1024", dct, [random((4096, 1024))], 1),
        ("dctn, 2048 x 2048", dctn, [random((2048, 2048))], 1),
        ("dct, 2^22", dct, [random(1 << 22)], 1),
        ("fftconvolve, 2048 x 2048 with 65 x 65", fftconvolve, [random((2048, 2048)), random((65, 65))], 1),
        ("fftconvolve, 2^22 with 1,001", fftconvolve, [random(1 << 22), random(1001)], 1),
        ("welch, 2^22", welch, [random(1 << 22)], None),
    ):
        steps = {"ours": _on_server(remote, ours, *operands), "theirs": partial(theirs, *operands)}
        np.testing.assert_allclose(remote.get(steps["ours"]()), steps["theirs"](), atol=1e-8)
        yield Row(work, "local SciPy", **interleave(steps, rounds), target=target)
