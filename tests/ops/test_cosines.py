"""Cosine and sine transforms beside SciPy's."""

import itertools

import numpy as np
import pytest
import scipy.fft
import torch

NAMES = ("dct", "idct", "dst", "idst")
NORMS = list(itertools.product((None, "ortho", "forward"), (None, True, False)))


def check(remote, name, x, *args, **options):
    """The gradient is the adjoint: it gives the same inner product with any direction as the transform does."""

    def scipys(x):
        # Given complex values, its transforms over several axes ignore `orthogonalize`.
        return (
            scipys(x.real) + 1j * scipys(x.imag)
            if np.iscomplexobj(x)
            else getattr(scipy.fft, name)(x, *args, **options)
        )

    given, direction = torch.tensor(x, requires_grad=True), np.roll(x, 1)
    found, expected = getattr(remote.fft, name)(given, *args, **options), scipys(x)
    tolerance = 100 * np.finfo(x.dtype).eps
    np.testing.assert_allclose(found.detach(), expected, 0, tolerance * abs(expected).max(), strict=True)
    found.backward(found.detach())
    along = scipys(direction)
    bound = tolerance * np.linalg.norm(expected) * np.linalg.norm(along)
    assert abs(np.vdot(given.grad.numpy(), direction) - np.vdot(expected, along)) <= bound, (name, args, options)


def random_values(random, shape):
    real, imag = random.normal(size=(2, *shape))
    return [real, real.astype(np.float32), real + 1j * imag][random.integers(3)]


@pytest.mark.parametrize("type", [1, 2, 3, 4])
@pytest.mark.parametrize("name", NAMES)
def test_seeded_arguments(remote, name, type):
    random = np.random.default_rng([type, *name.encode()])
    shortest = 2 if type == 1 and "dct" in name else 1
    for norm, orthogonalize in NORMS:
        x = random_values(random, random.integers(shortest, 8, 3))
        axes, lengths = random.permutation(3)[:2] - 3, random.integers(shortest, 10, 2)
        if random.random() < 0.5:
            where = random.choice([None, lengths[0]]), axes[0]
            check(remote, name, x, type, *where, norm, orthogonalize=orthogonalize)
        else:
            where = [(None, None), (lengths, None), (None, axes), ([-1, lengths[1]], axes)][random.integers(4)]
            check(remote, f"{name}n", x, type, *where, norm, orthogonalize=orthogonalize)


@pytest.mark.parametrize("type", [1, 2, 3, 4])
@pytest.mark.parametrize("name", ["dctn", "idstn"])
def test_long_lines_which_go_through_a_fourier_transform(remote, name, type):
    random = np.random.default_rng(type)
    for shape, norm in [((2, 8200), None), ((8209, 3), "ortho")]:
        check(remote, name, random_values(random, shape), type, norm=norm)


@pytest.mark.parametrize("dtype", ["?", "u1", "i8", "f2", "c8"])
def test_types_are_scipys(remote, dtype):
    x = np.arange(6).astype(dtype)
    for given in (x, remote.put(x)):
        np.testing.assert_allclose(remote.fft.dct(given), scipy.fft.dct(x), atol=1e-5, strict=True)


def test_as_scipys_backend_they_leave_an_array_on_the_server(server, no_checkpoints):
    x = np.random.default_rng(0).random((100, 100))
    with server.connect(recover=False) as remote, scipy.fft.set_backend(remote.fft):
        back = scipy.fft.idstn(scipy.fft.dstn(scipy.fft.idct(scipy.fft.dct(remote.put(x)))))
        assert abs(back - x).max() < 1e-14
        assert remote.stats().round_trips <= 2 and remote.stats().bytes_received < 1000
