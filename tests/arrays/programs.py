"""Programs in plain NumPy, each run at home and then on a server. The arguments are a program's name and an address."""

import json
import sys

import numpy as np
import scipy.sparse

import gradwire

RANDOM = np.random.default_rng(0)


def blob(side, width):
    y, x = np.mgrid[:side, :side] - side // 2
    return np.exp(-(x**2 + y**2) / (2 * width**2))


def frames():
    stack = RANDOM.poisson(400 + 3000 * blob(96, 12), (24, 96, 96)).astype(np.uint16)
    stack[RANDOM.random(stack.shape) < 0.005] = 65535
    return (stack,)


def stack(frames):
    values = frames.astype(np.float64)
    for _ in range(3):
        low, middle, high = np.nanpercentile(values, [16, 50, 84], axis=0)
        values[abs(values - middle) > 2.01 * (high - low)] = np.nan
    return np.nanmean(values, axis=0)


def images():
    image = RANDOM.random((384, 512))
    return image, np.roll(image, (17, 301), (0, 1)) + 0.3 * RANDOM.random(image.shape)


def align(image, moved):
    cross = np.fft.rfft2(moved) * np.fft.rfft2(image).conj()
    peak = np.argmax(np.fft.irfft2(cross / np.abs(cross), s=image.shape))
    return np.stack(np.unravel_index(peak, image.shape))


def blurred_stars():
    response = np.fft.rfft2(np.fft.ifftshift(blob(48, 2) / blob(48, 2).sum()))
    stars = 1 + 500 * (RANDOM.random((48, 48)) < 0.01)
    return np.fft.irfft2(np.fft.rfft2(stars) * response), response


def richardson_lucy(observed, response):
    estimate = np.full_like(observed, observed.mean())
    for _ in range(1500):
        ratio = observed / np.fft.irfft2(np.fft.rfft2(estimate) * response)
        estimate *= np.fft.irfft2(np.fft.rfft2(ratio) * response.conj())
    return estimate


def links():
    ends = RANDOM.integers(0, 20_000, (2, 80_000))
    return (scipy.sparse.csr_array((np.ones(ends.shape[1]), ends), (20_000, 20_000)),)


def pagerank(links):
    count, degree = links.shape[0], links.sum(axis=1)
    rank, incoming = np.full_like(degree, 1 / count), links.T
    while True:
        spread = incoming @ (rank / np.maximum(degree, 1)) + np.sum(rank * (degree == 0)) / count
        previous, rank = rank, 0.85 * spread + 0.15 / count
        if np.abs(rank - previous).sum() < 1e-10:
            return rank


PROGRAMS = {
    "stack": (frames, stack),
    "align": (images, align),
    "richardson_lucy": (blurred_stars, richardson_lucy),
    "pagerank": (links, pagerank),
}

if __name__ == "__main__":
    make_inputs, program = PROGRAMS[sys.argv[1]]
    inputs = make_inputs()
    with gradwire.connect(sys.argv[2]) as remote:
        answer = remote.get(program(*remote.put(inputs)))
        # A checkpoint that is still downloading has used the link, but is counted only once it is whole.
        is_downloading = remote._dispatcher.runtime.scheduler.checkpointer.is_active
        remote.sync()
        checkpoints = remote.stats().checkpoints + is_downloading
    np.testing.assert_allclose(answer, program(*inputs), rtol=1e-8, strict=True)
    assert "torch" not in sys.modules
    print(json.dumps({"answer_bytes": answer.nbytes, "checkpoints": checkpoints}))
