"""A small step stays on its own thread, and leaves the others to the steps after it."""

import pytest
import torch

from gradwire_protos.errors import InvalidArgument
from gradwire_server.kernels import KERNELS
from gradwire_server.kernels.cpu import bluestein
from tests.serving.test_reuse import execute
from tests.support import needs
from tests.support.servers import DEVICE

pytestmark = pytest.mark.skipif(DEVICE != "cpu", reason="a GPU's kernels take no threads")


@pytest.mark.parametrize(("rows", "is_small"), [(8, True), (100_000, False)])
def test_only_a_small_step_is_limited_and_only_while_it_runs(monkeypatch, rows, is_small):
    needs.linux()
    seen, before = [], torch.__config__.parallel_info()

    def failing(context, table, index):
        seen.append(torch.get_num_threads())
        raise InvalidArgument("a bad index")

    monkeypatch.setattr(KERNELS["embedding"], "forward", failing)
    with pytest.raises(InvalidArgument):
        execute([torch.ones(rows, 4), torch.tensor([0])], ("embedding", 0, 1))
    assert seen == [1 if is_small else torch.get_num_threads()]
    assert torch.__config__.parallel_info() == before


@pytest.mark.parametrize(("size", "is_small"), [(2, True), (100, False)])
def test_a_step_with_few_elements_and_much_arithmetic_is_not_limited(monkeypatch, size, is_small):
    needs.linux()
    seen = []

    def failing(context, x, **params):
        seen.append(torch.get_num_threads())
        raise InvalidArgument("that will do")

    monkeypatch.setattr(KERNELS["max_pool"], "forward", failing)
    with pytest.raises(InvalidArgument):
        execute([torch.ones(200, 200)], ("max_pool", 0), size=(size, size), stride=(1,))
    assert seen == [1 if is_small else torch.get_num_threads()]


@pytest.mark.parametrize(("length", "is_small"), [(10_007, True), (bluestein.LONGEST_ON_ONE_THREAD + 1, False)])
def test_a_transform_whose_predicted_memory_counts_on_all_threads_is_not_limited(monkeypatch, length, is_small):
    needs.linux()
    seen = []

    def failing(context, x, **params):
        seen.append(torch.get_num_threads())
        raise InvalidArgument("that will do")

    monkeypatch.setattr(KERNELS["fft.r2c"], "forward", failing)
    with pytest.raises(InvalidArgument):
        execute([torch.ones(length)], ("fft.r2c", 0), dim=(0,))
    assert seen == [1 if is_small else torch.get_num_threads()]
