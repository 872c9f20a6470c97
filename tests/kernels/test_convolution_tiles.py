"""A convolution in tiles, with its gradients, beside torch's in one piece."""

from random import Random

import pytest
import torch

from gradwire_protos.ops.windows import Window
from gradwire_server.kernels.cpu import convolution
from gradwire_server.kernels.cpu.convolution_tiles import Geometry, Role, Tile, Tiling, tiling_of
from gradwire_server.kernels.nn import convolutions


def drawn(random, is_transposed):
    """The operands, the other arguments of `torch.convolution`, and its result."""
    while True:
        rank, groups = random.randint(1, 3), random.choice((1, 2, 4))
        size, stride, dilation, lengths = (tuple(random.randint(1, most) for _ in range(rank)) for most in (3, 3, 3, 7))
        padding = tuple(random.randrange(4) for _ in range(rank))
        extra = tuple(random.randrange(max(pair)) * is_transposed for pair in zip(stride, dilation, strict=True))
        weight = torch.randn(groups * 3, 2, *size, dtype=torch.float64, requires_grad=True)
        x = torch.randn(3, groups * (2 + is_transposed), *lengths, dtype=torch.float64, requires_grad=True)
        arguments = stride, padding, dilation, is_transposed, extra, groups
        try:
            return x, weight, arguments, torch.convolution(x, weight, None, *arguments)
        except RuntimeError:
            continue


def gradients(result, operands, cotangent):
    return torch.autograd.grad(result, operands, cotangent, create_graph=True)


@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize("seed", range(25))
def test_any_tiles_give_torchs_values_and_two_derivatives(monkeypatch, seed, is_transposed):
    torch.manual_seed(seed)
    random = Random(seed)
    x, weight, (stride, padding, dilation, _, _, groups), expected = drawn(random, is_transposed)
    wide, narrow = (expected, x) if is_transposed else (x, expected)
    whole = Tile(3, groups, tuple(narrow.shape[2:]), 3, 2)
    window = Window(tuple(weight.shape[2:]), stride, padding, dilation)
    geometry = Geometry(whole, tuple(wide.shape[2:]), window, torch.float64)
    places = tuple(random.randint(-(-n // 3), n) for n in whole.places) if seed % 3 else whole.places
    tile = Tile(random.randint(2, 3), random.choice((1, groups)), places, random.randint(2, 3), random.randint(1, 2))
    monkeypatch.setattr(convolution, "tiling_of", lambda *given: Tiling(tile, False, 0))

    taken, made = (Role.NARROW, Role.WIDE) if is_transposed else (Role.WIDE, Role.NARROW)
    found = convolutions._from_others(geometry, made, {taken: x, Role.WEIGHT: weight})
    torch.testing.assert_close(found, expected)
    # It is bilinear, so each derivative can be checked against a convolution in one piece.
    cotangent = torch.randn_like(expected, requires_grad=True)
    for_x, for_weight = gradients(found, (x, weight), cotangent)
    other_x, other_weight = torch.randn_like(x), torch.randn_like(weight)

    def convolved(x, weight):
        with torch.no_grad():
            return torch.convolution(x, weight, None, stride, padding, dilation, is_transposed, extra, groups)

    extra = geometry.uncovered if is_transposed else (0,) * len(stride)
    moved = convolved(other_x, weight) + convolved(x, other_weight)
    along = (for_x * other_x).sum() + (for_weight * other_weight).sum()
    torch.testing.assert_close(along, (moved * cotangent).sum())
    second = torch.autograd.grad(along, (cotangent, x, weight))
    torch.testing.assert_close(second[0], moved)
    torch.testing.assert_close((second[1] * other_x).sum(), (convolved(other_x, other_weight) * cotangent).sum())
    torch.testing.assert_close((second[2] * other_weight).sum(), (second[1] * other_x).sum())


def test_a_large_window_is_cut_until_it_unfolds_to_about_the_size_of_the_operands():
    window = Window((7, 7, 7), (1, 1, 1), (3, 3, 3), (1, 1, 1))
    geometry = Geometry(Tile(1, 1, (64, 64, 64), 4, 4), (64, 64, 64), window, torch.float64)
    for role in Role:
        assert tiling_of(geometry, role).workspace_bytes < 2 * (2 * 4 * 64**3 * 8)
