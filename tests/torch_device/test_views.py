"""Views share memory exactly where torch's do, and writes through them have torch's gradients."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

STEPS = [
    lambda x, n: x.transpose(n % x.ndim, -1) if x.ndim else x,
    lambda x, n: x[n % 2 :: 1 + n % 3] if x.ndim else x[None],
    lambda x, n: x[..., n % x.shape[-1]] if x.ndim and x.shape[-1] else x,
    lambda x, n: x.reshape(-1),
    lambda x, n: x.reshape(2, -1) if x.numel() and x.numel() % 2 == 0 else x.unsqueeze(-1),
    lambda x, n: x.diagonal(n % 2) if x.ndim > 1 else x,
    lambda x, n: x.unfold(0, 2, 2) if x.ndim and len(x) > 1 else x,
    lambda x, n: x.contiguous(),
    lambda x, n: x.clone(),
    lambda x, n: x * 2,
    lambda x, n: x.conj(),
    lambda x, n: (x.imag if n % 2 else x.real) if x.is_complex() else x,
    lambda x, n: x.mul_(n - 3),
    lambda x, n: x.add_(torch.arange(x.numel(), device=x.device).view(x.shape)),
    lambda x, n: x.fill_(n),
]
PROGRAMS = st.lists(
    st.tuples(st.integers(0, len(STEPS) - 1), st.integers(0, 2), st.integers(0, 6)), min_size=4, max_size=12
)


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
@given(program=PROGRAMS)
def test_random_programs_of_views_and_writes(alike, dtype, program):
    def run(x):
        values = [x.clone()]
        for step, back, number in program:
            values.append(STEPS[step](values[-1 - back % len(values)], number))
        loss = sum((value.flatten().cumsum(0) * 1j).abs().square().sum() for value in values)
        return values, torch.autograd.grad(loss, x)

    alike(run, torch.randn(4, 3, 4, dtype=dtype, generator=torch.Generator().manual_seed(0), requires_grad=True))


def test_shapes_change_in_place(alike):
    def run(x):
        alias = x.view(6)
        x.t_().unsqueeze_(0)[0, 0] = 9
        return (
            x,
            alias,
            torch.add(x, 1, out=x.new_empty(0)),
            torch.sort(alias, out=(x.new_empty(6), x.new_empty(6).long())),
        )

    alike(run, torch.randn(2, 3))


def test_a_result_lies_in_memory_as_its_largest_operand_does(alike):
    def run(x):
        return [each.t().view(-1) for each in (1 - x.t(), x[:, 0] * x.t(), torch.where(x.t() > 0, x.t(), 0))]

    alike(run, torch.randn(3, 4))


def test_memory_formats(alike):
    def run(x):
        last = x.contiguous(memory_format=torch.channels_last)
        return last.stride(), last.relu().permute(0, 2, 3, 1).view(-1), torch.zeros_like(last).stride()

    alike(run, torch.randn(2, 3, 4, 5))


def test_a_write_to_overlapping_elements_is_refused(remote):
    x = remote.put(torch.ones(4))
    with pytest.raises(RuntimeError, match="expanded"):
        x.expand(2, 4).add_(1)
    with pytest.raises(ValueError, match="more than once"):
        x.unfold(0, 2, 1).add_(1)
    assert x.tolist() == [1] * 4
