"""The client checks a large pattern a block at a time."""

import pytest
import torch

ENTRIES = 70_000


@pytest.mark.parametrize("at", [65_535, 65_536, ENTRIES - 2])
def test_a_duplicate_is_found_wherever_it_lies(remote, at):
    positions = torch.arange(ENTRIES)
    positions[at + 1] = at
    x = torch.sparse_coo_tensor(positions[None], torch.ones(ENTRIES), (ENTRIES,), requires_grad=True)
    weights = torch.arange(ENTRIES, dtype=torch.float32)
    (gradient,) = torch.autograd.grad(remote.to_dense(x), x, weights)
    assert torch.equal(gradient._indices()[0], positions.unique())
    assert torch.equal(gradient._values(), weights[positions.unique()])


def test_a_cotangent_whose_last_position_differs_is_matched_by_index(remote):
    positions, ones = torch.arange(ENTRIES), torch.ones(ENTRIES)
    x = torch.sparse_coo_tensor(positions[None], ones, (ENTRIES + 1,)).coalesce().requires_grad_()
    cotangent = torch.sparse_coo_tensor((positions + (positions == ENTRIES - 1))[None], ones, x.shape).coalesce()
    (gradient,) = torch.autograd.grad(remote.neg(x), x, cotangent)
    assert gradient._values().tolist() == [-1] * (ENTRIES - 1) + [0]
