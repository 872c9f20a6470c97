"""What the device cannot do is an error that says so, and never a local computation."""

import inspect

import pytest
import torch

import gradwire


def test_a_missing_op_is_named(remote):
    x = remote.put(torch.eye(3))
    with pytest.raises(NotImplementedError, match=r"aten.hash_tensor.* \.cpu\(\)"):
        torch.hash_tensor(x)
    with pytest.raises(NotImplementedError, match="aten.view.dtype"):
        x.view(torch.int32)
    with pytest.raises(NotImplementedError, match="aten.cos.*sparse"):
        x.to_sparse().cos()
    with pytest.raises(NotImplementedError, match="empty list of dims"):
        x.to_sparse().sum(())


def test_a_shape_or_type_error_is_raised_at_once(remote, round_trips):
    x = remote.put(torch.ones(2, 3))
    with pytest.raises(gradwire.InvalidArgument, match="3 columns but b has 2 rows"):
        x @ x
    with pytest.raises(RuntimeError, match="float64"):
        x @ x.t().double()
    with pytest.raises(RuntimeError, match="cannot be written"):
        x.long().add_(0.5)
    assert round_trips() == 0


def test_a_bad_index_is_raised_when_read_and_names_its_line(remote):
    x = remote.put(torch.ones(2, 3))
    line = inspect.currentframe().f_lineno + 1
    looked_up = torch.nn.functional.embedding(torch.tensor([7], device=x.device), x)
    with pytest.raises(gradwire.InvalidArgument, match=rf'embedding: index holds 7.*test_errors.py", line {line}'):
        looked_up.sum().item()
    assert x.sum().item() == 6


def test_data_that_breaks_an_ops_rule_is_an_error(remote):
    x = remote.put(torch.tensor([2, -1]))
    with pytest.raises(gradwire.InvalidArgument, match="repeats are not negative"):
        torch.repeat_interleave(x, output_size=1).cpu()
    with pytest.raises(gradwire.InvalidArgument, match="multinomial"):
        torch.multinomial(x.float(), 1).cpu()
    with pytest.raises(gradwire.InvalidArgument, match="std is not negative"):
        torch.normal(0, x.float()).cpu()
    with pytest.raises(gradwire.InvalidArgument, match="offsets start at 0"):
        torch.nn.functional.embedding_bag(x * 0, x.float()[None], x[:1]).cpu()


def test_torchs_functions_keep_torchs_meaning_and_ours_keep_ours(remote):
    x = remote.put(torch.tensor([1.0, 2, torch.nan, 3, 4]))
    assert (torch.nanmedian(x).item(), remote.nanmedian(x).item()) == (2, 2.5)


SPECIAL = torch.tensor([0.0, -0.0, 1, -1, 0.5, -2.5, torch.inf, -torch.inf, torch.nan])
NAMES = ["sign", "sgn", "abs", "relu", "round", "sigmoid", "argmax", "amax", "median", "sort", "angle", "logsumexp"]


@pytest.mark.parametrize("name", NAMES)
def test_special_values_and_their_gradients(alike, name):
    def run(x):
        result = getattr(torch, name)(x, *[0] * (name == "logsumexp"))
        result = result[0] if name == "sort" else result
        return result, torch.autograd.grad(result.sum(), x) if result.requires_grad else ()

    alike(run, SPECIAL.clone().requires_grad_(), equal_nan=True)
