"""What the tests of convolutions and filters share."""

import warnings

import numpy as np

import gradwire
from tests.arrays.compare import sample

TYPES = ["?", "u1", "i1", "u2", "i4", "i8", "u8", "f4", "f8", "f8", "c8", "c16"]


def pick(random, choices):
    return choices[random.integers(len(choices))]


def draw(random, shape, dtype, *, gaps=False, small=False):
    """With `gaps`, real floats get a zero, a NaN and infinities. `small` keeps integers below 100."""
    x = sample(shape, dtype, random.integers(1 << 30))
    if small and x.dtype.kind in "iu":
        x %= 100
    if gaps and x.dtype.kind == "f":
        x.flat[random.integers(x.size, size=3)] = random.permutation([0, np.nan, np.inf, -np.inf])[:3]
    return x


def assert_close(found, expected, label=""):
    """Sums are compared on the scale of the largest, since their order may differ."""
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape), label
    if expected.dtype.kind not in "fc":
        np.testing.assert_array_equal(found, expected, err_msg=label)
        return
    scale = float(np.abs(expected[np.isfinite(expected)]).max(initial=1))
    np.testing.assert_allclose(found, expected, 0, 100 * np.finfo(expected.dtype).eps * scale, err_msg=label)


def agree(remote, ours, theirs, *arrays, local=(), **options):
    """`local` has the positions of the arrays that are not put."""
    with warnings.catch_warnings(action="ignore"):
        found = ours(*[x if at in local else remote.put(x) for at, x in enumerate(arrays)], **options)
        expected = np.asarray(theirs(*arrays, **options))
    assert isinstance(found, gradwire.Array)
    label = f"{theirs.__name__} of {[(x.shape, x.dtype.name) for x in arrays]}, local={local}, {options}"
    assert_close(np.asarray(found), expected, label)


def check_gradients(remote, ours, theirs, *arrays):
    """Against central differences of the reference, along a random direction in each array."""
    random = np.random.default_rng(0)
    cotangent = random.normal(size=theirs(*arrays).shape)
    gradients = remote.value_and_grad(lambda given: (ours(*given) * cotangent).sum())(arrays)[1]
    for at, gradient in enumerate(gradients):
        step = 1e-6 * random.normal(size=gradient.shape)
        up, down = (theirs(*arrays[:at], arrays[at] + each, *arrays[at + 1 :]) for each in (step, -step))
        np.testing.assert_allclose((gradient * step).sum(), ((up - down) * cotangent).sum() / 2, rtol=1e-5)


def traffic(remote, work):
    """The growth of each of the client's counters while `work` is recorded and run."""
    remote.sync()
    before = remote.stats()
    result = work()
    remote.sync()
    assert isinstance(result, gradwire.Array)
    return {name: total - before[name] for name, total in remote.stats().items()}
