"""Each of torch's private calls that the device makes. A failure here says which one a new torch has changed."""

import ast
import sys
import weakref
from pathlib import Path

import pytest
import torch
import torch.utils.flop_counter
from torch.optim.optimizer import _default_to_fused_or_foreach
from torch.utils._foreach_utils import _has_foreach_support

from gradwire.frontends.torch.device import patches, private

aten = torch.ops.aten
DEVICE = torch.device(private.DEVICE_TYPE, 100)


class Probe(torch.Tensor):
    __torch_function__ = private.NO_TORCH_FUNCTION
    seen = ()

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        if op is torch.ops.prim.device.default:
            return DEVICE
        outside = private.is_autograd_on()
        with private.autograd_within_dispatch():
            cls.seen = (op, outside, private.is_autograd_on(), torch.ones(1, requires_grad=True).sin().requires_grad)
        return True if op is aten._has_compatible_shallow_copy_type.default else probe((1,))


def probe(*geometry, **options):
    return private.dense_wrapper(Probe, *geometry, dtype=torch.cfloat, device=DEVICE, **options)


def test_a_wrapper_has_the_geometry_that_it_is_given():
    x = probe((2, 3), (1, 2), 4, storage_size=800)
    assert (x.device, x.stride(), x.storage_offset(), x.untyped_storage().nbytes()) == (DEVICE, (1, 2), 4, 800)
    private.set_conjugate_and_negative(x, True, True)
    assert x.is_conj() and x.is_neg()
    y = probe((1,))
    private.set_metadata(y, probe((5, 2), (1, 5)))
    assert (y.shape, y.stride()) == ((5, 2), (1, 5))


def test_a_storage_has_the_address_that_it_is_given():
    storage = private.storage_at(4096, DEVICE, 800)
    assert (storage.data_ptr(), storage.device, storage.nbytes()) == (4096, DEVICE, 800)


def test_sharing_a_storage_makes_an_alias_and_keeps_the_shape():
    x, y = probe((2, 3)), probe((6,))
    assert not torch._C._is_alias_of(x, y)
    private.share_storage(x, y)
    assert torch._C._is_alias_of(x, y) and x.shape == (2, 3)


def test_the_function_that_moves_a_module_can_be_replaced(monkeypatch):
    # This puts the present method back afterwards.
    monkeypatch.setattr(torch.nn.Module, "_apply", torch.nn.Module._apply)
    patches.around_module_moves(lambda module, convert: lambda x: convert(x).half())
    assert torch.nn.Linear(1, 1).double().weight.dtype is torch.float16


def test_autograd_is_off_within_dispatch_and_can_be_turned_on():
    probe((1,)).sin()
    assert private.is_autograd_on() and Probe.seen == (aten.sin.default, False, True, True)


def test_a_sparse_wrapper_has_its_layout():
    for layout in (torch.sparse_coo, torch.sparse_csr):
        x = private.sparse_wrapper(Probe, DEVICE, layout, (3, 4), 2, torch.float64)
        assert (x.device, x.layout, x.shape, x.dtype) == (DEVICE, layout, (3, 4), torch.float64)


def test_kernels_are_registered_for_each_kind_of_key():
    for op, keys in (
        ("aten::zeros", private.FOR_DENSE),
        ("aten::_to_copy", private.FOR_SPARSE),
        ("aten::embedding_bag", private.ABOVE_AUTOGRAD),
    ):
        assert all(torch._C._dispatch_has_kernel_for_dispatch_key(op, key) for key in keys)


def test_what_is_known_of_ops():
    assert private.name_of(aten.add_.Tensor) == "add_" and private.schema_of(aten.add_.Tensor).is_mutable
    assert private.is_implicit_composite(aten.linear.default) and not private.is_implicit_composite(aten.mm.default)
    assert private.is_dispatched(aten.add.Tensor) and not private.is_dispatched(aten.add.int)
    assert private.composite_kernel(aten.mm.default) is None
    assert private.composite_kernel(aten.square.default)(torch.tensor(3)) == 9
    assert private.DECOMPOSITIONS[aten.hardtanh.default](torch.tensor(3.0)) == 1


def test_a_dim_is_wrapped_or_refused():
    assert private.wrap_dim(3, -1) == 2
    for rank, dim in ((3, 3), (0, 0)):
        with pytest.raises(IndexError):
            private.wrap_dim(rank, dim)


def test_swapping_works_despite_references():
    x, y = torch.nn.Parameter(torch.ones(1)), torch.zeros(2)
    held = weakref.ref(x), x * 2
    private.swap(x, y)
    assert (type(x), x.shape, type(y)) == (torch.Tensor, (2,), torch.nn.Parameter) and held[0]() is x


def test_the_modes():
    seen = []
    torch.func.grad(lambda x: seen.append(private.is_transformed()) or x)(torch.ones(()))
    assert seen == [True] and not private.is_transformed()
    with torch.autograd.forward_ad.dual_level():
        assert private.has_dual_level()
    assert not private.has_dual_level()
    with private.print_options(threshold=0):
        assert "..." in repr(torch.ones(7)) and private.PRINT_OPTIONS.threshold == 0

    class Refusing(torch.Tensor):
        __torch_function__ = classmethod(lambda *args, **kwargs: NotImplemented)

    with private.without_torch_function():
        assert torch.ones(1).as_subclass(Refusing).sum() == 1


def test_optimizers_take_a_registered_class_for_one_with_ops_on_lists():
    patches.register_for_optimizers(Probe)
    x = private.dense_wrapper(Probe, (1,), dtype=torch.float32, device=DEVICE)
    assert _default_to_fused_or_foreach([x], False) == (False, True)
    assert _default_to_fused_or_foreach([x], False, use_fused=True) == (True, False)
    assert _has_foreach_support([x], DEVICE)


def test_the_size_of_the_storage_comes_after_the_defaults():
    x = private.dense_wrapper(
        Probe, (2,), (1,), 0, None, torch.cfloat, torch.strided, DEVICE, *private.BEFORE_STORAGE_SIZE, 80
    )
    assert x.untyped_storage().nbytes() == 80 and not x.requires_grad


def test_linear_has_a_formula_of_its_own():
    y = private.with_own_formula(aten.linear.default, torch.ones(1, 2, requires_grad=True), torch.ones(3, 2), None)
    assert y.tolist() == [[2, 2, 2]] and y.grad_fn.name() == "LinearBackward0"
    with torch.utils.flop_counter.FlopCounterMode(display=False):
        assert private.is_intercepted()
    assert not private.is_intercepted()


def test_adam_updates_its_lists_by_one_function(monkeypatch):
    module, seen = sys.modules["torch.optim.adam"], []
    monkeypatch.setattr(module, "_multi_tensor_adam", module._multi_tensor_adam)
    patches.around_adam(lambda update: lambda *lists, lr, **options: seen.append((len(lists), lr)))
    (x := torch.ones(1, requires_grad=True)).backward()
    torch.optim.AdamW([x], 0.5, foreach=True).step()
    assert seen == [(6, 0.5)] and x == 1


def test_a_function_can_be_kept_from_the_compiler():
    @private.never_compiled
    def plain(x):
        return x + 1

    graphs = []
    assert torch.compile(plain, backend=lambda graph, inputs: graphs.append(graph) or graph)(torch.ones(())) == 2
    assert not graphs


def test_no_other_file_of_the_device_reaches_into_torch():
    for path in set(Path(private.__file__).parent.rglob("*.py")) - {Path(private.__file__), Path(patches.__file__)}:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Attribute | ast.ImportFrom):
                assert not ast.unparse(node).startswith(("torch._", "from torch._", "Tensor._")), path
