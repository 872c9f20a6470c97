"""Random numbers have their distributions, and depend on nothing but their seed."""

import numpy as np
import pytest
from scipy import stats

from gradwire import InvalidArgument

COUNT = 20_000


def draw(remote, name, seed, *operands, **attributes):
    return remote._apply(f"random.{name}", np.array(seed), *operands, **attributes)


@pytest.mark.parametrize(("name", "law"), [("uniform", "uniform"), ("normal", "norm")])
def test_floats_follow_their_law_and_their_seed(remote, name, law):
    first, again, other = (draw(remote, name, seed, shape=(COUNT,)) for seed in (1, 1, 2))
    assert stats.kstest(first, law).pvalue > 1e-3
    assert (first == again).all() and abs(np.corrcoef(first, other)[0, 1]) < 0.03


def test_each_element_may_have_its_own_chance(remote):
    chances = np.tile([0, 0.25, 1], (COUNT, 1))
    assert draw(remote, "bernoulli", 1, chances, shape=chances.shape).mean(0) == pytest.approx([0, 0.25, 1], abs=0.01)


@pytest.mark.parametrize("chance", [-0.1, 1.5, np.nan, np.array([0.5, 2])])
def test_a_chance_outside_0_to_1_is_refused(remote, chance):
    with pytest.raises(InvalidArgument, match="between 0 and 1"):
        draw(remote, "bernoulli", 1, chance, shape=(2,))


def test_an_empty_range_is_refused(remote):
    with pytest.raises(InvalidArgument, match="low is 3"):
        draw(remote, "integers", 1, shape=(2,), low=3, high=3)
